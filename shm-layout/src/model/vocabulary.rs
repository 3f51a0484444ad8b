//! The names of waits that mean the same in every program.

/// The class of the waits that are no waits, but phases of work: `cpu:parse`, say.
pub const CPU_CLASS: &str = "cpu";

/// The `db` of `db:query`.
pub fn class_of(wait: &str) -> &str {
    wait.split_once(':').map_or(wait, |(class, _)| class)
}

/// Each standard wait, with its help.
pub const STANDARD_WAITS: &[(&str, &str)] = &[
    ("cache:request", "Waiting for a cache server, such as Redis or memcached."),
    ("client:read", "Waiting for the client to send."),
    ("client:write", "Waiting for the client to receive."),
    ("db:connect", "Waiting for a database connection, new or from a pool."),
    ("db:query", "Waiting for a database to answer."),
    ("disk:read", "Waiting for a file to be read."),
    ("disk:write", "Waiting for a file to be written or synced."),
    ("http:request", "Waiting for another service to answer over HTTP."),
    ("lock:acquire", "Waiting for a lock, a semaphore or a place in a queue."),
];
