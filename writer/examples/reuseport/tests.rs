use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use shmstat::Reader;
use shmstat_test_support::{eventually, fork};

use crate::{WORKERS, supervise};

fn get(address: SocketAddr, path: &str) -> Option<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    Some(response.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn any_worker_reports_the_requests_of_all() {
    // Bound but not listening, it keeps the port ours and gets no connections.
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseport(true).unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reserved.local_addr().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let segment = directory.path().join("segment").display().to_string();
    let master = fork(|_| supervise(address, &segment).unwrap());

    let (mut greeters, mut requests) = (HashSet::new(), 0);
    eventually("every worker has answered", || {
        greeters.insert(get(address, "/")?);
        requests += 1;
        (greeters.len() == WORKERS).then_some(())
    });
    let page = get(address, "/metrics").unwrap();
    assert!(
        page.contains(&format!("http_requests_total{{status=\"200\"}} {requests}\n")),
        "{page}"
    );
    assert!(page.contains(&format!("http_latency_seconds_count {requests}\n")), "{page}");

    master.kill();
    let reader = Reader::open(&segment).unwrap();
    eventually("the workers have gone", || {
        reader.snapshot().unwrap().slots.is_empty().then_some(())
    });
}
