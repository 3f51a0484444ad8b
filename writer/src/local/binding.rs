//! From a handle to this thread's entry. Derived and dynamic handles both come through here.
//!
//! Switching a kind off changes a word that the hot path watches anyway. From then on the thread keeps the
//! kind's lines aside, where only the changes to gauges look for them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::memory::word::Word;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::model::validate::validate;
use shmstat_layout::ops::registration::{Overflow, RegisterError};
use shmstat_layout::sys;
use shmstat_reader::Definition;

use crate::error::Error;
use crate::local::handle_cache::{self, HandleId, LateId};
use crate::local::kind_cache::{EntryRef, Found, Known};
use crate::local::late::{Late, Unbound};
use crate::local::opened::Opened;
use crate::local::thread_ref::ThreadRef;
use crate::values::extras::Extras;
use crate::values::labels::{Label, OwnedValue};
use crate::values::outline::is_short;

/// How often a kind may be removed under an update before the update gives up.
const REMOVALS: usize = 16;

/// Where an update goes.
pub(crate) struct Target<'a> {
    pub entry: &'a [Word],
    pub shape: Shape,
    pub extras: Option<&'a Extras<'static>>,
    /// If so, only gauges may change.
    pub is_off: bool,
}

/// An update on the slow path.
pub(crate) trait Pending {
    fn has_gauges(&self) -> bool;
    /// Gives `each` every field that it adds to or that observes, with the amount or the value.
    fn amounts(&self, each: &mut dyn FnMut(usize, f64));
    /// Changes nothing, and says no, if the thread lacks a page that it needs.
    fn apply(&mut self, to: Target) -> bool;
}

/// Only makes the series, even if its kind is switched off.
struct Nothing;

impl Pending for Nothing {
    fn has_gauges(&self) -> bool {
        true
    }

    fn amounts(&self, _: &mut dyn FnMut(usize, f64)) {}

    fn apply(&mut self, _: Target) -> bool {
        true
    }
}

/// The labels of an exemplar, if the update has one.
pub(crate) type ExemplarLabels<'a> = Option<&'a [(&'a str, &'a str)]>;

/// The shape of a binding's entries: a plain [`Shape`], or a constant that costs the hot path no load.
pub(crate) trait KnownShape: Copy {
    fn get(self) -> Shape;
}

impl KnownShape for Shape {
    #[inline(always)]
    fn get(self) -> Shape {
        self
    }
}

pub(crate) trait HasShape {
    const SHAPE: Shape;
}

pub(crate) struct ConstShape<K>(PhantomData<fn() -> K>);

impl<K> ConstShape<K> {
    pub const NEW: Self = Self(PhantomData);
}

impl<K> Clone for ConstShape<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for ConstShape<K> {}

impl<K: HasShape> KnownShape for ConstShape<K> {
    #[inline(always)]
    fn get(self) -> Shape {
        K::SHAPE
    }
}

#[inline(always)]
fn target<'a>(found: EntryRef, shape: impl KnownShape, is_off: bool) -> Target<'a> {
    // SAFETY: every binding's shape has been compared with its definition, under which the entry was
    // found. The callers lend the result to one call, during which rule 2 holds.
    let entry = unsafe { std::slice::from_raw_parts(found.start, shape.get().words()) };
    Target { entry, shape: shape.get(), extras: found.extras, is_off }
}

/// A registered definition. It holds nothing of any one process, so it works after `fork`.
#[derive(Clone)]
pub(crate) struct KindBinding<S> {
    kind: LateKind,
    shape: S,
}

/// The part of a binding whose code is the same for every shape.
struct LateKind {
    /// That of the bound kind.
    id: LateId,
    bound: Late<BoundKind, fn() -> Result<BoundKind, Unbound>>,
}

#[derive(Clone)]
pub(crate) struct BoundKind {
    id: HandleId,
    definition: Arc<Definition>,
    opened: Arc<Opened>,
}

/// What to look up.
struct Request<'a, L> {
    labels: &'a [L],
    text: &'a str,
    /// The handle of the series, if it has one.
    held: Option<HandleId>,
    exemplar: ExemplarLabels<'a>,
}

impl<S: KnownShape> KindBinding<S> {
    pub fn register(
        opened: &Arc<Opened>,
        shape: S,
        definition: Arc<Definition>,
    ) -> Result<Self, Error> {
        let invalid = |cause: &str| Error::invalid(format!("kind {:?}", definition.name), cause);
        if shape.get() != Shape::of(&definition.fields) {
            return Err(invalid("its definition is not that of its struct; derive it"));
        }
        validate(&definition).map_err(|cause| invalid(&cause))?;
        let kind = BoundKind { id: HandleId::unique(), definition, opened: Arc::clone(opened) };
        kind.register().map(|()| Self { kind: LateKind::of(Late::Bound(kind)), shape })
    }

    /// One that gets its kind from `bind`, at its first use. That kind must have been registered with
    /// the same shape.
    const fn declared(shape: S, bind: fn() -> Result<BoundKind, Unbound>) -> Self {
        Self { kind: LateKind { id: LateId::unset(), bound: Late::declared(bind) }, shape }
    }

    /// Whether it has yet to be given a kind.
    #[inline(always)]
    pub fn is_unbound(&self) -> bool {
        self.kind.id.is_unset()
    }

    /// Whether this thread knows that the kind is switched off.
    #[inline(always)]
    pub fn is_off(&self) -> bool {
        self.kind.is_off()
    }

    /// Counts values that a field has refused.
    #[inline(always)]
    pub fn count_refused(&self, values: u32) {
        self.kind.count_refused(values);
    }

    /// The hot path: calls `apply` with where an update goes, and says whether this thread knew. With
    /// `SHORT` it does not know long labels, whose loops would cost every call site its registers.
    #[inline(always)]
    pub fn if_cached<const SHORT: bool>(
        &self,
        labels: &[impl Label],
        apply: impl FnOnce(Target) -> bool,
    ) -> bool {
        if_cached::<SHORT>(
            self.kind.id.get(),
            labels,
            self.shape.get(),
            #[inline(always)]
            |found| apply(target(found, self.shape, false)),
        )
    }

    /// The slow path: applies the update, or counts it as dropped. If the kind is switched off, it does
    /// neither unless the update has gauges.
    pub fn look_up(
        &self,
        labels: &[impl Label],
        text: &str,
        exemplar: ExemplarLabels,
        update: &mut dyn Pending,
    ) {
        self.kind.look_up(Request { labels, text, held: None, exemplar }, self.shape.get(), update);
    }

    pub fn series(&self, labels: &[impl Label], text: &str) -> SeriesBinding<S> {
        let labels: Box<[OwnedValue]> =
            labels.iter().map(|label| label.label_value().into()).collect();
        let id = HandleId::unique();
        if let Ok(kind) = self.kind.bind() {
            // So that readers show it from now on, at zero.
            let request = Request { labels: &labels, text, held: Some(id), exemplar: None };
            kind.find(request, self.shape.get(), &mut Nothing);
        }
        let series = Arc::new(BoundSeries { kind: self.kind.clone(), labels, text: text.into() });
        SeriesBinding { id, series, shape: self.shape }
    }
}

/// A kind that registers itself in the default segment.
pub(crate) trait Declared: HasShape + Sized {
    fn bind() -> Result<KindBinding<ConstShape<Self>>, Unbound>;
}

impl<K: Declared> KindBinding<ConstShape<K>> {
    pub const fn of_default_segment() -> Self {
        Self::declared(ConstShape::NEW, || K::bind()?.kind.bind().cloned())
    }
}

impl LateKind {
    fn of(bound: Late<BoundKind, fn() -> Result<BoundKind, Unbound>>) -> Self {
        Self { id: bound.get().map_or_else(LateId::unset, |kind| LateId::new(kind.id)), bound }
    }

    fn bind(&self) -> Result<&BoundKind, Unbound> {
        let kind = self.bound.get_or_bind(|bind| bind())?;
        if self.id.is_unset() {
            self.id.set(kind.id);
        }
        Ok(kind)
    }

    #[inline(always)]
    fn is_off(&self) -> bool {
        handle_cache::with(|handles| {
            handles.off.get(self.id.get()).is_some_and(|off| off.is_current())
        })
    }

    #[cold]
    #[inline(never)]
    fn count_refused(&self, values: u32) {
        if let Ok(kind) = self.bind() {
            (0..values).for_each(|_| kind.opened.count(Shortage::Values));
        }
    }

    #[inline(never)]
    fn look_up(&self, request: Request<impl Label>, shape: Shape, update: &mut dyn Pending) {
        let kind = match self.bind() {
            Ok(kind) => kind,
            Err(Unbound::NoSegment) => return,
            Err(Unbound::Failed(opened) | Unbound::Refused(opened)) => {
                return opened.count(Shortage::DroppedUpdates);
            }
        };
        let is_worth_trying =
            [request.held.is_some() && request.exemplar.is_none(), update.has_gauges()];
        for is_off in
            [false, true].into_iter().filter(|&is_off| is_worth_trying[usize::from(is_off)])
        {
            // Another handle may have taken the series' line. A hit shows that the thread has a cache.
            let retake = |found| {
                let set =
                    |id: HandleId| handle_cache::with(|it| it.series.set(id.aside(is_off), found));
                request.held.map(set);
                update.apply(target(found, shape, is_off))
            };
            if if_cached::<false>(kind.id.aside(is_off), request.labels, shape, retake) {
                return;
            }
        }
        match kind.find(request, shape, update) {
            Some(Some(Overflow::SeriesLimit)) => kind.opened.count(Shortage::Series),
            Some(Some(Overflow::UnfitLabels)) => kind.opened.count(Shortage::Labels),
            Some(None) => {}
            None => kind.opened.count(Shortage::DroppedUpdates),
        }
    }
}

impl Clone for LateKind {
    fn clone(&self) -> Self {
        Self::of(self.bound.clone())
    }
}

#[inline(always)]
fn if_cached<const SHORT: bool>(
    id: HandleId,
    labels: &[impl Label],
    shape: Shape,
    apply: impl FnOnce(EntryRef) -> bool,
) -> bool {
    handle_cache::with(
        #[inline(always)]
        |handles| {
            if let Some(cache) = handles.kinds.get(id)
                && (!SHORT || is_short(labels))
                // SAFETY: the reference is dropped before anything can borrow the cache again.
                && let Ok(cache) = unsafe { cache.try_borrow_unguarded() }
                && let Some(&Known { entry_ref, .. }) = cache.find(labels)
                && entry_ref.watch.is_current(shape)
            {
                return apply(entry_ref);
            }
            false
        },
    )
}

impl BoundKind {
    fn register(&self) -> Result<(), Error> {
        let registered = self.opened.with_thread(|mut thread| {
            let cache = thread.kind(&self.definition)?;
            if cache
                .try_borrow()
                .is_ok_and(|cache| cache.registration.kind().is_removed(*thread.writer()))
            {
                thread.close_removed();
                thread.kind(&self.definition)?;
            }
            Ok(())
        });
        match registered? {
            Err(RegisterError::Fault(fault @ Fault::OlderWriter)) => {
                let name = &self.definition.name;
                sys::warn(format_args!(
                    "kind {name:?} has an exponential histogram, and records nothing while {fault}"
                ));
                Ok(())
            }
            // A shortage is counted, not fatal: the first update that finds room registers the kind.
            Err(RegisterError::Fault(fault)) if fault.is_shortage() => Ok(()),
            result => {
                result.map_err(|error| Error::from_registration(&self.definition.name, error))
            }
        }
    }

    /// Also puts what it finds in the handle cache: the kind, and the series if it is `held`.
    /// Says why the update went to the overflow series, if it did; `None` if it was dropped.
    fn find(
        &self,
        Request { labels, text, held, exemplar }: Request<impl Label>,
        shape: Shape,
        update: &mut dyn Pending,
    ) -> Option<Option<Overflow>> {
        let even_if_off = update.has_gauges();
        let find = |mut thread: ThreadRef| {
            let (handles, attachment) = (thread.cache, thread.lasting_attachment());
            let gauges = &attachment.gauges;
            for _ in 0..REMOVALS {
                let known = handles.and_then(|handles| handles.kinds.get_even_aside(self.id));
                let shared = known.or_else(|| thread.kind(&self.definition).ok())?;
                let mut cache = shared.try_borrow_mut().ok()?;
                let was_off = cache.is_off;
                handles.inspect(|handles| handles.kinds.set(self.id.aside(was_off), shared));
                if let Some(off) = cache.while_off(attachment.writer()).filter(|_| !even_if_off) {
                    handles.inspect(|handles| handles.off.set(self.id, off));
                    return Some(None);
                }
                let mut find = |labels| {
                    thread.claim(|writer| {
                        cache.look_up(writer, gauges, labels, text, &|each| update.amounts(each))
                    })
                };
                let found = match find(Some(labels)) {
                    // With no room for the series, the overflow series keeps the kind's total exact.
                    Err(fault) if fault.is_shortage() && !self.definition.is_fixed() => find(None),
                    found => found,
                };
                let is_off = cache.is_off;
                drop(cache);
                // Other handles' lines lead to the same cache.
                handles.filter(|_| is_off != was_off).inspect(|handles| handles.clear());
                let (found, series, overflow) = match found.ok()? {
                    Found::Series(found, series) => {
                        let line = handles.zip(held.map(|id| id.aside(is_off)));
                        line.inspect(|&(handles, id)| handles.series.set(id, found));
                        (found, Some(series), None)
                    }
                    Found::Overflow(found, cause) => (found, None, cause),
                    Found::KindRemoved => {
                        thread.close_removed();
                        continue;
                    }
                };
                update.apply(target(found, shape, is_off)).then_some(())?;
                if let Some((labels, series)) = exemplar.zip(series).filter(|_| !is_off)
                    && let Ok(mut cache) = shared.try_borrow_mut()
                    && thread.claim(|writer| {
                        cache.add_exemplars(writer, series, labels, &|each| update.amounts(each))
                    }) == Ok(false)
                {
                    self.opened.count(Shortage::Values);
                }
                return Some(overflow);
            }
            None
        };
        self.opened.try_with_thread(find)?
    }
}

/// One series of a registered definition.
#[derive(Clone)]
pub(crate) struct SeriesBinding<S> {
    id: HandleId,
    series: Arc<BoundSeries>,
    shape: S,
}

struct BoundSeries {
    kind: LateKind,
    labels: Box<[OwnedValue]>,
    text: Box<str>,
}

impl<S: KnownShape> SeriesBinding<S> {
    /// The same series, if `shape` is its shape.
    pub fn with_shape<T: KnownShape>(&self, shape: T) -> Option<SeriesBinding<T>> {
        let series = Arc::clone(&self.series);
        (shape.get() == self.shape.get()).then_some(SeriesBinding { id: self.id, series, shape })
    }

    /// See [`KindBinding::is_unbound`].
    #[inline(always)]
    pub fn is_unbound(&self) -> bool {
        self.series.kind.id.is_unset()
    }

    /// See [`KindBinding::is_off`].
    #[inline(always)]
    pub fn is_off(&self) -> bool {
        self.series.kind.is_off()
    }

    /// See [`KindBinding::count_refused`].
    #[inline(always)]
    pub fn count_refused(&self, values: u32) {
        self.series.kind.count_refused(values);
    }

    /// See [`KindBinding::if_cached`].
    #[inline(always)]
    pub fn if_cached(&self, apply: impl FnOnce(Target) -> bool) -> bool {
        self.if_in_line(false, apply)
    }

    #[inline(always)]
    fn if_in_line(&self, is_off: bool, apply: impl FnOnce(Target) -> bool) -> bool {
        handle_cache::with(
            #[inline(always)]
            |handles| match handles.series.peek(self.id.aside(is_off)) {
                Some(found) if found.get().watch.is_current(self.shape.get()) => {
                    apply(target(found.get(), self.shape, is_off))
                }
                _ => false,
            },
        )
    }

    /// See [`KindBinding::look_up`].
    pub fn look_up(&self, exemplar: ExemplarLabels, update: &mut dyn Pending) {
        if update.has_gauges() && self.if_in_line(true, |to| update.apply(to)) {
            return;
        }
        let BoundSeries { kind, labels, text } = &*self.series;
        kind.look_up(
            Request { labels, text, held: Some(self.id), exemplar },
            self.shape.get(),
            update,
        );
    }
}

impl fmt::Debug for LateKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.bound.get().map_or("(unregistered)", |kind| &kind.definition.name).fmt(formatter)
    }
}

impl<S> fmt::Debug for KindBinding<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.kind.fmt(formatter)
    }
}

impl<S> fmt::Debug for SeriesBinding<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (&self.series.kind, &self.series.labels).fmt(formatter)
    }
}
