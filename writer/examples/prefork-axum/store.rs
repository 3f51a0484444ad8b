//! Stands for a database library. It declares what it records as statics, which do nothing unless the
//! program has a default segment.

use std::time::Duration;

use shmstat::{FutureExt, Gauge, Handle, Histogram, Kind, waits};

/// The store's queries.
#[derive(Kind)]
#[kind(namespace = "store")]
struct Queries {
    /// Queries that have been sent and not answered.
    running: Gauge,
    /// Time until the answer.
    #[field(unit = "seconds")]
    latency: Histogram,
}

static QUERIES: Handle<Queries> = Handle::new();

pub async fn name_of(id: u64) -> String {
    let _running = QUERIES.hold((), |m| &mut m.running);
    let _timer = QUERIES.time((), |m, took| m.latency.observe_duration(took));
    tokio::time::sleep(Duration::from_millis(1)).in_wait(&waits::DB_QUERY).await;
    format!("item {id}")
}
