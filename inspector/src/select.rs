//! Choosing kinds and fields by glob, and series by label.

use std::cell::RefCell;

use anyhow::{Result, bail};
use glob::Pattern;
use shmstat_reader::{Definition, KindSnapshot, SeriesSnapshot, Sieve, Snapshot, SnapshotOptions};

use crate::source::Source;

/// The arguments that narrow what a command shows.
#[derive(clap::Args)]
pub struct Selection {
    /// Only kinds whose name matches, or with a dot, fields whose KIND.FIELD does
    #[arg(value_name = "GLOB")]
    globs: Vec<Pattern>,
    #[command(flatten)]
    labels: LabelFilter,
    /// The kinds that were not worth reading, for an error to suggest.
    #[arg(skip)]
    skipped: RefCell<Vec<String>>,
}

impl Selection {
    /// Reads at least what is selected. Follow it with [`apply`](Self::apply).
    pub fn read(
        &self,
        source: &Source,
        shares: bool,
        sieve: Option<&dyn Sieve>,
    ) -> Result<Snapshot> {
        let (wanted, labels) = (|name: &str| self.wants(name), self.labels.pairs());
        let options = SnapshotOptions::new().kinds(&wanted).labels(&labels).shares(shares);
        source.read(&sieve.map_or(options, |sieve| options.sieve(sieve)))
    }

    pub fn has_labels(&self) -> bool {
        !self.labels.is_empty()
    }

    /// Whether `kind` has the field called `name`, and that is selected.
    pub fn shows(&self, kind: &Definition, name: &str) -> bool {
        let Some(at) = kind.field_index(name) else { return false };
        let matches = |glob| fields_matching(glob, kind).nth(at) == Some(true);
        self.globs.is_empty() || self.globs.iter().any(matches)
    }

    /// Whether the kind called `name` is worth reading.
    pub fn wants(&self, name: &str) -> bool {
        let may_match = |glob: &Pattern| glob.as_str().contains('.') || glob.matches(name);
        let wanted = self.globs.is_empty() || self.globs.iter().any(may_match);
        if !wanted {
            self.skipped.borrow_mut().push(name.into());
        }
        wanted
    }

    /// Takes `glob` as the first.
    pub fn prepend(&mut self, glob: &str) -> Result<()> {
        self.globs.insert(0, glob.parse()?);
        Ok(())
    }

    /// Drops all that is not selected. Fails if a glob or label matches nothing in any snapshot.
    pub fn apply(&self, snapshots: &mut [&mut Snapshot]) -> Result<()> {
        for glob in &self.globs {
            let matches = |kind: &Definition| fields_matching(glob, kind).any(|matched| matched);
            if !definitions(snapshots).any(matches) {
                let is_meant = |kind: &&Definition| {
                    glob.as_str().rsplit_once('.').is_some_and(|(name, _)| name == kind.name)
                };
                if let Some(kind) = definitions(snapshots).find(is_meant) {
                    let fields = choices("fields", kind.fields.iter().map(|field| &*field.name));
                    bail!("nothing matches {:?}; {fields}", glob.as_str());
                }
                let skipped = self.skipped.borrow();
                let names = definitions(snapshots).map(|kind| &kind.name).chain(&*skipped);
                bail!(no_match(glob.as_str(), names));
            }
        }
        for snapshot in snapshots.iter_mut().filter(|_| !self.globs.is_empty()) {
            snapshot.kinds.retain_mut(|kind| self.keep_fields(kind));
        }
        require_labels(self.labels.names(), definitions(snapshots))?;
        for snapshot in snapshots.iter_mut().filter(|_| !self.labels.is_empty()) {
            snapshot.kinds.retain_mut(|kind| {
                let mut series = std::mem::take(&mut kind.series);
                series.retain(|series| self.labels.matches(kind, series));
                kind.series = series;
                !kind.series.is_empty()
            });
        }
        Ok(())
    }

    /// Drops the fields that no glob matches, and says whether any are left.
    fn keep_fields(&self, kind: &mut KindSnapshot) -> bool {
        let mut keep = vec![false; kind.definition.fields.len()];
        for glob in &self.globs {
            let matched = fields_matching(glob, &kind.definition);
            keep.iter_mut().zip(matched).for_each(|(k, m)| *k |= m);
        }
        retain(&mut kind.definition.fields, &keep);
        for series in &mut kind.series {
            let shares = series.shares.iter_mut().map(|share| &mut share.values);
            let parts = [&mut series.total, &mut series.live, &mut series.exited];
            shares.chain(parts).for_each(|values| retain(values, &keep));
            series.exemplars.retain(|exemplar| keep[exemplar.field]);
            for exemplar in &mut series.exemplars {
                exemplar.field = keep[..exemplar.field].iter().filter(|&&kept| kept).count();
            }
        }
        keep.contains(&true)
    }
}

fn definitions<'a>(snapshots: &'a [&mut Snapshot]) -> impl Iterator<Item = &'a Definition> + Clone {
    let kinds = snapshots.iter().flat_map(|snapshot| &snapshot.kinds);
    kinds.map(|kind| &kind.definition)
}

fn fields_matching(glob: &Pattern, kind: &Definition) -> impl Iterator<Item = bool> {
    let whole = glob.matches(&kind.name);
    // Without this, `*s` would match `http.requests`.
    let dotted = glob.as_str().contains('.');
    let fields = kind.fields.iter();
    fields.map(move |f| whole || dotted && glob.matches(&format!("{}.{}", kind.name, f.name)))
}

fn retain<T>(items: &mut Vec<T>, keep: &[bool]) {
    let mut keep = keep.iter();
    items.retain(|_| keep.next() == Some(&true));
}

/// The error for a glob that matches none of `kinds`.
pub fn no_match<'a>(glob: &str, kinds: impl Iterator<Item = &'a String>) -> String {
    let kinds = choices("kinds", kinds.map(String::as_str));
    format!("nothing matches {glob:?}; {kinds}")
}

/// Whether a series of `kind` can have the label `name`.
pub fn has_label(kind: &Definition, name: &str) -> bool {
    kind.free_labels || kind.labels.iter().any(|label| label == name)
}

/// Fails if one of `names` is a label of none of `kinds`.
pub fn require_labels<'a>(
    mut names: impl Iterator<Item = &'a str>,
    kinds: impl Iterator<Item = &'a Definition> + Clone,
) -> Result<()> {
    if let Some(name) = names.find(|name| !kinds.clone().any(|kind| has_label(kind, name))) {
        let labels = kinds.flat_map(|kind| &kind.labels).map(String::as_str);
        bail!("there is no label {name:?}; {}", choices("labels", labels));
    }
    Ok(())
}

/// The end of an error that lists what would have been right.
pub fn choices<'a>(plural: &str, names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 12;
    let names = std::collections::BTreeSet::from_iter(names);
    let shown = Vec::from_iter(names.iter().copied().take(SHOWN)).join(", ");
    match names.len() {
        0 => format!("there are no {plural}"),
        1..=SHOWN => format!("the {plural} are {shown}"),
        all => format!("the {plural} are {shown} and {} more", all - SHOWN),
    }
}

/// `--label NAME=VALUE`, any number of times.
#[derive(clap::Args)]
pub struct LabelFilter {
    /// Only series with exactly this label value; repeat it to require several
    #[arg(short, long = "label", value_name = "NAME=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
}

impl LabelFilter {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().map(|(name, _)| name.as_str())
    }

    pub fn pairs(&self) -> Vec<(&str, &str)> {
        let labels = self.labels.iter();
        labels.map(|(name, value)| (&**name, &**value)).collect()
    }

    pub fn matches(&self, kind: &KindSnapshot, series: &SeriesSnapshot) -> bool {
        let mut wanted = self.labels.iter();
        wanted.all(|(name, value)| kind.labels_of(series).any(|found| found == (name, value)))
    }
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
