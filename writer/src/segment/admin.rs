//! Resets, removals and limits, which any process with write permission may ask for.

use std::cmp::Reverse;

use shmstat_layout::counts::kind::Kind;
use shmstat_layout::memory::access::{AttachId, Effort, Writer};
use shmstat_layout::model::definition::{Definition, has_pairs, label_pairs, sorted_pairs};
use shmstat_layout::model::fault::Result;
use shmstat_layout::model::validate;
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::reclaim::upkeep;
use shmstat_layout::sets::member::{MemberId, Reset};

use crate::error::Error;
use crate::segment::handle::Segment;

/// What a reset or removal acts on. What is not there is not an error: it is just not counted.
/// To have a misspelt name refused, make the selection [`checked`](Self::checked).
///
/// ```
/// # let segment = shmstat::Segment::unnamed()?;
/// use shmstat::Selection;
///
/// segment.reset(&Selection::kind("jobs"))?;
/// segment.remove(&Selection::matching("http", &[("status", "404")]))?;
/// # Ok::<(), shmstat::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    kind: Option<String>,
    series: Option<Which>,
    checked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Which {
    Exactly(Vec<String>),
    Matching(Vec<(String, String)>),
    Overflow,
}

impl Selection {
    /// Every kind, each as a whole.
    pub fn everything() -> Self {
        Self { kind: None, series: None, checked: false }
    }

    /// One kind as a whole.
    pub fn kind(name: impl Into<String>) -> Self {
        Self { kind: Some(name.into()), series: None, checked: false }
    }

    /// The series with these label values, including the role if that is a label. Free labels are
    /// given as name, value, name, value, and the pairs may come in any order.
    pub fn series(kind: impl Into<String>, labels: &[impl AsRef<str>]) -> Self {
        Self::within(
            kind,
            Which::Exactly(labels.iter().map(|label| label.as_ref().into()).collect()),
        )
    }

    /// Each series that has all of these labels, given as name and value. With none, each series.
    pub fn matching(kind: impl Into<String>, labels: &[(&str, &str)]) -> Self {
        Self::within(
            kind,
            Which::Matching(
                labels.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ),
        )
    }

    /// The kind's overflow series.
    pub fn overflow(kind: impl Into<String>) -> Self {
        Self::within(kind, Which::Overflow)
    }

    /// Makes it an error if the segment has no such kind, if the kind has no label of a name that is
    /// given, or if it takes another number of label values. Nothing is changed then.
    ///
    /// Label values are not checked, and nor are the names of free labels, since series come and go.
    ///
    /// ```
    /// # let segment = shmstat::Segment::unnamed()?;
    /// let misspelt = shmstat::Selection::kind("jbos");
    /// assert_eq!(segment.reset(&misspelt)?, 0);
    /// assert!(segment.reset(&misspelt.checked()).is_err());
    /// # Ok::<(), shmstat::Error>(())
    /// ```
    #[must_use]
    pub fn checked(self) -> Self {
        Self { checked: true, ..self }
    }

    fn within(kind: impl Into<String>, series: Which) -> Self {
        Self { kind: Some(kind.into()), series: Some(series), checked: false }
    }

    /// Says what the selection names that the segment does not have, if it is checked.
    fn complaint(&self, writer: Writer) -> Result<Option<String>> {
        let Some(name) = self.kind.as_ref().filter(|_| self.checked) else { return Ok(None) };
        let admin = Kind::find(*writer, name)?.map(|kind| Admin::new(writer, kind)).transpose()?;
        let Some(admin) = admin.flatten() else {
            let kinds = Kind::all(*writer)?.into_iter().map(|(name, _)| name);
            return Ok(Some(format!(
                "there is no kind {name:?}; {}",
                likest("kinds", name, kinds)
            )));
        };
        let Some(which) = &self.series else { return Ok(None) };
        // During a redeploy, any of the definitions will do. The complaint is that of the newest.
        let complaints: Option<Vec<_>> =
            admin.definitions()?.iter().map(|definition| which.complaint(definition)).collect();
        Ok(complaints.and_then(|mut all| all.pop()).map(|cause| format!("kind {name:?} {cause}")))
    }

    /// Acts on each kind or series, and counts those that were there.
    fn for_each(
        &self,
        writer: Writer,
        on_kind: impl Fn(Admin) -> Result<bool>,
        on_series: impl Fn(&Admin, MemberId) -> Result<bool>,
    ) -> Result<usize> {
        let kinds = match &self.kind {
            Some(name) => Vec::from_iter(Kind::find(*writer, name)?),
            None => Kind::all(*writer)?.into_iter().map(|(_, kind)| kind).collect(),
        };
        let mut count = 0;
        for kind in kinds {
            let Some(admin) = Admin::new(writer, kind)? else { continue };
            let Some(which) = &self.series else {
                count += usize::from(on_kind(admin)?);
                continue;
            };
            for series in which.find(&admin)? {
                // An overflow series that nobody can see is not worth a mention.
                let shown = !series.is_reserved() || *which == Which::Overflow;
                count += usize::from(on_series(&admin, series)? && shown);
            }
        }
        Ok(count)
    }
}

/// The end of a complaint about `wrong`: the names that start most like it.
fn likest(plural: &str, wrong: &str, names: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 12;
    let shared = |name: &str| name.chars().zip(wrong.chars()).take_while(|(a, b)| a == b).count();
    let mut names = Vec::from_iter(names);
    names.sort_by_cached_key(|name| (Reverse(shared(name)), name.clone()));
    match names.len() {
        0 => format!("there are no {plural}"),
        1..=SHOWN => format!("the {plural} are {}", names.join(", ")),
        all => format!("the {plural} are {} and {} more", names[..SHOWN].join(", "), all - SHOWN),
    }
}

impl Which {
    /// Says why no series of `definition` could be meant, if so.
    fn complaint(&self, definition: &Definition) -> Option<String> {
        let names = &definition.labels;
        match self {
            Self::Exactly(values) if definition.free_labels => sorted_pairs(values)
                .is_none()
                .then(|| "has free labels; give a name and a value for each".into()),
            Self::Exactly(values) => (values.len() != names.len()).then(|| {
                format!("takes a value for each of the labels {names:?}, and got {values:?}")
            }),
            Self::Matching(wanted) if !definition.free_labels => {
                let (name, _) = wanted.iter().find(|(name, _)| !names.contains(name))?;
                let labels = likest("labels", name, names.iter().cloned());
                Some(format!("has no label {name:?}; {labels}"))
            }
            Self::Matching(_) | Self::Overflow => None,
        }
    }

    fn find(&self, admin: &Admin) -> Result<Vec<MemberId>> {
        match self {
            Self::Exactly(labels) => {
                let found =
                    admin.find(&mut |key| labels.iter().for_each(|label| key.push(label)))?;
                match sorted_pairs(labels).filter(|pairs| found.is_empty() && pairs.len() > 1) {
                    Some(wanted) if admin.definitions()?.iter().any(|kind| kind.free_labels) => {
                        admin.select(&mut |kind, labels| {
                            kind.free_labels && has_pairs(labels, &wanted)
                        })
                    }
                    _ => Ok(found),
                }
            }
            Self::Matching(wanted) => admin.select(&mut |definition, labels| {
                wanted.iter().all(|(name, value)| {
                    label_pairs(definition, labels).any(|label| label == (name, value))
                })
            }),
            Self::Overflow => admin.overflow().map(Vec::from_iter),
        }
    }
}

/// Upkeep. None of it waits for another process, and writers go on meanwhile.
impl Segment {
    /// Sets counters, histograms, minimums and maximums back to nothing, for live and exited
    /// processes at once. Series stay, and gauges keep their values. An update that overlaps a reset
    /// counts as before it.
    ///
    /// Returns how many kinds or series were reset. Each is one atomic step.
    pub fn reset(&self, selection: &Selection) -> Result<usize, Error> {
        self.reset_fields(selection, Reset::Counts)
    }

    /// [`reset`](Self::reset) for minimums and maximums alone.
    pub fn reset_extremes(&self, selection: &Selection) -> Result<usize, Error> {
        self.reset_fields(selection, Reset::Extremes)
    }

    fn reset_fields(&self, selection: &Selection, what: Reset) -> Result<usize, Error> {
        self.change(
            "reset",
            selection,
            |admin| admin.reset(what),
            |admin, series| admin.reset_series(series, what),
        )
    }

    fn change(
        &self,
        action: &str,
        selection: &Selection,
        on_kind: impl Fn(Admin) -> Result<bool>,
        on_series: impl Fn(&Admin, MemberId) -> Result<bool>,
    ) -> Result<usize, Error> {
        self.administer(action, |writer| match selection.complaint(writer)? {
            Some(cause) => Ok(Err(Error::invalid(format!("selection to {action}"), cause))),
            None => selection.for_each(writer, &on_kind, &on_series).map(Ok),
        })?
    }

    /// Removes series, or whole kinds, for every process. A later update, even through an old
    /// handle, starts them again from zero. Returns how many were removed.
    ///
    /// A series' place is free at once. A kind's memory is, once every thread that had recorded to
    /// it has recorded to it again, registered another, or gone with its process.
    pub fn remove(&self, selection: &Selection) -> Result<usize, Error> {
        let removed = self.change(
            "remove",
            selection,
            |admin| admin.remove(),
            |admin, series| admin.remove_series(series),
        )?;
        if removed > 0 && selection.series.is_none() {
            self.0.with_thread(|mut thread| thread.free_removed())?;
            self.fold()?;
        }
        Ok(removed)
    }

    /// Changes a kind's series limit, and says whether there is such a kind. Series beyond a
    /// lowered limit stay.
    pub fn set_series_limit(&self, kind: &str, limit: u32) -> Result<bool, Error> {
        validate::series_limit(limit)
            .map_err(|cause| Error::invalid(format!("limit for kind {kind:?}"), cause))?;
        let set = |admin: Admin| {
            admin.set_series_limit(limit);
            Ok(true)
        };
        self.administer("set a series limit", |writer| {
            Ok(Selection::kind(kind).for_each(writer, set, |_, _| Ok(false))? > 0)
        })
    }

    /// Makes one live process's shares count from now, without lowering any total. Its minimums and
    /// maximums are absent from its shares until it passes them.
    ///
    /// `attach_id` is from a snapshot, or from [`attach_id`](Self::attach_id).
    pub fn restart_view(&self, attach_id: u64) -> Result<(), Error> {
        let process = AttachId::from_word(attach_id)
            .ok_or_else(|| Error::invalid("attach id 0", "they start at 1"))?;
        let restart = |admin: Admin| admin.restart_view(process).map(|()| true);
        self.administer("restart a process's view", |writer| {
            Selection::everything().for_each(writer, restart, |_, _| Ok(false)).map(drop)
        })
    }

    /// Folds every process that has gone, and frees all that nothing uses. Writers do this
    /// themselves, in short steps, when they attach or need room. So no server has to call it, but a master
    /// that does after a worker has exited spares the other workers those steps.
    ///
    /// Returns how many processes were folded; `None` if another process is folding.
    pub fn fold(&self) -> Result<Option<usize>, Error> {
        let folded = self.administer("fold", |writer| upkeep::run(writer, Effort::Everything))?;
        Ok(folded.ran.then_some(folded.processes))
    }
}
