use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use shmstat::Reader;
use shmstat::reader::TaskPhase;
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

    let (mut answers, mut requests) = (HashSet::new(), 0);
    eventually("every worker has answered", || {
        answers.insert(get(address, "/items/7")?);
        requests += 1;
        (answers.len() == WORKERS).then_some(())
    });
    assert_eq!(get(address, "/report").unwrap().lines().count(), 1000);
    let page = get(address, "/metrics").unwrap();
    let labels = r#"method="GET",route="/items/{id}""#;
    for line in [
        format!("http_requests_total{{{labels},status=\"200\"}} {requests}.0\n"),
        format!("http_latency_seconds_count{{{labels}}} {requests}"),
        format!("store_queries_latency_seconds_count {}\n", requests + 1),
    ] {
        assert!(page.contains(&line), "no {line} in {page}");
    }
    let reader = Reader::open(&segment).unwrap();
    let waits = Vec::from_iter(reader.waits().unwrap().into_iter().map(|wait| wait.name));
    assert_eq!(waits, ["cpu:render", "db:query", "http:request"]);

    let mut blocked = TcpStream::connect(address).unwrap();
    write!(blocked, "GET /block/200 HTTP/1.0\r\n\r\n").unwrap();
    eventually("the task that blocks is named", || {
        reader.snapshot().unwrap().slots.into_iter().find(|slot| {
            slot.task.is_some_and(|task| task.phase == TaskPhase::Running)
                && slot.current_activity().is_some_and(|activity| activity.text == "GET /block/200")
        })
    });

    master.kill();
    eventually("the workers have gone", || {
        reader.snapshot().unwrap().slots.is_empty().then_some(())
    });
}
