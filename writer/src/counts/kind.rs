//! Kinds that are declared as structs, and their handles.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use shmstat_layout::counts::entry::Values;
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::model::shape::Shape;
use shmstat_reader::{Definition, KindSnapshot, SeriesSnapshot, Snapshot, Value, combine};

use crate::counts::clash;
use crate::error::Error;
use crate::local::binding::{Declared, KindBinding, SeriesBinding};
use crate::local::late::Unbound;
use crate::local::update::{ConstShape, HasShape, Pending, Target};
use crate::segment::default;
use crate::segment::handle::Segment;
use crate::values::fields::Preparation;
use crate::values::labels::Labels;
use crate::values::outline::is_short;

/// A kind that is declared as a struct. Derive it; the derive lists its attributes.
pub trait Kind: Sized + 'static {
    /// What names one of its series; `()` in a fixed kind.
    type Labels<'a>: Labels;
    /// A struct with a plain value for each field. The derive calls it the kind's name plus `Totals`.
    type Totals;

    /// Its description, as the segment will hold it.
    fn definition() -> Definition;

    /// The totals of one series in `snapshot`. In a kind with a role label they are over all roles,
    /// which combine as processes do; a `latest` gauge then has no value if several roles have one.
    ///
    /// `None` if there is no such series, or if the snapshot's definition lacks one of these fields.
    fn totals(snapshot: &Snapshot, labels: Self::Labels<'_>) -> Option<Self::Totals> {
        let (kind, positions) = find(snapshot, &Self::definition())?;
        let labels = Vec::from_iter(
            labels.values().as_ref().iter().map(|value| value.with_text(str::to_owned)),
        );
        let is_wanted =
            |series: &&SeriesSnapshot| !series.overflow && series.labels.starts_with(&labels);
        let found = Some(Vec::from_iter(kind.series.iter().filter(is_wanted)))
            .filter(|found| !found.is_empty())?;
        let total = |at: usize| {
            let values = found.iter().filter_map(|series| series.total.get(at));
            combine::all(combine::combination(&kind.definition.fields[at]), values)
        };
        Self::read(&mut Vec::from_iter(positions.into_iter().map(total)).iter())
    }

    /// Each series of this kind in `snapshot`, with its totals.
    fn all_totals(snapshot: &Snapshot) -> impl Iterator<Item = (&SeriesSnapshot, Self::Totals)> {
        find(snapshot, &Self::definition()).into_iter().flat_map(|(kind, positions)| {
            kind.series.iter().filter_map(move |series| {
                let mut values = positions.iter().filter_map(|&at| series.total.get(at));
                Some((series, Self::read(&mut values)?))
            })
        })
    }

    /// The path of the module that declares it.
    #[doc(hidden)]
    const ORIGIN: &'static str = "";
    #[doc(hidden)]
    const SHAPE: Shape;
    #[doc(hidden)]
    fn empty() -> Self;
    #[doc(hidden)]
    fn changes_gauges(&self) -> bool;
    #[doc(hidden)]
    fn keep_only_gauges(&mut self);
    #[doc(hidden)]
    fn amounts(&self, each: &mut dyn FnMut(usize, f64));
    #[doc(hidden)]
    fn apply(&mut self, preparation: &mut Preparation) -> bool;
    #[doc(hidden)]
    fn read(values: &mut dyn Iterator<Item = &Value>) -> Option<Self::Totals>;
}

impl<K: Kind> HasShape for K {
    const SHAPE: Shape = K::SHAPE;
}

impl<K: Kind> Declared for K {
    fn bind() -> Result<KindBinding<ConstShape<K>>, Unbound> {
        default::bind(Segment::register::<K>).map(|handle| handle.0)
    }
}

impl Segment {
    /// Registers a kind, or joins the processes that have. Any process may, at any time.
    ///
    /// If the segment holds another definition under this name, as in a redeploy, both go on
    /// recording, and the fields that they agree on share their totals. If this process has
    /// the name from another crate, that is listed in [`Snapshot::clashes`].
    pub fn register<K: Kind>(&self) -> Result<Handle<K>, Error> {
        let definition = Arc::new(K::definition());
        let handle = self.register_as(Arc::clone(&definition))?;
        clash::check(&self.0, &definition.name, K::ORIGIN);
        Ok(handle)
    }

    /// The same under other names. `definition` must have the fields of `K`.
    pub(crate) fn register_as<K: Kind>(
        &self,
        definition: Arc<Definition>,
    ) -> Result<Handle<K>, Error> {
        KindBinding::register(&self.0, ConstShape::NEW, definition, combinations::<K>()).map(Handle)
    }
}

/// Lets the derive give a labels type the lifetime `'a` without knowing whether it takes one.
#[doc(hidden)]
pub trait Returns<'a> {
    type Output;
}

impl<'a, F: FnOnce(&'a ()) -> R, R> Returns<'a> for F {
    type Output = R;
}

/// The kind in `snapshot`, and where it has each field of `ours`.
fn find<'s>(snapshot: &'s Snapshot, ours: &Definition) -> Option<(&'s KindSnapshot, Vec<usize>)> {
    let kind = snapshot.kind(&ours.name).filter(|kind| kind.definition.labels == ours.labels)?;
    let position = |field| kind.definition.fields.iter().position(|their| their.is_same_as(field));
    Some((kind, ours.fields.iter().map(position).collect::<Option<_>>()?))
}

/// A registered kind. It works in any thread, task or forked child.
///
/// ```
/// # let segment = shmstat::Segment::unnamed()?;
/// use shmstat::{Counter, Kind};
///
/// /// A kind with no labels, and so one series.
/// #[derive(Kind)]
/// struct Cache { hits: Counter, misses: Counter }
///
/// let cache = segment.register::<Cache>()?;
/// cache.update((), |m| m.hits.inc());
/// let totals = Cache::totals(&segment.reader().snapshot()?, ());
/// assert_eq!(totals, Some(CacheTotals { hits: 1, misses: 0 }));
/// # Ok::<(), shmstat::Error>(())
/// ```
pub struct Handle<K>(KindBinding<ConstShape<K>>);

impl<K: Kind> Handle<K> {
    /// A handle to `K` in the [default segment](Segment::set_default), to be kept in a `static`. It
    /// registers the kind at its first use. While there is no such segment, it does nothing.
    ///
    /// If the kind is refused, it says why on stderr, and its updates are counted as dropped.
    ///
    /// ```
    /// use shmstat::{Counter, Handle, Kind};
    ///
    /// #[derive(Kind)]
    /// struct Resolver { lookups: Counter }
    ///
    /// static RESOLVER: Handle<Resolver> = Handle::new();
    ///
    /// RESOLVER.update((), |m| m.lookups.inc());
    /// ```
    #[expect(clippy::new_without_default, reason = "a default one would register at each use")]
    pub const fn new() -> Self {
        Self(KindBinding::of_default_segment())
    }

    /// Changes fields of one series. Readers see the changes to its counters, histograms, minimums
    /// and maximums together or not at all.
    ///
    /// A change to a gauge may be seen before the rest. All of a process's threads share the gauge's
    /// value, so another thread's update can publish it first.
    ///
    /// A thread's first update of a series may allocate and make system calls. Later ones do
    /// neither, and take no lock.
    #[inline(always)]
    pub fn update(&self, labels: K::Labels<'_>, change: impl FnOnce(&mut K)) {
        self.update_with_text(labels, "", change);
    }

    /// [`update`](Self::update), and if that creates the series, stores `text` with it: a query's
    /// text under its id, say. The first 16 KiB are kept.
    #[inline(always)]
    pub fn update_with_text(&self, labels: K::Labels<'_>, text: &str, change: impl FnOnce(&mut K)) {
        let mut changes = collect(change);
        let is_applied = match combination::<K>(&labels) {
            Some(combination) => self.0.if_held(
                combination,
                #[inline(always)]
                |to| apply(&mut *changes, to, |refused| self.0.count_refused(refused)),
            ),
            None => self.0.if_cached::<true>(
                labels.values().as_ref(),
                #[inline(always)]
                |to| apply(&mut *changes, to, |refused| self.0.count_refused(refused)),
            ),
        };
        if !is_applied {
            cold_path();
            if !is_unwanted(&*changes, self.0.is_off(), || self.0.is_unbound()) {
                return self.update_out_of_line(labels, text, ManuallyDrop::into_inner(changes));
            }
        }
        ManuallyDrop::into_inner(changes);
    }

    #[inline(never)]
    fn update_out_of_line(&self, labels: K::Labels<'_>, text: &str, mut changes: K) {
        let combination = combination::<K>(&labels);
        let (labels, mut update) =
            (labels.values(), Collected(&mut changes, |refused| self.0.count_refused(refused)));
        if combination.is_some()
            || is_short(labels.as_ref())
            || !self.0.if_cached::<false>(labels.as_ref(), |to| update.apply(to))
        {
            self.0.look_up(labels.as_ref(), combination, text, None, &mut update);
        }
    }

    /// [`update`](Self::update), and keeps what it adds to each counter, or gives each histogram, as an
    /// [exemplar](crate::reader::Exemplar) with the labels `exemplar`, such as `[("trace_id", id)]`.
    ///
    /// Their names and values may have 128 characters together. If they have more, or a name is empty or
    /// is there twice, the update stands and the exemplar is counted as a refused value. With no labels,
    /// there is no exemplar. The first for each bucket may allocate, as a series' first update may.
    pub fn update_with_exemplar(
        &self,
        labels: K::Labels<'_>,
        exemplar: &[(&str, &str)],
        change: impl FnOnce(&mut K),
    ) {
        if exemplar.is_empty() {
            return self.update(labels, change);
        }
        let mut changes = ManuallyDrop::into_inner(collect(change));
        let mut update = Collected(&mut changes, |refused| self.0.count_refused(refused));
        self.0.look_up(labels.values().as_ref(), None, "", Some(exemplar), &mut update);
    }

    /// A handle to one series, which saves each update the look-up of its labels. It creates the series.
    pub fn series(&self, labels: K::Labels<'_>) -> Series<K> {
        self.series_with_text(labels, "")
    }

    /// [`series`](Self::series), with the text of [`update_with_text`](Self::update_with_text).
    pub fn series_with_text(&self, labels: K::Labels<'_>, text: &str) -> Series<K> {
        Series(self.0.series(labels.values().as_ref(), text))
    }
}

/// One series of a registered kind: the fastest way to record. It works in any thread, task or
/// forked child. If the series is removed, the next update starts it again from zero.
///
/// ```
/// # let segment = shmstat::Segment::unnamed()?;
/// use shmstat::{Counter, Kind, Labels};
///
/// #[derive(Labels)]
/// struct Queue<'a> { queue: &'a str }
///
/// #[derive(Kind)]
/// #[kind(labels = Queue)]
/// struct Jobs { done: Counter }
///
/// let mail = segment.register::<Jobs>()?.series(Queue { queue: "mail" });
/// mail.update(|m| m.done.inc());
/// # Ok::<(), shmstat::Error>(())
/// ```
pub struct Series<K>(SeriesBinding<ConstShape<K>>);

impl<K: Kind> Series<K> {
    /// See [`Handle::update`].
    #[inline(always)]
    pub fn update(&self, change: impl FnOnce(&mut K)) {
        let mut changes = collect(change);
        if !self.0.if_cached(
            #[inline(always)]
            |to| apply(&mut *changes, to, |refused| self.0.count_refused(refused)),
        ) {
            cold_path();
            if !is_unwanted(&*changes, self.0.is_off(), || self.0.is_unbound()) {
                return self.update_slowly(ManuallyDrop::into_inner(changes));
            }
        }
        ManuallyDrop::into_inner(changes);
    }

    #[cold]
    #[inline(never)]
    fn update_slowly(&self, mut changes: K) {
        self.0.look_up(None, &mut Collected(&mut changes, |refused| self.0.count_refused(refused)));
    }

    /// See [`Handle::update_with_exemplar`].
    pub fn update_with_exemplar(&self, exemplar: &[(&str, &str)], change: impl FnOnce(&mut K)) {
        if exemplar.is_empty() {
            return self.update(change);
        }
        let mut changes = ManuallyDrop::into_inner(collect(change));
        self.0.look_up(
            Some(exemplar),
            &mut Collected(&mut changes, |refused| self.0.count_refused(refused)),
        );
    }
}

/// How many series the labels can name, if those are few enough to have a line of the cache each; else 0.
#[inline(always)]
fn combinations<K: Kind>() -> u8 {
    K::Labels::__combinations().try_into().unwrap_or(0)
}

#[inline(always)]
fn combination<K: Kind>(labels: &K::Labels<'_>) -> Option<u8> {
    (combinations::<K>() > 0).then(
        #[inline(always)]
        || labels.__combination() as u8,
    )
}

/// An update, and how to count the values that it refuses.
///
/// It borrows, so that the slow path changes its argument in place. If that only read it, the compiler
/// would pass it the hot path's own changes, and keep those in memory for it.
struct Collected<'a, K, F>(&'a mut K, F);

impl<K: Kind, F: Fn(u32)> Pending for Collected<'_, K, F> {
    fn has_gauges(&self) -> bool {
        self.0.changes_gauges()
    }

    fn amounts(&self, each: &mut dyn FnMut(usize, f64)) {
        self.0.amounts(each);
    }

    fn apply(&mut self, to: Target) -> bool {
        apply(self.0, to, &self.1)
    }
}

/// Nothing after `change` panics, but the compiler cannot know. To be able to drop the changes in a
/// panic, it would keep them all in memory, which doubles the cost of an update.
#[inline(always)]
fn collect<K: Kind>(change: impl FnOnce(&mut K)) -> ManuallyDrop<K> {
    let mut changes = K::empty();
    change(&mut changes);
    ManuallyDrop::new(changes)
}

/// Whether an update can be dropped with no call: its kind is switched off, or there is no segment.
#[inline(always)]
fn is_unwanted(changes: &impl Kind, is_off: bool, is_unbound: impl FnOnce() -> bool) -> bool {
    shmstat_layout::sys::IS_INERT
        || is_off && !changes.changes_gauges()
        || is_unbound() && default::is_absent()
}

#[inline(always)]
fn apply<K: Kind>(changes: &mut K, to: Target, refuse: impl Fn(u32)) -> bool {
    let Target { entry, extras, is_off, .. } = to;
    if is_off {
        changes.keep_only_gauges();
    }
    let mut preparation =
        Preparation { entry, extras, refused: 0, current: Values::of(entry, K::SHAPE) };
    let is_applied = changes.apply(&mut preparation);
    if preparation.refused > 0 {
        refuse(preparation.refused);
    }
    is_applied
}

macro_rules! handle_traits {
    ($($name:ident),*) => {$(
        impl<K> Clone for $name<K> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<K> fmt::Debug for $name<K> {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.debug_tuple(stringify!($name)).field(&self.0).finish()
            }
        }
    )*};
}

handle_traits!(Handle, Series);
