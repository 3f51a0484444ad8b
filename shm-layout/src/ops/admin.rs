//! What any process with write permission may do to a kind. A reset or removal of one series or one
//! kind is a single compare-and-swap: it needs no lock, no memory and no help from any writer.

use crate::counts::kind::{self, Kind, Region};
use crate::counts::pin::KindPin;
use crate::memory::access::{AttachId, Writer};
use crate::memory::header;
use crate::model::definition::Definition;
use crate::model::fault::{Fault, Result};
use crate::model::key::{self, Key};
use crate::sets::member::{MemberId, Reset, Seen};
use crate::space::heap;

/// A kind, pinned.
pub struct Admin<'a> {
    writer: Writer<'a>,
    kind: Kind,
    region: Region<'a>,
    _pin: KindPin<'a>,
}

impl<'a> Admin<'a> {
    /// Pins `kind`, unless it has been removed.
    pub fn new(writer: Writer<'a>, kind: Kind) -> Result<Option<Self>> {
        let Some(pin) = KindPin::new(writer, kind)? else {
            return Ok(None);
        };
        Ok(Some(Self { writer, kind, region: kind.open(*writer)?, _pin: pin }))
    }

    /// Its definitions, oldest first.
    pub fn definitions(&self) -> Result<Vec<Definition>> {
        let versions = self.region.schema()?.1.versions;
        Ok(versions.into_iter().map(|version| version.definition).collect())
    }

    /// The overflow series.
    pub fn overflow(&self) -> Result<Option<MemberId>> {
        Ok(self.region.series().read(0, drop)?.map(|(seen, ())| seen.member))
    }

    /// The series with the label values that `push_labels` gives: one for each set of label names.
    pub fn find(&self, push_labels: &mut dyn FnMut(&mut Key)) -> Result<Vec<MemberId>> {
        let (mut key, mut found) = (Key::default(), Vec::new());
        for version in self.region.schema()?.1.versions {
            key.restart(version.label_set);
            push_labels(&mut key);
            if let Some(key) = key.finish(&version.definition) {
                found.extend(
                    self.region
                        .series()
                        .find(key)?
                        .map(|seen| seen.member)
                        .filter(|new| !found.contains(new)),
                );
            }
        }
        Ok(found)
    }

    /// The series that `accept` accepts, given their definition and label values. The overflow
    /// series has none.
    pub fn select(
        &self,
        accept: &mut dyn FnMut(&Definition, &[String]) -> bool,
    ) -> Result<Vec<MemberId>> {
        let versions = self.region.schema()?.1.versions;
        let mut selected = Vec::new();
        for (seen, key) in self.region.series().members()? {
            let label_set = key::label_set(&key);
            if let Some(version) = versions
                .iter()
                .rfind(|version| label_set.is_none_or(|set| set == version.label_set))
            {
                let labels =
                    label_set.map(|_| key::labels(&key, &version.definition)).transpose()?;
                if accept(&version.definition, &labels.unwrap_or_default()) {
                    selected.push(seen.member);
                }
            }
        }
        Ok(selected)
    }

    /// Resets every series at once, and says whether the kind was still there.
    pub fn reset(&self, what: Reset) -> Result<bool> {
        kind::catalog(*self.writer).reset(
            self.writer,
            self.kind.member,
            what,
            self.writer.host.wall_clock(),
        )
    }

    /// Resets one series, and says whether it was still there.
    pub fn reset_series(&self, series: MemberId, what: Reset) -> Result<bool> {
        let last = |seen: Option<Seen>| {
            seen.map_or(0, |seen| match what {
                Reset::Counts => seen.times.reset_at,
                Reset::Extremes => seen.times.extremes_reset_at,
            })
        };
        let (set, mut at) = (self.region.series(), self.writer.host.wall_clock());
        // Readers show the later of this time and the kind's, and the clock may have stepped back.
        let of_kind = last(self.kind.current(*self.writer)?);
        if of_kind > at {
            at = of_kind.max(last(set.current(series)?)).saturating_add(1);
        }
        set.reset(self.writer, series, what, at)
    }

    /// Removes the kind, and says whether it was still there.
    pub fn remove(self) -> Result<bool> {
        heap::note_loose(self.writer, header::CHUNK_WORDS);
        kind::catalog(*self.writer).remove(self.writer, self.kind.member)
    }

    /// Removes one series, and says whether it was still there.
    pub fn remove_series(&self, series: MemberId) -> Result<bool> {
        self.region.series().remove(self.writer, series)
    }

    /// Changes the series limit. Series beyond a lowered limit stay.
    pub fn set_series_limit(&self, limit: u32) {
        self.region.change_series_limit(self.writer, limit);
    }

    /// Makes the shares of `process` count from now.
    pub fn restart_view(&self, process: AttachId) -> Result<()> {
        let (_, schema) = match self.region.schema() {
            Err(Fault::TooNew) => return Ok(()),
            read => read?,
        };
        let restarted = self.region.directory().restart_view(self.writer, &schema, process);
        // A pin keeps the directory, but not the blocks of the dead that it lists.
        if self.kind.is_removed(*self.writer) { Ok(()) } else { restarted }
    }
}
