//! The listen queues on the exporter's page.

use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{Backlog, listen};
use shmstat_test_support::{eventually, linger};

use crate::metrics::value;
use crate::serve::Listening;
use crate::support::*;

fn with_limit<T: AsFd>(listener: T, limit: i32) -> T {
    listen(&listener, Backlog::new(limit).unwrap()).unwrap();
    listener
}

#[test]
fn the_queues_of_attached_processes_are_exported_and_no_others() {
    let (place, name) = (Place::new(), Name::new());
    let segment = place.open();
    let hidden = SocketAddr::from_abstract_name(&name.0).unwrap();
    let tcp = with_limit(TcpListener::bind("127.0.0.1:0").unwrap(), 7);
    let _unix = with_limit(UnixListener::bind(place.path("socket")).unwrap(), 8);
    let _hidden = with_limit(UnixListener::bind_addr(&hidden).unwrap(), 9);
    let six = TcpListener::bind("[::1]:0").map(|six| with_limit(six, 10));
    let _workers = [(); 2].map(|()| linger(|| segment.set_role("worker").unwrap()));
    // This process is then no part of the server.
    drop(segment);
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();

    let address = tcp.local_addr().unwrap();
    let _waiting = [(); 3].map(|()| TcpStream::connect(address).unwrap());
    let _also = [(); 2].map(|()| UnixStream::connect(place.path("socket")).unwrap());
    let exporter = Listening::start(&["serve", &place.segment]);
    let queue = |address: &dyn std::fmt::Display| {
        let series = |what| format!("shmstat_listen_queue_{what}{{address=\"{address}\"}}");
        ["length", "limit"].map(|what| value(&exporter.page(), &series(what)))
    };
    eventually("all have connected", || (queue(&address) == [3.0, 7.0]).then_some(()));
    assert_eq!(queue(&format!("unix:{}", place.path("socket"))), [2.0, 8.0]);
    assert_eq!(queue(&format!("unix:@{}", name.0)), [0.0, 9.0]);
    if let Ok(six) = six {
        assert_eq!(queue(&six.local_addr().unwrap()), [0.0, 10.0]);
    }
    tcp.accept().unwrap();
    assert_eq!(queue(&address), [2.0, 7.0]);
    for other in [stranger.local_addr().unwrap(), exporter.address] {
        assert!(!exporter.page().contains(&format!("\"{other}\"")));
    }
}
