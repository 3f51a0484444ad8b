//! Putting saved totals into a segment that has no name yet. Since nobody else can reach it, a
//! restore is all or nothing, and happens once.

use crate::counts::entry::Stamps;
use crate::counts::exited::{Columns, Mark};
use crate::counts::kind;
use crate::counts::pages::Pages;
use crate::memory::access::Writer;
use crate::memory::header;
use crate::model::definition::Definition;
use crate::model::fault::{Fault, Result};
use crate::model::key::Key;
use crate::model::limits::MAX_MEMBERS;
use crate::model::merge::{LINK, Valid};
use crate::model::value::Value;
use crate::ops::exports::{Exports, RegisterError};
use crate::ops::registration::{self, Registration};
use crate::sets::member::{Draft, MemberId, Reset, Times};
use crate::sets::set::Set;

/// Notes when the snapshot that is being restored was taken.
pub fn set_origin(writer: Writer, taken_at: u64) {
    writer.word(header::RESTORED_AS_OF).set(taken_at.max(1));
}

/// Why a saved series could not be restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreError {
    /// See [`Fault`].
    Fault(Fault),
    /// The snapshot contradicts itself, in this way.
    Invalid(&'static str),
}

impl From<Fault> for RestoreError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// A kind that is being restored.
pub struct Restoring<'a> {
    writer: Writer<'a>,
    registration: Registration,
    columns: Columns<'a>,
    key: Key,
}

impl<'a> Restoring<'a> {
    /// Registers a valid definition with no series.
    pub fn new(
        writer: Writer<'a>,
        definition: &Definition,
        exports: &mut Exports,
        times: Times,
        series_limit: u32,
        evicted: u64,
    ) -> Result<Self, RegisterError> {
        let registration =
            Registration::open_as_of(writer, definition, exports, Some(times.created_at))?;
        replay_resets(writer, &kind::catalog(*writer), registration.kind.member, times)?;
        let region = registration.kind.open(*writer)?;
        region.change_series_limit(writer, series_limit);
        region.word(writer, kind::EVICTED).set(evicted);
        let columns = Columns::of(*writer, std::slice::from_ref(&registration.version))?;
        Ok(Self { writer, registration, columns, key: Key::default() })
    }

    /// Adds a series, or with no `labels` the overflow series, whose `values` count as exited.
    pub fn add(
        &mut self,
        labels: Option<&[String]>,
        text: &str,
        times: Times,
        values: &[Value],
    ) -> Result<(), RestoreError> {
        const MISFIT: RestoreError =
            RestoreError::Invalid("a series does not fit its kind's definition");
        let Self { writer, registration, columns, key } = self;
        let (writer, definition) = (*writer, &registration.version.definition);
        let region = registration.kind.open(*writer)?;
        let set = region.series();
        let text = &writer.series_text(text);
        let draft = |key| Draft { key, text, payload: 0, created_at: times.created_at };
        let series = match labels {
            Some(labels) => {
                registration.start_key(key);
                labels.iter().for_each(|label| key.push(label));
                let key = key.finish(definition).ok_or(MISFIT)?;
                if set.find(key)?.is_some() {
                    return Err(RestoreError::Invalid("a series is there twice"));
                }
                set.insert(writer, || draft(key), MAX_MEMBERS as usize)?
            }
            None => set.reserved(writer, draft(&[]))?,
        };
        replay_resets(writer, &set, series.member, times)?;

        let mut entry = Vec::new();
        columns.pages = Pages::default();
        for (field, (part, value)) in columns.parts.iter().zip(values).enumerate() {
            let mut words = part.merge.entry_for(value).ok_or(MISFIT)?;
            if let Value::Exponential(value) = value {
                let buckets = value.buckets().ok_or(MISFIT)?;
                for page in buckets.chunk_by(|a, b| a.0.page_key() == b.0.page_key()) {
                    let (id, key) = (series.member.id(), page[0].0.page_key());
                    registration.reserve_page(writer, id, field, value.schema, key)?;
                }
                words[LINK] = columns.pages.holding(&buckets);
            }
            entry.extend(words);
        }
        if values.len() != columns.parts.len() {
            return Err(MISFIT);
        }
        let (mut own, mut total) = (vec![0; columns.width], vec![0; columns.width]);
        columns.plan(&registration.version).add(
            &mut columns.pages,
            &mut own,
            &entry,
            Valid { counts: true, extremes: true },
        );
        columns.add(&mut total, &own, false);

        let (kind, series) = registration
            .kind
            .current(*writer)?
            .zip(set.current(series.member)?)
            .ok_or(Fault::Damaged("a new series has vanished"))?;
        let mark = Mark { stamps: Stamps::now(&kind, &series), fold: 0 };
        columns.reserve(writer, series.member.id())?;
        Ok(columns.write(writer, series.member.id(), series.row, mark, &total)?)
    }

    /// Leaves the kind to whoever registers it.
    pub fn finish(self) -> Result<()> {
        if !self.registration.version.definition.is_fixed() {
            registration::overflow(self.writer, self.registration.kind.open(*self.writer)?)?;
        }
        self.registration.close(self.writer)
    }
}

fn replay_resets<'a>(
    writer: Writer<'a>,
    set: &Set<'a>,
    member: MemberId,
    times: Times,
) -> Result<()> {
    for (what, at) in [(Reset::Counts, times.reset_at), (Reset::Extremes, times.extremes_reset_at)]
    {
        if at != 0 {
            set.reset(writer, member, what, at)?;
        }
    }
    Ok(())
}
