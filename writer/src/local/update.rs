//! An update that waits for its entry, and the entry as the update sees it.

use std::marker::PhantomData;

use shmstat_layout::memory::word::Word;
use shmstat_layout::model::shape::Shape;

use crate::local::kind_cache::EntryRef;
use crate::values::extras::Extras;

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
pub(super) struct Nothing;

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
pub(super) fn target<'a>(found: EntryRef, shape: impl KnownShape, is_off: bool) -> Target<'a> {
    // SAFETY: every binding's shape has been compared with its definition, under which the entry was
    // found. The callers lend the result to one call, during which rule 2 holds.
    let entry = unsafe { std::slice::from_raw_parts(found.start, shape.get().words()) };
    Target { entry, shape: shape.get(), extras: found.extras, is_off }
}
