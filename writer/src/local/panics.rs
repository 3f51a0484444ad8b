//! The last panic of this process, in case it turns out to be fatal.
//!
//! A panic may be caught, so the hook only remembers it. Naming the functions of a backtrace is slow,
//! and is left until the process is known to be dying.

use std::backtrace::Backtrace;
use std::panic;
use std::sync::Mutex;

use shmstat_layout::sys::ProcessLocal;

/// The encoded requests in each attachment, by its serial.
pub(super) type Requests = Vec<(u64, Vec<Vec<u8>>)>;

static LAST: ProcessLocal<Mutex<Option<Panic>>> = ProcessLocal::new();

pub(super) struct Panic {
    message: String,
    backtrace: Backtrace,
    pub requests: Requests,
}

impl Panic {
    pub fn stack(&self) -> String {
        format!("{}\n{}", self.message, self.backtrace)
    }
}

/// Adds to the panic hook that is set now. `before_unwinding` is given a way to the panic's stack.
pub(super) fn watch(before_unwinding: fn(&dyn Fn() -> String) -> Requests) {
    // The hook cannot be changed by a thread that is panicking.
    if std::thread::panicking() {
        return;
    }
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let (message, backtrace) = (info.to_string(), Backtrace::force_capture());
        let mut panic = Panic { message, backtrace, requests: Vec::new() };
        panic.requests = before_unwinding(&|| panic.stack());
        if let Some(mut last) = LAST.get().ok().and_then(|last| last.try_lock().ok()) {
            *last = Some(panic);
        }
        earlier(info);
    }));
}

/// Does nothing if there has been none.
pub(super) fn with_last(work: impl FnMut(&Panic)) {
    if let Some(last) = LAST.existing().and_then(|last| last.try_lock().ok()) {
        last.iter().for_each(work);
    }
}
