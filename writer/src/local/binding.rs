//! From a handle to this thread's entry. Derived and dynamic handles both come through here.

use std::fmt;
use std::sync::Arc;

use shmstat_layout::model::shape::Shape;
use shmstat_layout::model::validate::validate;
use shmstat_reader::Definition;

use crate::error::Error;
use crate::local::handle_cache::{self, HandleId};
use crate::local::late::Unbound;
use crate::local::late_kind::{LateKind, Request, if_cached};
use crate::local::opened::Opened;
use crate::local::update::{
    ConstShape, ExemplarLabels, HasShape, KnownShape, Nothing, Pending, Target, target,
};
use crate::values::labels::{Label, OwnedValue};

/// A registered definition. It holds nothing of any one process, so it works after `fork`.
#[derive(Clone)]
pub(crate) struct KindBinding<S> {
    kind: LateKind,
    shape: S,
}

impl<S: KnownShape> KindBinding<S> {
    pub fn register(
        opened: &Arc<Opened>,
        shape: S,
        definition: Arc<Definition>,
        combinations: u8,
    ) -> Result<Self, Error> {
        let invalid = |cause: &str| Error::invalid(format!("kind {:?}", definition.name), cause);
        if shape.get() != Shape::of(&definition.fields) {
            return Err(invalid("its definition is not that of its struct; derive it"));
        }
        validate(&definition).map_err(|cause| invalid(&cause))?;
        Ok(Self {
            kind: LateKind::register(opened, definition, HandleId::for_kind(combinations))?,
            shape,
        })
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

    /// The same for a combination of labels that have fixed sets of values. It is as good as a held series.
    #[inline(always)]
    pub fn if_held(&self, combination: u8, apply: impl FnOnce(Target) -> bool) -> bool {
        if_in_line(self.kind.id.get().combination(combination), false, self.shape, apply)
    }

    /// The slow path: applies the update, or counts it as dropped. If the kind is switched off, it does
    /// neither unless the update has gauges.
    pub fn look_up(
        &self,
        labels: &[impl Label],
        combination: Option<u8>,
        text: &str,
        exemplar: ExemplarLabels,
        update: &mut dyn Pending,
    ) {
        let held = combination.and_then(|it| Some(self.kind.bind().ok()?.id.combination(it)));
        self.kind.look_up(Request { labels, text, held, exemplar }, self.shape.get(), update);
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
        Self {
            kind: LateKind::declared(|| K::bind()?.kind.bind().cloned()),
            shape: ConstShape::NEW,
        }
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
    /// Its line for updates of a constant `shape`. Unless that `suits` it, no update is ever cached there.
    pub fn line<T: KnownShape>(&self, shape: T, suits: bool) -> SeriesLine<T> {
        let suits = suits && shape.get() == self.shape.get();
        SeriesLine { id: if suits { self.id } else { HandleId::NONE }, shape }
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
        if_in_line(self.id, false, self.shape, apply)
    }

    /// See [`KindBinding::look_up`].
    pub fn look_up(&self, exemplar: ExemplarLabels, update: &mut dyn Pending) {
        if update.has_gauges() && if_in_line(self.id, true, self.shape, |to| update.apply(to)) {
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

/// The hot path of a [`SeriesBinding`] alone.
#[derive(Clone, Copy)]
pub(crate) struct SeriesLine<S> {
    id: HandleId,
    shape: S,
}

impl<S: KnownShape> SeriesLine<S> {
    /// See [`KindBinding::if_cached`].
    #[inline(always)]
    pub fn if_cached(&self, apply: impl FnOnce(Target) -> bool) -> bool {
        if_in_line(self.id, false, self.shape, apply)
    }
}

#[inline(always)]
fn if_in_line(
    id: HandleId,
    is_off: bool,
    shape: impl KnownShape,
    apply: impl FnOnce(Target) -> bool,
) -> bool {
    handle_cache::with(
        #[inline(always)]
        |handles| match handles.series.peek(id.aside(is_off)) {
            Some(found) if found.get().watch.is_current(shape.get()) => {
                apply(target(found.get(), shape, is_off))
            }
            _ => false,
        },
    )
}

impl<S> fmt::Debug for KindBinding<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.kind.fmt(formatter)
    }
}

impl<S> fmt::Debug for SeriesLine<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(formatter)
    }
}

impl<S> fmt::Debug for SeriesBinding<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (&self.series.kind, &self.series.labels).fmt(formatter)
    }
}
