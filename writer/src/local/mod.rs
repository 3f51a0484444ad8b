//! What a process and each of its threads hold, across `fork`. All of the crate's `unsafe` is here.
//!
//! ```text
//! Opened ── shared by every handle, and inherited by children
//! Attachment ── one for each process and segment; keeps the mapping
//!   └ ThreadState ── one for each thread: its Row, and a KindCache for each definition
//!       └ HandleCache ── the thread's table from a handle into all of those
//! ```
//!
//! The hot path cannot afford to count references, so these point at one another with references
//! that claim to be `'static`. None leaves this folder: other code gets an owner type, or a borrow for
//! the length of one call. They are sound under five rules, which the `unsafe` blocks cite.
//!
//! 1. **A reference into the mapping** is kept only inside the attachment, or beside an `Arc` of it.
//! 2. **A reference into a thread's state** is kept only in that thread's handle cache. Whoever frees
//!    part of the state clears the cache first. While one is in use, only derived code runs: the
//!    hidden methods of `Kind` are not for anybody else to implement.
//! 3. **A guard** uses its reference only while the handle cache has the token that it had when the guard
//!    was made. That fails in a child, and once the thread is ending. Otherwise the thread keeps its
//!    state while the row has any `Holder`, or the slot shows any wait.
//! 4. **A series' extras** are freed only with their cache, or once the series has been removed. From then
//!    on no watch on that series is current, so no reference to them is followed.
//! 5. **A child never drops or locks** what its parent's threads held, since they may have been in the
//!    middle of changing it. It leaks that, and attaches afresh.
#![allow(unsafe_code)]

pub mod attachment;
pub mod binding;
pub mod current;
pub mod handle_cache;
mod kind_cache;
pub mod late;
mod late_kind;
pub mod lazy_waker;
pub mod opened;
pub mod owner;
mod panics;
pub mod probes;
mod shared_entries;
pub mod task_slot;
mod thread;
pub mod thread_ref;
pub mod thread_slot;
mod thread_state;
pub mod update;
mod upkeep;
