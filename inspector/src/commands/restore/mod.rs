//! `shmstat restore`
//!
//! `access` chooses the new segment's owner, group and mode, and `trial` finds out which it can have.

mod access;
mod trial;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use shmstat::{Error, OpenError, Reader, Segment, SegmentOptions, Snapshot};
use shmstat_reader::Texts;

use crate::{admin, json, source, text, units};
use access::Access;

/// Create a segment that starts from the totals in a snapshot file
///
/// Run it before the server starts. It never adds to a segment that exists, so nothing counts twice.
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// A snapshot file, or - for standard input
    file: PathBuf,
    /// Do nothing if the segment exists or the file does not: for start-up scripts
    #[arg(long)]
    if_needed: bool,
    #[command(flatten)]
    access: access::Wanted,
    /// How many slots it has [default: as saved]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// The size that it may grow to, in bytes or such as 64M [default: as saved]
    #[arg(long, value_name = "SIZE")]
    #[arg(value_parser = |text: &str| parse_size::Config::new().with_binary().parse_size(text))]
    max_size: Option<u64>,
    /// Let only its owner and root read its texts [default: as saved]
    #[arg(long)]
    private_texts: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let (name, file) = (&self.name, &self.file);
        if self.if_needed && Reader::open(name).is_ok() {
            return self.exists(out);
        }
        let loaded = match file == Path::new("-") {
            true => Snapshot::read_json(io::stdin().lock()),
            false => Snapshot::load(file),
        };
        let snapshot = match loaded {
            Err(error) if self.if_needed && error.is_not_found() => {
                return self.not_needed(out, "no_file", &format!("There is no file {file:?}"));
            }
            loaded => loaded?,
        };
        let kinds = snapshot.kinds.iter().filter(|kind| !kind.definition.transient);
        let kinds = Vec::from_iter(kinds.map(|kind| kind.definition.name.clone()));
        let (taken_at, skipped) = (snapshot.taken_at, snapshot.skipped.clone());
        let texts = snapshot.segment.texts;
        let access = self.access.settle(name, &snapshot.segment);
        let access = access.with_context(|| format!("cannot restore segment {name:?}"))?;
        match self.options(&snapshot, &access).restore(snapshot).create(name) {
            Err(Error::Open { cause: OpenError::Exists, .. }) => return self.exists(out),
            // It is whole and has its name. A root with few capabilities cannot open what it gave away.
            Err(Error::Attach { .. }) if is_closed_to_us(name) => {}
            created => admin::show_role(&created?),
        }
        for kind in skipped.iter().map(|kind| &kind.name) {
            text::warn(format_args!("kind {kind:?} starts from zero: the save could not read it"));
        }
        if texts != Texts::Shown {
            text::warn(
                "the file has no series texts and no kinds' own data, so the segment has none",
            );
        }
        access.not_kept.iter().for_each(|(_, why)| text::warn(why));
        let amount = units::count(kinds.len(), "kind", "kinds");
        let sentence = format!(
            "Restored {amount}, as of {}.\nThe segment has {access}.",
            units::time(taken_at)
        );
        let facts = json!({
            "restored": true,
            "taken_at": json::time(taken_at),
            "kinds": kinds,
            "owner": access.owner,
            "group": access.group,
            "mode": access.mode,
            "not_kept": Vec::from_iter(access.not_kept.iter().map(|(what, _)| what)),
        });
        Ok(admin::report(out, self.json, &facts, &sentence)?)
    }

    fn not_needed(&self, out: &mut dyn Write, reason: &str, in_words: &str) -> Result<()> {
        let facts = json!({ "restored": false, "reason": reason });
        Ok(admin::report(out, self.json, &facts, &format!("{in_words}; nothing to restore."))?)
    }

    fn exists(&self, out: &mut dyn Write) -> Result<()> {
        let name = &self.name;
        // What has the name may be no segment at all.
        source::segment(name)?;
        if !self.if_needed {
            bail!(
                "cannot restore segment {name:?}: it exists already, and its totals would count \
                 twice; stop the server and `shmstat rm` it first"
            );
        }
        self.not_needed(out, "exists", &format!("Segment {name:?} exists"))
    }

    /// The server's own options have no effect on a segment that exists, so keep the saved ones.
    fn options(&self, snapshot: &Snapshot, access: &Access) -> SegmentOptions {
        let saved = &snapshot.segment;
        // A segment reports a little less than the limit that it was given.
        let rounded = saved.max_size.div_ceil(1 << 20).saturating_mul(1 << 20);
        let is_private = self.private_texts || saved.private_texts;
        if is_private { Segment::options().private_texts() } else { Segment::options() }
            .owner(access.owner)
            .group(access.group)
            .mode(access.mode)
            .slots(self.slots.unwrap_or(saved.max_slots))
            .max_size(self.max_size.unwrap_or(rounded))
            .activity_bytes(saved.activity_bytes)
    }
}

/// Whether there is a file of that name, which we may not write.
fn is_closed_to_us(name: &str) -> bool {
    let opened = admin::attach(name).map_err(anyhow::Error::downcast);
    matches!(opened, Err(Ok(Error::Open { cause: OpenError::PermissionDenied, .. })))
}
