//! Notes on processes: why one died, what it had in flight, and where a request is stuck.
//!
//! They are too large for a slot or a departure, and some come from other processes. So each is a series
//! of an ordinary kind, which every release keeps safe. A note never changes, and the first on a topic stands.
//!
//! | Topic | Payload | Text |
//! |---|---|---|
//! | `cause` | The cause | |
//! | `status` | What `waitpid` gave | |
//! | `gone` | Resident bytes when it was last seen, or 0 | |
//! | `failure` | Its resident bytes then, or 0 | Its stack |
//! | `requests N` | How many there are in all parts | A list of departures, a character for each byte |
//! | `thread ID`, `task INDEX` | | The stack of that slot's request |

use std::collections::HashMap;

use crate::counts::kind::Kind;
use crate::memory::access::{AttachId, Budget, View};
use crate::model::codec::{Decoder, Encoder};
use crate::model::definition::{Definition, Field};
use crate::model::exit_cause::ExitCause;
use crate::model::fault::Result;
use crate::model::field_type::Combine;
use crate::model::key::{self, Key};
use crate::sets::member::{self, Content, Seen};
use crate::state::slot::SlotData;
use crate::state::{departed, departure};

/// The kind's name.
pub const KIND: &str = "shmstat_notes";

pub(crate) const CAUSE: &str = "cause";
pub(crate) const STATUS: &str = "status";
pub(crate) const GONE: &str = "gone";
pub(crate) const FAILURE: &str = "failure";
pub(crate) const REQUESTS: &str = "requests";
/// With one more request, and two bytes for a character, a part is still within the limit of a text.
const PART_BYTES: usize = 6000;

pub(crate) fn definition() -> Definition {
    Definition::new(KIND)
        .help("Why processes died, and where requests are stuck. A later release shows these.")
        .label("process")
        .label("topic")
        .transient()
        // A kind needs a field. A gauge that is never set has no samples.
        .field(Field::gauge("unused", Combine::Sum))
}

/// The topic of the stack of a thread's request.
pub fn thread_topic(thread_id: u32) -> String {
    format!("thread {thread_id}")
}

/// The topic of the stack of a task's request.
pub fn task_topic(index: usize) -> String {
    format!("task {index}")
}

/// All that is noted of one process.
#[derive(Debug, Default)]
pub struct Notes {
    /// Why it died.
    pub cause: Option<ExitCause>,
    /// What `waitpid` gave its parent.
    pub status: Option<i32>,
    /// When its parent or a sampler first found it gone.
    pub gone_at: Option<u64>,
    /// When it said that it had failed.
    pub failed_at: Option<u64>,
    /// Its last known resident memory.
    pub resident_bytes: Option<u64>,
    /// The stack of its failure, as stored.
    pub stack: Option<String>,
    /// The requests that it had in flight, and how many those were.
    pub requests: (Vec<SlotData>, usize),
    stacks: HashMap<String, String>,
}

impl Notes {
    /// The stack of the request in `slot`, as stored.
    pub fn stack_of(&self, slot: &SlotData) -> Option<&String> {
        let topic = match slot.tenant.thread_id {
            0 => task_topic(slot.index as usize),
            id => thread_topic(id),
        };
        self.stacks.get(&topic).filter(|_| slot.has_request())
    }

    fn add(&mut self, Note { topic, seen, text, .. }: Note) {
        let (at, bytes) = (seen.times.created_at, Some(seen.payload).filter(|&bytes| bytes > 0));
        if topic == STATUS || topic == GONE {
            self.gone_at = Some(self.gone_at.map_or(at, |other| other.min(at)));
        }
        match topic.as_str() {
            CAUSE => self.cause = Some(ExitCause::from_code(seen.payload)),
            STATUS => self.status = Some(seen.payload as i32),
            GONE => self.resident_bytes = self.resident_bytes.or(bytes),
            FAILURE => {
                (self.failed_at, self.stack) = (Some(at), text);
                self.resident_bytes = bytes.or(self.resident_bytes);
            }
            part if part.starts_with(REQUESTS) => {
                self.requests.0.extend(requests_in(&text.unwrap_or_default()));
                self.requests.1 = seen.payload as u32 as usize;
            }
            _ => self.stacks.extend(text.map(|stack| (topic, stack))),
        }
    }
}

/// The texts that hold encoded `requests`.
pub(crate) fn parts(requests: &[Vec<u8>]) -> Vec<String> {
    let mut parts = vec![Encoder::default()];
    for request in requests {
        if parts.last().is_some_and(|part| part.0.len() > PART_BYTES) {
            parts.push(Encoder::default());
        }
        parts.last_mut().into_iter().for_each(|part| part.bytes(request));
    }
    parts.into_iter().map(|part| part.0.into_iter().map(char::from).collect()).collect()
}

/// As many as are sound.
fn requests_in(part: &str) -> Vec<SlotData> {
    let bytes = Vec::from_iter(part.chars().map(|c| c as u8));
    let mut from = Decoder(&bytes);
    let next = || Some(departed::decode(from.bytes().ok()?).ok()?.slot);
    std::iter::from_fn(next).collect()
}

pub(crate) struct Note<'a> {
    pub process: u64,
    pub topic: String,
    pub seen: Seen<'a>,
    text: Option<String>,
}

/// Every note, by process and topic. Texts are copied only `with_texts`.
pub(crate) fn list(view: View, kind: Kind, with_texts: bool) -> Result<Vec<Note>> {
    let (definition, mut notes) = (definition(), Vec::new());
    kind.open(view)?.series().for_each_row(&mut Budget::default(), |budget, id, row| {
        let copy =
            |all: Content| (all.key(), with_texts.then(|| all.text()).flatten(), all.words());
        if let Some((seen, (key, text, words))) = member::read(view, id, row, copy)? {
            budget.spend(view, words)?;
            if let Ok([process, topic]) = key::labels(&key, &definition).as_deref()
                && let Ok(process) = process.parse()
                && seen.is_live()
            {
                notes.push(Note { process, topic: topic.clone(), seen, text });
            }
        }
        Ok(())
    })?;
    notes.sort_by(|a, b| (a.process, &a.topic).cmp(&(b.process, &b.topic)));
    Ok(notes)
}

/// Runs `read` on the kind, unless that is missing or is removed meanwhile.
fn in_kind<T>(view: View, read: impl FnOnce(Kind) -> Result<Option<T>>) -> Result<Option<T>> {
    let Some(kind) = Kind::find(view, KIND)? else { return Ok(None) };
    let found = read(kind);
    if kind.is_removed(view) { Ok(None) } else { found }
}

/// The notes on each process, by attach id.
pub fn read(view: View) -> Result<HashMap<u64, Notes>> {
    let mut all = HashMap::<_, Notes>::new();
    for note in in_kind(view, |kind| list(view, kind, true).map(Some))?.into_iter().flatten() {
        all.entry(note.process).or_default().add(note);
    }
    Ok(all)
}

pub(crate) fn key_of(label_set: u64, process: AttachId, topic: &str) -> Key {
    let mut key = Key::default();
    key.restart(label_set);
    key.push(&process.get().to_string());
    key.push(topic);
    key
}

/// The cause that is noted for `process`. While none has ever been, this costs a few loads.
pub fn cause(view: View, process: AttachId) -> ExitCause {
    let find = |kind: Kind| {
        let region = kind.open(view)?;
        let Some(version) = region.schema()?.1.versions.pop() else { return Ok(None) };
        let key = key_of(version.label_set, process, CAUSE);
        key.finish(&version.definition).map_or(Ok(None), |key| region.series().find(key))
    };
    let mut counts = ExitCause::ALL.into_iter().zip(departure::counted_causes(view));
    let any = counts.any(|(cause, count)| cause != ExitCause::Unknown && count > 0);
    let seen = any.then(|| in_kind(view, find).ok()?).flatten();
    seen.map_or(ExitCause::Unknown, |seen| ExitCause::from_code(seen.payload))
}
