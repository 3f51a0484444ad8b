//! Stands for a database library. It declares what it records as statics, and does nothing of the
//! kind unless the program has a default segment.

use std::time::Duration;

use shmstat::{Counter, FutureExt, Handle, Kind, waits};

/// The store's queries.
#[derive(Kind)]
struct Store {
    /// Queries answered.
    queries: Counter,
}

static STORE: Handle<Store> = Handle::new();

pub async fn name_of(id: u64) -> String {
    tokio::time::sleep(Duration::from_millis(1)).in_wait(&waits::DB_QUERY).await;
    STORE.update((), |m| m.queries.inc());
    format!("item {id}")
}
