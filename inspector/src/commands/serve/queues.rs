//! How many connections wait to be accepted by the attached processes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::{fs, process};

use shmstat_layout::sys::PidNamespace;
use shmstat_reader::Snapshot;
use shmstat_reader::prometheus::Page;

use super::listeners;
use crate::admin;

/// The processes share this many evenly. A server listens before it accepts, so those sockets are
/// among its first descriptors.
const MAX_DESCRIPTORS: usize = 4096;
const MAX_PROCESSES: usize = 128;

pub fn add_to(page: Page, snapshot: &Snapshot) -> Page {
    let inodes = sockets(snapshot);
    if inodes.is_empty() {
        return page;
    }
    // With SO_REUSEPORT, an address has several sockets.
    let mut queues = BTreeMap::<String, [f64; 2]>::new();
    for listener in listeners::all().filter(|listener| inodes.contains(&listener.inode)) {
        let [length, limit] = queues.entry(listener.address).or_default();
        *length += f64::from(listener.length);
        *limit += f64::from(listener.limit);
    }
    let series = |at: usize| {
        queues.iter().map(move |(address, queue)| (vec![("address", &**address)], queue[at]))
    };
    page.exporter_metric("listen_queue_length", "Connections that wait to be accepted.", series(0))
        .exporter_metric("listen_queue_limit", "Connections that may wait.", series(1))
}

/// The inodes of the sockets that the server's processes have open, as far as we may look.
fn sockets(snapshot: &Snapshot) -> HashSet<u32> {
    // The pids in another namespace's `/proc` are other processes'.
    if !fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&process::id().to_string())) {
        return HashSet::new();
    }
    let namespace = PidNamespace::current().0;
    let slots = snapshot.slots.iter().filter(|slot| slot.role != admin::ROLE);
    let near = slots.map(|slot| slot.process).filter(|process| process.pid_namespace == namespace);
    let oldest_first = BTreeSet::from_iter(near.map(|process| (process.started_at, process.pid)));
    let share = MAX_DESCRIPTORS / oldest_first.len().clamp(1, MAX_PROCESSES);
    let folders = oldest_first.iter().take(MAX_PROCESSES).map(|(_, pid)| format!("/proc/{pid}/fd"));
    let descriptors = folders.flat_map(fs::read_dir).flat_map(|folder| folder.take(share));
    descriptors.filter_map(|entry| inode(&entry.ok()?.path())).collect()
}

fn inode(descriptor: &Path) -> Option<u32> {
    let target = fs::read_link(descriptor).ok()?;
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
