//! The load, and the client's own count of it. Nothing here knows about shmstat.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

const TARGETS: [&str; 8] =
    ["/", "/sleep?ms=20", "/", "/spin?ms=2", "/", "/sleep?ms=60", "/", "/missing"];
const TIMEOUT: Duration = Duration::from_secs(10);
/// Between requests, so that workers are seen idle too.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub answered: u64,
    /// Requests that were sent and got no response.
    pub unanswered: u64,
}

/// Runs `connections` clients against the demo's own listener while `meanwhile` runs.
pub fn load<T>(
    server: SocketAddr,
    connections: usize,
    meanwhile: impl FnOnce() -> T,
) -> (Tally, T) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let guard = Done(done);
        let clients = (0..connections).map(|n| scope.spawn(move || client(server, n, done)));
        let clients: Vec<_> = clients.collect();
        let result = meanwhile();
        drop(guard);
        let mut total = Tally::default();
        for tally in clients.into_iter().flat_map(|client| client.join()) {
            total.answered += tally.answered;
            total.unanswered += tally.unanswered;
        }
        (total, result)
    })
}

/// Where to connect to reach a listener that is bound to `address`.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}

fn client(server: SocketAddr, first: usize, done: &AtomicBool) -> Tally {
    let mut tally = Tally::default();
    let targets = TARGETS.iter().cycle().skip(first % TARGETS.len());
    for target in targets.take_while(|_| !done.load(Ordering::Relaxed)) {
        if let Ok(stream) = TcpStream::connect_timeout(&server, TIMEOUT) {
            match get(stream, target) {
                Ok(response) if response.starts_with("HTTP/1.1 ") => tally.answered += 1,
                _ => tally.unanswered += 1,
            }
        }
        thread::sleep(PAUSE);
    }
    tally
}

fn get(mut stream: TcpStream, target: &str) -> std::io::Result<String> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: demo\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}
