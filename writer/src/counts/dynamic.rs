//! Kinds that are defined at run time, and their handles.

use std::sync::Arc;

use shmstat_layout::counts::entry;
use shmstat_layout::memory::access::Writer;
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::state::upgrade;
use shmstat_reader::{Buckets, Definition, ExponentialBuckets, FieldType, Number};
use smallvec::SmallVec;

use crate::error::Error;
use crate::local::binding::{KindBinding, SeriesBinding, SeriesLine};
use crate::local::update::{ConstShape, HasShape, Pending, Target};
use crate::segment::handle::Segment;
use crate::values::changes::{Amount, Change, Layout, is_addable, is_located, write};
use crate::values::extras::change_gauge;
use crate::values::gauge::GaugeChange;

impl Segment {
    /// Whether an exponential histogram can record now. It cannot while a process of format 1 is
    /// attached, and once it can, those are refused. Asking may look at every process.
    #[doc(hidden)]
    pub fn allow_exponential(&self) -> bool {
        let require = |writer: Writer| upgrade::require(writer, upgrade::LISTS);
        self.0.try_with_thread(|mut thread| thread.with_room(require)) == Some(Ok(true))
    }

    /// [`register`](Self::register) for a kind that is defined at run time.
    pub fn register_definition(&self, definition: Definition) -> Result<DynamicHandle, Error> {
        let (shape, definition) = (Shape::of(&definition.fields), Arc::new(definition));
        let binding = KindBinding::register(&self.0, shape, Arc::clone(&definition), 0)?;
        Ok(DynamicHandle { layout: Arc::new(Layout::of(&definition)), binding, definition })
    }
}

#[inline(always)]
fn is_gauge((_, change): &(usize, Change)) -> bool {
    matches!(change, Change::Gauge { .. })
}

struct Collected<'a> {
    changes: &'a mut [(usize, Change)],
    layout: &'a Layout,
}

impl Pending for Collected<'_> {
    fn has_gauges(&self) -> bool {
        self.changes.iter().any(is_gauge)
    }

    fn amounts(&self, each: &mut dyn FnMut(usize, f64)) {
        self.changes.iter().for_each(|&change| self.layout.amount(change, each));
    }

    fn apply(&mut self, to: Target) -> bool {
        if !to.is_off {
            return apply(self.changes, to);
        }
        let gauges = self.changes.iter().copied().filter(is_gauge);
        apply(&mut SmallVec::<[_; 16]>::from_iter(gauges), to)
    }
}

#[inline(always)]
fn apply(changes: &mut [(usize, Change)], to: Target) -> bool {
    for &(_, change) in &*changes {
        if !is_located(to.extras, change) {
            return false;
        }
    }
    for (_, pending) in changes.iter_mut() {
        if let Change::Gauge { field, change, number } = *pending
            && let Some((ticket, bits)) = change_gauge(to.extras, field as usize, change, number)
        {
            *pending = Change::Publish { ticket, bits };
        }
    }
    entry::update(
        to.entry,
        to.shape,
        #[inline(always)]
        |values| {
            for &(at, change) in &*changes {
                write(values, to.extras, at, change);
            }
        },
    );
    true
}

/// Collects the changes of one update. A field is given by its position in the definition.
///
/// A change that does not suit its field, or whose number is out of range, is refused and counted as
/// a shortage; the rest of the update stands. More than sixteen changes allocate.
#[derive(Debug)]
pub struct Update<'a> {
    layout: &'a Layout,
    refused: u32,
    changes: SmallVec<[(usize, Change); 16]>,
}

impl<'a> Update<'a> {
    #[inline(always)]
    fn new(layout: &'a Layout) -> Self {
        Self { layout, refused: 0, changes: SmallVec::new() }
    }

    #[inline(always)]
    fn push(&mut self, change: Option<(usize, Change)>) {
        match change {
            Some(change) => self.changes.push(change),
            None => self.refused = self.refused.saturating_add(1),
        }
    }

    /// Adds to a counter or a gauge.
    #[inline]
    pub fn add(&mut self, field: usize, amount: impl Into<Amount>) {
        self.push(self.layout.add(field, amount.into()));
    }

    /// Sets this process's value of a gauge.
    #[inline]
    pub fn set(&mut self, field: usize, value: impl Into<Amount>) {
        self.push(self.layout.set(field, value.into()));
    }

    /// Gives a histogram, minimum or maximum an observation.
    #[inline]
    pub fn observe(&mut self, field: usize, value: impl Into<Amount>) {
        self.push(self.layout.observe(field, value.into()));
    }

    /// Gives a histogram many observations at once, already counted by its own bounds.
    pub fn observe_buckets(&mut self, field: usize, buckets: &Buckets) {
        let sum = self.layout.change(field, |field_type, _| match field_type {
            FieldType::Histogram { bounds } if bounds.len() + 1 == buckets.counts.len() => {
                is_addable(buckets.sum).then_some(Change::AddFloat(buckets.sum))
            }
            _ => None,
        });
        let Some((start, sum)) = sum else { return self.push(None) };
        let counts = buckets.counts.iter().map(|&count| Change::Add(count));
        self.changes.extend((start..).zip(counts.chain([sum])));
    }

    /// Gives an exponential histogram many observations at once, in its own schema or a finer one.
    pub fn observe_exponential(&mut self, field: usize, buckets: &ExponentialBuckets) {
        let mut counts = Vec::new();
        let sum = self.layout.change(field, |field_type, _| match *field_type {
            FieldType::Exponential { schema } if schema <= buckets.schema => {
                counts = buckets.clone().coarsened(schema).buckets()?;
                is_addable(buckets.sum).then_some(Change::AddFloat(buckets.sum))
            }
            _ => None,
        });
        let Some((start, sum)) = sum else { return self.push(None) };
        let tally = |(bucket, count)| (start, Change::Tally { field: field as u16, bucket, count });
        self.changes.extend(counts.into_iter().map(tally).chain([(start + 1, sum)]));
    }

    /// Settles the changes of a lone counter into one store, which is what makes them one update.
    #[inline(always)]
    fn finish(&mut self, refuse: impl Fn(u32)) -> &mut [(usize, Change)] {
        if self.refused > 0 {
            refuse(self.refused);
        }
        while self.layout.shape.is_single() && self.changes.len() > 1 {
            match (self.changes.pop(), &mut self.changes[0].1) {
                (Some((_, Change::Add(amount))), Change::Add(sum)) => {
                    *sum = sum.saturating_add(amount)
                }
                (Some((_, Change::AddFloat(amount))), Change::AddFloat(sum)) => *sum += amount,
                _ => {}
            }
        }
        &mut self.changes
    }
}

/// A kind that was registered from a [`Definition`]. It works in any thread, task or forked child.
///
/// ```
/// use shmstat::{Definition, Field, Segment};
///
/// let segment = Segment::unnamed()?;
/// let jobs = Definition::new("jobs").label("queue").field(Field::counter("done"));
/// let jobs = segment.register_definition(jobs)?;
/// jobs.update(&["mail"], |update| update.add(0, 3));
///
/// let mail = segment.reader().series("jobs", &["mail"])?.expect("it was just recorded");
/// assert_eq!(mail.total("done").and_then(|done| done.as_u64()), Some(3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct DynamicHandle {
    binding: KindBinding<Shape>,
    definition: Arc<Definition>,
    layout: Arc<Layout>,
}

impl DynamicHandle {
    /// What was registered.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// See [`Handle::update`](crate::Handle::update). `labels` has a value for each label but the
    /// role; with any other number of them, the update goes to the overflow series.
    #[inline]
    pub fn update(&self, labels: &[&str], change: impl FnOnce(&mut Update)) {
        self.update_with_text(labels, "", change);
    }

    /// See [`Handle::update_with_text`](crate::Handle::update_with_text).
    #[inline]
    pub fn update_with_text(&self, labels: &[&str], text: &str, change: impl FnOnce(&mut Update)) {
        let mut update = Update::new(&self.layout);
        change(&mut update);
        let changes = update.finish(|refused| self.binding.count_refused(refused));
        if !self.binding.if_cached::<false>(labels, |to| apply(changes, to)) {
            let update = &mut Collected { changes, layout: &self.layout };
            if update.has_gauges() || !self.binding.is_off() {
                self.binding.look_up(labels, None, text, None, update);
            }
        }
    }

    /// See [`Handle::update_with_exemplar`](crate::Handle::update_with_exemplar).
    pub fn update_with_exemplar(
        &self,
        labels: &[&str],
        exemplar: &[(&str, &str)],
        change: impl FnOnce(&mut Update),
    ) {
        let mut update = Update::new(&self.layout);
        change(&mut update);
        let changes = update.finish(|refused| self.binding.count_refused(refused));
        let exemplar = Some(exemplar).filter(|labels| !labels.is_empty());
        self.binding.look_up(
            labels,
            None,
            "",
            exemplar,
            &mut Collected { changes, layout: &self.layout },
        );
    }

    /// See [`Handle::series`](crate::Handle::series).
    pub fn series(&self, labels: &[&str]) -> DynamicSeries {
        self.series_with_text(labels, "")
    }

    /// See [`Handle::series_with_text`](crate::Handle::series_with_text).
    pub fn series_with_text(&self, labels: &[&str], text: &str) -> DynamicSeries {
        let binding = self.binding.series(labels, text);
        let number = self.definition.fields.first().map(|field| field.number);
        let [lone_integer, lone_float] = [Number::Integer, Number::Float]
            .map(|wanted| binding.line(ConstShape::NEW, number == Some(wanted)));
        DynamicSeries { binding, layout: Arc::clone(&self.layout), lone_integer, lone_float }
    }
}

struct LoneCounter;

impl HasShape for LoneCounter {
    const SHAPE: Shape = Shape::SINGLE;
}

/// One series of a [`DynamicHandle`]'s kind. See [`Series`](crate::Series).
#[derive(Clone, Debug)]
pub struct DynamicSeries {
    binding: SeriesBinding<Shape>,
    layout: Arc<Layout>,
    /// A kind of one counter is the commonest, and these spare `add` its layout.
    lone_integer: SeriesLine<ConstShape<LoneCounter>>,
    lone_float: SeriesLine<ConstShape<LoneCounter>>,
}

impl DynamicSeries {
    /// See [`Handle::update`](crate::Handle::update).
    #[inline]
    pub fn update(&self, change: impl FnOnce(&mut Update)) {
        let mut update = Update::new(&self.layout);
        change(&mut update);
        self.apply(update.finish(|refused| self.binding.count_refused(refused)));
    }

    /// See [`Handle::update_with_exemplar`](crate::Handle::update_with_exemplar).
    pub fn update_with_exemplar(
        &self,
        exemplar: &[(&str, &str)],
        change: impl FnOnce(&mut Update),
    ) {
        let mut update = Update::new(&self.layout);
        change(&mut update);
        let changes = update.finish(|refused| self.binding.count_refused(refused));
        let exemplar = Some(exemplar).filter(|labels| !labels.is_empty());
        self.binding.look_up(exemplar, &mut Collected { changes, layout: &self.layout });
    }

    /// An update of one [`Update::add`].
    #[inline]
    pub fn add(&self, field: usize, amount: impl Into<Amount>) {
        let amount = amount.into();
        let is_added = field == 0
            && (!matches!(amount, Amount::Float(_)) && self.add_to_lone(amount, Number::Integer)
                || self.add_to_lone(amount, Number::Float));
        if !is_added {
            self.add_to_any(field, amount);
        }
    }

    /// The hot path for a kind that is one counter of this `number`. It says whether it was enough.
    #[inline(always)]
    pub(crate) fn add_to_lone(&self, amount: Amount, number: Number) -> bool {
        let Some(change) = amount.increment(number) else { return false };
        let line = if number == Number::Integer { &self.lone_integer } else { &self.lone_float };
        line.if_cached(
            #[inline(always)]
            |to| {
                entry::update(to.entry, Shape::SINGLE, |values| write(values, None, 0, change));
                true
            },
        )
    }

    #[inline(never)]
    fn add_to_any(&self, field: usize, amount: Amount) {
        self.apply_one(self.layout.add(field, amount));
    }

    /// An update of one [`Update::set`].
    #[inline]
    pub fn set(&self, field: usize, value: impl Into<Amount>) {
        self.apply_one(self.layout.set(field, value.into()));
    }

    /// Sets a float gauge to NaN, which [`set`](Self::set) refuses and Python's gauges allow.
    #[doc(hidden)]
    pub fn set_nan(&self, field: usize) {
        let change = GaugeChange::Set(f64::NAN.to_bits());
        self.apply_one(self.layout.change(field, |field_type, number| {
            let suits = matches!(field_type, FieldType::Gauge { .. }) && number == Number::Float;
            suits.then_some(Change::Gauge { field: field as u32, change, number })
        }));
    }

    /// An update of one [`Update::observe`].
    #[inline]
    pub fn observe(&self, field: usize, value: impl Into<Amount>) {
        self.apply_one(self.layout.observe(field, value.into()));
    }

    /// Apart from `apply`, so that the change stays in registers and its variant is known.
    #[inline(always)]
    fn apply_one(&self, change: Option<(usize, Change)>) {
        let Some(change) = change else {
            return self.binding.count_refused(1);
        };
        if !self.binding.if_cached(
            #[inline(always)]
            |to| apply(&mut [change], to),
        ) {
            cold_path();
            if is_gauge(&change) || !self.binding.is_off() {
                self.apply(&mut [change]);
            }
        }
    }

    #[inline(never)]
    fn apply(&self, changes: &mut [(usize, Change)]) {
        if !self.binding.if_cached(|to| apply(changes, to)) {
            let update = &mut Collected { changes, layout: &self.layout };
            if update.has_gauges() || !self.binding.is_off() {
                self.binding.look_up(None, update);
            }
        }
    }
}
