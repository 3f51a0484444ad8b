//! Saying why a process ends: this one, or one of its children.

use std::process::ExitStatus;

use shmstat_layout::counts::notes;
use shmstat_layout::memory::access::AttachId;
use shmstat_layout::model::exit_cause::ExitCause;
use shmstat_layout::model::fault::Result;
use shmstat_layout::ops::notebook;
use shmstat_layout::state::slot::SlotData;
use shmstat_layout::sys::{WaitStatus, lock};

use crate::local::attachment::Attachment;
use crate::segment::handle::Segment;

const SIGHUP: i32 = 1;
const SIGINT: i32 = 2;
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

/// Why processes end. No count depends on these, and none of them can fail: where the segment has no
/// room, the cause stays unknown.
impl Segment {
    /// Marks this process's coming exit as orderly. Returning from `main`, calling `exit` and
    /// dropping the last handle all do that; call this before `_exit` or `exec`.
    pub fn mark_orderly_exit(&self) {
        let _ = self.0.with_thread(|thread| thread.attachment.mark_orderly(None));
    }

    /// For a master: records how the child with `pid` has ended, and when. Call it as soon as `waitpid`
    /// has returned. It does nothing for a child that never used the segment.
    ///
    /// ```no_run
    /// # let segment = shmstat::Segment::unnamed()?;
    /// let mut worker = std::process::Command::new("worker").spawn()?;
    /// segment.record_exit(worker.id(), worker.wait()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A status from `libc::waitpid` becomes one through `ExitStatusExt::from_raw`.
    pub fn record_exit(&self, pid: u32, status: ExitStatus) {
        let status = WaitStatus::from(status);
        let is_gone = status.code().is_some() || status.signal().is_some();
        self.with_child(pid, false, |attachment, process, child| {
            if !is_gone || child.exit_status().is_some_and(|own| status.code() == Some(own.into()))
            {
                return Ok(());
            }
            // A server that has said goodbye often raises again the signal that asked it to.
            let is_expected = matches!(status.signal(), None | Some(SIGHUP | SIGINT | SIGTERM));
            let is_explained = child.orderly_at != 0 && is_expected
                || notes::cause(*attachment.writer(), process) != ExitCause::Unknown;
            let is_out_of_memory = || {
                let mut kills = lock(&attachment.oom_kills);
                kills.look();
                kills.claim(1)
            };
            let cause = match status.signal() {
                _ if is_explained => None,
                None => Some(ExitCause::Exit),
                Some(SIGKILL) if is_out_of_memory() => Some(ExitCause::Oom),
                Some(_) => Some(ExitCause::Signal),
            };
            attachment.with_notes(|notes| {
                cause.map_or(Ok(()), |cause| notes.cause(process, cause))?;
                notes.status(process, status.0)
            })
        });
    }

    /// For a master: records that the child with `pid` has taken too long, and what it has in flight.
    /// Call it just before you end that child.
    pub fn record_timeout(&self, pid: u32) {
        self.with_child(pid, true, |attachment, process, child| {
            let requests = notebook::requests_of(*attachment.writer(), process)?;
            attachment.with_notes(|notes| {
                // One that has said that it is leaving is counted as an exit. One of the first release
                // may yet say so.
                if child.orderly_at == 0 && child.identity.format > 0 {
                    notes.cause(process, ExitCause::Timeout)?;
                }
                notes.requests(process, &requests)
            })
        });
    }

    /// Says that this process is about to die of `cause`, with the requests that it has in flight.
    #[doc(hidden)]
    pub fn record_failure(&self, cause: ExitCause, stack: &str) {
        self.with_home(|attachment| attachment.fail(cause, stack, &attachment.requests()));
    }

    /// Whether this process, or its master, has recorded that it has taken too long.
    #[doc(hidden)]
    pub fn has_timed_out(&self) -> bool {
        let cause = self.with_home(|own| notes::cause(*own.writer(), own.presence.id()));
        cause == Some(ExitCause::Timeout)
    }

    /// Shows `stack` for the request of a thread, or of the task slot with an index. An empty one shows none.
    #[doc(hidden)]
    pub fn show_stack(&self, thread_id: u32, task_index: Option<usize>, stack: &str) {
        let topic = task_index.map_or_else(|| notes::thread_topic(thread_id), notes::task_topic);
        self.with_home(|attachment| attachment.with_notes(|notes| notes.stack(&topic, stack)));
    }

    /// To be called every second or so, so that `record_exit` can tell a kill for lack of memory.
    #[doc(hidden)]
    pub fn watch_oom_kills(&self) {
        self.with_home(|attachment| lock(&attachment.oom_kills).look());
    }

    fn with_child(
        &self,
        pid: u32,
        alive: bool,
        work: impl FnOnce(&Attachment, AttachId, SlotData) -> Result<()>,
    ) {
        self.with_home(|attachment| {
            let child =
                notebook::find(attachment.writer(), attachment.presence.identity(), pid, alive);
            let child = child.ok()??;
            work(attachment, AttachId::from_word(child.process)?, child).ok()
        });
    }

    pub(crate) fn with_home<T>(&self, work: impl FnOnce(&Attachment) -> T) -> Option<T> {
        let attachment = self.0.try_with_thread(|mut thread| {
            thread.require_home().ok().map(|()| std::sync::Arc::clone(thread.attachment))
        });
        Some(work(&*attachment??))
    }
}
