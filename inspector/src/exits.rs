//! How commands speak of a departure.

use std::time::Duration;

use nix::sys::signal::Signal;
use shmstat_reader::{Departure, ExitCause, SlotSnapshot};

/// Such as `signal:SIGSEGV`, `timeout` or `exit:3`. It is empty if the cause is unknown.
pub fn cause(departure: &Departure) -> String {
    let name = |number: i32| {
        Signal::try_from(number).map_or(number.to_string(), |known| known.to_string())
    };
    let detail = match departure.cause {
        ExitCause::Unknown => return String::new(),
        ExitCause::Exit | ExitCause::Signal => {
            departure.signal.map(name).or(departure.exit_status.map(|status| status.to_string()))
        }
        _ => None,
    };
    let cause = departure.cause.name();
    detail.map_or(cause.into(), |detail| format!("{cause}:{detail}"))
}

/// How long the process had been attached when it went.
pub fn age(departure: &Departure) -> Option<Duration> {
    Some(departure.left_at?.duration_since(departure.slot.process.started_at).unwrap_or_default())
}

/// Whether it failed, or cut a request off. The rest are routine, as when a worker is recycled.
pub fn is_death(departure: &Departure) -> bool {
    !departure.orderly && (departure.cause != ExitCause::Exit || in_flight(departure).count() > 0)
}

/// Its slots that had an unfinished activity. An old snapshot file has at most one.
pub fn in_flight(departure: &Departure) -> impl Iterator<Item = &SlotSnapshot> {
    let only = departure.requests.is_empty() && departure.slot.current_activity().is_some();
    departure.requests.iter().chain(only.then_some(&departure.slot))
}
