//! What the commands that change a segment share.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Result, bail};
use glob::Pattern;
use serde::Serialize;
use shmstat::{Segment, Selection};
use shmstat_reader::{Definition, Reader, SnapshotOptions};

use crate::select::{self, LabelFilter};
use crate::{json, source, units};

/// The role under which a command shows among a segment's processes and departures.
pub const ROLE: &str = "shmstat";

/// Dropping the segment is an orderly exit from it.
pub fn attach(name: &str) -> Result<Segment> {
    source::refuse_snapshot_file(name)?;
    // Root must be able to reset a server's segment, and we put no secrets in it.
    let segment = Segment::options().trust_any_owner().open(name)?;
    show_role(&segment);
    Ok(segment)
}

/// A segment with no room for our role is the one that most needs upkeep, so this cannot fail.
pub fn show_role(segment: &Segment) {
    let _ = segment.set_role(ROLE);
}

/// Says what a command has done: as `facts` if `--json` was given, and otherwise as a sentence.
pub fn report(
    out: &mut dyn Write,
    as_json: bool,
    facts: &impl Serialize,
    sentence: &str,
) -> io::Result<()> {
    if as_json { json::write(out, facts) } else { writeln!(out, "{sentence}") }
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
        let hint = match glob.as_str() {
            "activities" | "waits" => " (`switch` takes --activities and --waits)",
            glob if glob.contains('.') => " (name a whole kind, not a field)",
            _ => "",
        };
        bail!("{}{hint}", select::no_match(glob.as_str(), names.iter()));
    }
    let wanted = |name: &String| globs.is_empty() || globs.iter().any(|glob| glob.matches(name));
    Ok(names.into_iter().filter(wanted).collect())
}

/// The newest definition of each of `kinds` that is still there and can be read.
pub fn definitions(reader: &Reader, kinds: &[String]) -> Result<Vec<Definition>> {
    let kinds = BTreeSet::from_iter(kinds.iter().map(String::as_str));
    let wanted = |kind: &str| kinds.contains(kind);
    let found = reader.snapshot_with(&SnapshotOptions::new().kinds(&wanted))?.kinds;
    Ok(found.into_iter().map(|kind| kind.definition).collect())
}

/// What a reset or a removal has acted on. `--json` prints it.
#[derive(Serialize)]
pub struct Changed {
    kinds: Vec<String>,
    /// `None` if the kinds were changed as a whole.
    series: Option<usize>,
}

impl Changed {
    /// Such as `2 kinds` or `5 series`.
    pub fn amount(&self) -> String {
        match self.series {
            Some(series) => format!("{series} series"),
            None => units::count(self.kinds.len(), "kind", "kinds"),
        }
    }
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
    /// Makes `change` to what is selected in segment `name`.
    pub fn change(
        &self,
        name: &str,
        globs: &[Pattern],
        change: impl Fn(&Segment, &Selection) -> Result<usize, shmstat::Error>,
    ) -> Result<Changed> {
        let reader = source::segment(name)?;
        let kinds = kinds_matching(&reader, globs)?;
        let segment = attach(name)?;
        let whole_kinds = self.labels.is_empty() && !self.overflow;
        let (mut changed, mut count) = (Vec::new(), 0);
        for kind in &kinds {
            let selection = match (whole_kinds, self.overflow) {
                (true, _) => Selection::kind(kind),
                (_, true) => Selection::overflow(kind),
                _ => Selection::matching(kind, &self.labels.pairs()),
            };
            let in_kind = change(&segment, &selection)?;
            changed.extend((in_kind > 0).then(|| kind.clone()));
            count += in_kind;
        }
        if count == 0 && !whole_kinds {
            select::require_labels(self.labels.names(), definitions(&reader, &kinds)?.iter())?;
            bail!("no series in segment {name:?} matches; see `shmstat stats` for their labels")
        }
        Ok(Changed { kinds: changed, series: (!whole_kinds).then_some(count) })
    }
}
