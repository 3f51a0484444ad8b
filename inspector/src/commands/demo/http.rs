//! Just enough HTTP for the demo: one request to a connection, and no request body.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const MAX_HEAD_BYTES: u64 = 16 * 1024;
/// How long one client may occupy a worker before its request is complete.
const PATIENCE: Duration = Duration::from_secs(5);

/// Reads a request up to the end of its headers, and returns its first line.
pub fn read_request_line(stream: &TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + PATIENCE;
    let mut head = BufReader::new(Impatient(stream, deadline).take(MAX_HEAD_BYTES));
    let mut next_line = || {
        let mut line = Vec::new();
        head.read_until(b'\n', &mut line)?;
        match line.strip_suffix(b"\n") {
            Some(line) => Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
            None => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
        }
    };
    let request_line = next_line()?;
    while !next_line()?.is_empty() {}
    Ok(request_line)
}

struct Impatient<'a>(&'a TcpStream, Instant);

impl Read for Impatient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(stream, deadline) = self;
        // Once no time is left, this is an error.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        stream.read(buffer)
    }
}

pub fn respond(mut stream: &TcpStream, status: u16, body: &str) -> io::Result<()> {
    let reason = match status {
        200 => "OK",
        404 => "Not Found",
        _ => "Bad Request",
    };
    let response = format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes())
}
