//! What the commands that change a segment share.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Result, bail};
use glob::Pattern;
use shmstat::{Segment, Selection};
use shmstat_reader::{Reader, SnapshotOptions};

use crate::select::{self, LabelFilter};
use crate::{source, units};

/// The role under which a command shows among a segment's processes and departures.
pub const ROLE: &str = "shmstat";

/// Dropping the segment is an orderly exit from it.
pub fn attach(name: &str) -> Result<Segment> {
    source::refuse_snapshot_file(name)?;
    // Root must be able to reset a server's segment, and we put no secrets in it.
    let segment = Segment::options().trust_any_owner().open(name)?;
    segment.set_role(ROLE)?;
    Ok(segment)
}

/// The names of the kinds that `globs` match, or of all. Fails if a glob matches none.
pub fn kinds_matching(reader: &Reader, globs: &[Pattern]) -> Result<Vec<String>> {
    let names = RefCell::new(BTreeSet::new());
    let note = |name: &str| {
        names.borrow_mut().insert(name.to_owned());
        false
    };
    reader.snapshot_with(&SnapshotOptions::new().kinds(&note))?;
    let names = names.into_inner();
    let unmatched = |glob: &&Pattern| !names.iter().any(|name| glob.matches(name));
    if let Some(glob) = globs.iter().find(unmatched) {
        let hint =
            if glob.as_str().contains('.') { " (name a whole kind, not a field)" } else { "" };
        bail!("{}{hint}", select::no_match(glob.as_str(), names.iter()));
    }
    let wanted = |name: &String| globs.is_empty() || globs.iter().any(|glob| glob.matches(name));
    Ok(names.into_iter().filter(wanted).collect())
}

/// The arguments that narrow a change from whole kinds to some of their series.
#[derive(clap::Args)]
pub struct Targets {
    #[command(flatten)]
    labels: LabelFilter,
    /// Only the overflow series
    #[arg(long, conflicts_with = "labels")]
    overflow: bool,
}

impl Targets {
    /// Makes `change` to what is selected in segment `name`, and says to how much: `2 kinds`.
    pub fn change(
        &self,
        name: &str,
        globs: &[Pattern],
        change: impl Fn(&Segment, &Selection) -> Result<usize, shmstat::Error>,
    ) -> Result<String> {
        let reader = source::segment(name)?;
        let kinds = kinds_matching(&reader, globs)?;
        let segment = attach(name)?;
        let whole_kinds = self.labels.is_empty() && !self.overflow;
        let mut changed = 0;
        for kind in &kinds {
            let selection = match (whole_kinds, self.overflow) {
                (true, _) => Selection::kind(kind),
                (_, true) => Selection::overflow(kind),
                _ => Selection::matching(kind, &self.labels.pairs()),
            };
            changed += change(&segment, &selection)?;
        }
        match changed {
            _ if whole_kinds => Ok(units::count(changed, "kind", "kinds")),
            0 => {
                let wanted = |kind: &str| kinds.iter().any(|wanted| wanted == kind);
                let found = reader.snapshot_with(&SnapshotOptions::new().kinds(&wanted))?.kinds;
                select::require_labels(
                    self.labels.names(),
                    found.iter().map(|kind| &kind.definition),
                )?;
                bail!("no series in segment {name:?} matches; see `shmstat stats` for their labels")
            }
            _ => Ok(format!("{changed} series")),
        }
    }
}
