//! A kind's own data, which travels with checkpoints. The reader's `data` says how it is kept.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shmstat_layout::memory::access::{AttachId, Writer};
use shmstat_layout::model::fault::{Fault, Result};
use shmstat_layout::model::key::Key;
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::ops::registration::Registration;
use shmstat_layout::sys;
use shmstat_reader::data::{self, Stored};
use shmstat_reader::{Snapshot, SnapshotOptions, Texts};

use crate::error::Error;
use crate::segment::handle::Segment;

/// A part's text then nearly fills a block of the heap.
const PART_BYTES: usize = 5400;

/// A kind's own data. This needs the feature `files`.
impl Segment {
    /// Gives a registered kind data of its own, in place of any that it had. The data is in every
    /// later checkpoint, whichever process takes it, and in a segment that is restored from one.
    ///
    /// It is kept in the segment, where it takes about one and a half times its size, and twice that
    /// while it is replaced. After an error or a kill, the kind has its old data or its new, whole.
    /// Resetting or removing the kind leaves the data alone: set it to `&[]` to discard it.
    ///
    /// ```
    /// use shmstat::{Definition, Field, Segment};
    ///
    /// let segment = Segment::unnamed()?;
    /// segment.register_definition(Definition::new("plans").field(Field::counter("made")))?;
    /// segment.set_data("plans", b"anything")?;
    ///
    /// let restored = Segment::options().restore(segment.reader().snapshot()?).unnamed()?;
    /// assert_eq!(restored.data("plans")?, b"anything");
    /// # Ok::<(), shmstat::Error>(())
    /// ```
    pub fn set_data(&self, kind: &str, data: &[u8]) -> Result<(), Error> {
        if shmstat_layout::sys::IS_INERT {
            return Ok(());
        }
        let action = format!("set the data of kind {kind:?}");
        let found = self.with_data_of(kind)?;
        let invalid = |cause: &str| Err(Error::invalid(format!("data for kind {kind:?}"), cause));
        match found.kind(kind) {
            _ if data.is_empty() => {}
            None => return invalid("there is no such kind; register it first"),
            Some(owner) if owner.definition.transient => {
                return invalid("the kind is transient, so no checkpoint holds it");
            }
            Some(_) => {}
        }
        let old = stored(&found, kind);
        if old.is_settled() && decode(&old).is_some_and(|old| old == data) {
            return Ok(());
        }
        drop(found);
        let mut texts = Vec::from_iter(data.chunks(PART_BYTES).map(|part| STANDARD.encode(part)));
        texts.resize(texts.len().max(1), String::new());
        let tag = sys::random().map_err(|cause| Error::System { action: action.clone(), cause })?;
        let stored = self.administer(&action, |writer| {
            let registration = match Registration::open(writer, &data::definition()) {
                Ok(registration) => registration,
                Err(error) => return Ok(Err(error)),
            };
            let stored = store(writer, &registration, kind, tag as u64, &texts);
            registration.close(writer).and(stored).map(Ok)
        })?;
        stored.map_err(|error| Error::from_registration(data::KIND, error))
    }

    /// The data that `kind` was last [given](Self::set_data), in this segment or in the one that it
    /// was restored from. It is empty if there is none.
    pub fn data(&self, kind: &str) -> Result<Vec<u8>, Error> {
        let found = self.with_data_of(kind)?;
        decode(&stored(&found, kind)).ok_or_else(|| {
            let cause = "it kept changing, or parts of it were removed and it must be set again";
            Error::invalid(format!("data of kind {kind:?}"), cause)
        })
    }

    /// A snapshot with the definition of `kind`, and its data.
    fn with_data_of(&self, kind: &str) -> Result<Snapshot, Error> {
        let (wanted, labels) =
            (|name: &str| name == kind || name == data::KIND, [(data::OWNER, kind)]);
        let found =
            self.reader().snapshot_with(&SnapshotOptions::new().kinds(&wanted).labels(&labels))?;
        if found.segment.texts == Texts::Withheld {
            let cause = "the segment's texts are private; run as its owner";
            return Err(Error::invalid(format!("use of the data of kind {kind:?}"), cause));
        }
        match found.skipped.iter().find(|skipped| skipped.name == data::KIND) {
            Some(skipped) => {
                Err(Error::invalid(format!("data of kind {kind:?}"), skipped.to_string()))
            }
            None => Ok(found),
        }
    }
}

fn stored<'a>(found: &'a Snapshot, kind: &str) -> Stored<'a> {
    let series = found.kind(data::KIND).map_or(&[][..], |kind| &kind.series);
    Stored::all(series).remove(kind).unwrap_or_default()
}

fn decode(stored: &Stored) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    for text in stored.texts()? {
        STANDARD.decode_vec(text, &mut data).ok()?;
    }
    Some(data)
}

/// `tag` tells this version from one that another thread stores at the same moment.
fn store(
    writer: Writer,
    registration: &Registration,
    kind: &str,
    tag: u64,
    texts: &[String],
) -> Result<()> {
    let admin = Admin::new(writer, registration.kind())?.ok_or(Fault::Busy)?;
    let versions = |accept: &mut dyn FnMut(&str) -> bool| {
        admin.select(&mut |_, labels| {
            matches!(labels, [owner, version, _] if owner == kind && !version.is_empty() && accept(version))
        })
    };
    let remove = |accept: &mut dyn FnMut(&str) -> bool| {
        versions(accept)?.into_iter().try_for_each(|series| admin.remove_series(series).map(drop))
    };
    let insert = |version: &str, part: &str, text: &str| {
        let mut key = Key::default();
        registration.start_key(&mut key);
        [kind, version, part].into_iter().for_each(|label| key.push(label));
        registration.series_for_text(writer, &key, text)?.map(drop).map_err(|_| Fault::Full)
    };

    let number = |version: &str, at| version.split('-').nth(at)?.parse::<u64>().ok();
    let (mut newest, mut by_the_dead) = (0, BTreeSet::new());
    versions(&mut |version| {
        newest = number(version, 0).unwrap_or(0).max(newest);
        by_the_dead.insert(version.to_owned());
        false
    })?;
    let is_dead = |id| AttachId::from_word(id).is_some_and(|process| writer.is_dead(process));
    by_the_dead.retain(|version| number(version, 1).is_some_and(is_dead));
    // What a killed writer has left may be taking the room that we need. Its parts are counted only
    // now that it can add no more.
    let mut missing = BTreeMap::new();
    admin.select(&mut |_, labels| {
        if let [owner, version, part] = labels
            && owner == kind
            && by_the_dead.contains(version)
        {
            let left = missing.entry(version.clone()).or_insert_with(|| data::parts(part));
            *left = left.saturating_sub(1);
        }
        false
    })?;
    remove(&mut |version| missing.get(version).is_some_and(|&left| left > 0))?;

    let ours = format!("{:020}-{}-{tag:016x}", newest.saturating_add(1), writer.id().get());
    let mut parts = texts.iter().enumerate();
    let inserted =
        parts.try_for_each(|(index, text)| insert(&ours, &data::part(index, texts.len()), text));
    if let Err(fault) = inserted {
        // It is not whole, so nobody relies on it.
        return remove(&mut |version| version == ours).and(Err(fault));
    }
    insert("", "", "")?;
    remove(&mut |version| version < ours.as_str())
}
