//! One metric's kind: its place in a segment, and what is done to its series by their labels.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

use pyo3::prelude::*;
use shmstat::reader::prometheus::python::{self, STRICT_GAUGE, TURN, VALUE};
use shmstat::reader::{SeriesSnapshot, SnapshotOptions};
use shmstat::{Combine, Definition, DynamicHandle, Error, FieldType, Selection, Value};

use crate::cell::GilCell;
use crate::definition::{self, Description};
use crate::segment::Segment;
use crate::tally::{Buckets, Tally, powers_of_two};
use crate::target::Target;
use crate::{carry, error};

/// More kinds than one metric has names to collide with.
const DISPLACEMENTS: usize = 16;

/// While it has no place, nothing here does anything.
#[pyclass(frozen, module = "shmstat._native")]
pub struct Kind {
    definition: Definition,
    buckets: OnceLock<Buckets>,
    place: GilCell<Option<Place>>,
    /// Every series that Python may still hold, so that a move takes them along.
    targets: GilCell<VecDeque<Weak<GilCell<Target>>>>,
}

struct Place {
    segment: Py<Segment>,
    handle: DynamicHandle,
}

/// `shmstat._native.Flag`: a series of an `Info` or an `Enum`, its turn, and whether it is on.
type Flag = (Vec<String>, i64, Option<bool>);

fn borrowed(labels: &[String]) -> Vec<&str> {
    labels.iter().map(String::as_str).collect()
}

fn flag(series: SeriesSnapshot) -> Flag {
    let number = |field| series.total.get(field).and_then(Value::as_f64);
    let (turn, on) = (number(TURN).unwrap_or(0.0), number(VALUE).map(|value| value != 0.0));
    (series.labels, turn as i64, on)
}

#[pymethods]
impl Kind {
    #[new]
    fn new(description: Description) -> PyResult<Self> {
        let definition = description.definition()?;
        Ok(Self {
            definition,
            buckets: OnceLock::new(),
            place: GilCell::new(None),
            targets: GilCell::new(VecDeque::new()),
        })
    }

    fn new_tally(&self) -> Tally {
        let field = &self.definition.fields[VALUE];
        let buckets = || match field.field_type {
            FieldType::Exponential { .. } => Buckets::new(&powers_of_two()),
            _ => Buckets::new(field.bounds()),
        };
        Tally::new(self.buckets.get_or_init(buckets).clone())
    }

    fn has_place(&self, py: Python) -> bool {
        self.place.get(py).borrow().is_some()
    }

    /// Returns the kinds that it removed, if it may `displace`, since they had a name that it needs.
    /// Holds the GIL throughout, so each update is either carried or made in the new segment.
    fn move_to(
        &self,
        py: Python,
        segment: Option<Py<Segment>>,
        carry: bool,
        displace: bool,
    ) -> PyResult<Vec<String>> {
        let id = segment.as_ref().map(|segment| segment.get().id);
        if self.with_place(py, |segment, _| segment.id) == id {
            return Ok(Vec::new());
        }
        let (old, mut displaced) = (self.place.get(py).take(), Vec::new());
        let arrive = |segment: Py<Segment>| {
            let handle = self.register(segment.get(), displace.then_some(&mut displaced))?;
            // Python gives an info or a state set its value again, since that is several series.
            let carried = match &old {
                Some(old) if carry && !definition::is_flags(&self.definition) => {
                    carry::carry(py, old.segment.get(), segment.get(), &handle)
                }
                _ => Ok(()),
            };
            self.place.get(py).replace(Some(Place { segment, handle }));
            carried
        };
        let arrived = segment.map_or(Ok(()), arrive);
        for target in self.targets.get(py).borrow().iter().filter_map(Weak::upgrade) {
            self.point(py, &mut target.get(py).borrow_mut());
        }
        arrived.map(|()| displaced)
    }

    /// Makes a series show, as when it was declared.
    fn announce(&self, py: Python, labels: Vec<String>) {
        self.point(py, &mut Target { labels, ..Target::default() });
    }

    /// About how many series there are.
    fn series_count(&self, py: Python) -> usize {
        let count = |segment: &Segment, _: &_| segment.reader.series_count(&self.definition.name);
        self.with_place(py, count).and_then(Result::ok).unwrap_or(0)
    }

    /// The labels of every series; none if a series might be missing though nobody removed it.
    fn all_series(&self, py: Python) -> Option<Vec<Vec<String>>> {
        let names = [self.definition.name.as_str()];
        let options = SnapshotOptions::new().named(&names);
        let mut snapshot =
            self.with_place(py, |segment, _| segment.reader.snapshot_with(&options))?.ok()?;
        let shortages = snapshot.shortages;
        let had_room = shortages.dropped_updates + shortages.memory + shortages.slots == 0;
        let Some(kind) = snapshot.kinds.pop() else { return had_room.then(Vec::new) };
        let is_ours = kind.definition.labels == self.definition.labels
            && kind.definition.free_labels == self.definition.free_labels;
        let is_full = kind.overflow().is_some() || kind.series.len() >= kind.series_limit as usize;
        (had_room && is_ours && !is_full)
            .then(|| kind.series.into_iter().map(|series| series.labels).collect())
    }

    /// Takes this process's value out of a gauge's total. One that shows the latest has no way to.
    fn withdraw(&self, py: Python, labels: Vec<String>) {
        if let Some(value) = definition::combine(&self.definition).and_then(python::withdrawn) {
            self.with_place(py, |_, handle| {
                handle.update(&borrowed(&labels), |update| update.set(VALUE, value))
            });
        }
    }

    /// Whether every process that gave the gauge a value has withdrawn it.
    fn is_withdrawn(&self, py: Python, labels: Vec<String>) -> PyResult<bool> {
        let total = self.series(py, &labels)?.and_then(|series| series.total.into_iter().next());
        let both = definition::combine(&self.definition).zip(total);
        Ok(both.is_some_and(|(combine, total)| python::is_withdrawn(combine, &total)))
    }

    fn set_flag(&self, py: Python, labels: Vec<String>, on: bool, turn: Option<i64>) {
        self.with_place(py, |_, handle| {
            handle.update(&borrowed(&labels), |update| {
                update.set(VALUE, i64::from(on));
                turn.into_iter().for_each(|turn| update.set(TURN, turn));
            });
        });
    }

    /// One for each of `series`, whether or not it exists.
    fn flags(&self, py: Python, series: Vec<Vec<String>>) -> PyResult<Vec<Flag>> {
        let lists = Vec::from_iter(series.iter().map(|labels| borrowed(labels)));
        let lists = Vec::from_iter(lists.iter().map(Vec::as_slice));
        let kind = self
            .with_place(py, |segment, _| segment.reader.kind_among(&self.definition.name, &lists));
        let found = kind
            .transpose()
            .map_err(error::reading)?
            .flatten()
            .into_iter()
            .flat_map(|kind| kind.series);
        let found =
            HashMap::<_, _>::from_iter(found.map(|series| (series.labels.clone(), flag(series))));
        Ok(series
            .into_iter()
            .map(|labels| found.get(&labels).cloned().unwrap_or((labels, 0, None)))
            .collect())
    }

    fn flags_under(&self, py: Python, prefix: Vec<String>) -> PyResult<Vec<Flag>> {
        let values = borrowed(&prefix);
        let labels = match self.definition.free_labels {
            true => Vec::from_iter(values.as_chunks().0.iter().map(|&[name, value]| (name, value))),
            false => Vec::from_iter(self.definition.labels.iter().map(String::as_str).zip(values)),
        };
        let kind = self.with_place(py, |segment, _| {
            segment.reader.kind_matching(&self.definition.name, &labels)
        });
        let kind = kind.transpose().map_err(error::reading)?.flatten();
        let series = kind.into_iter().flat_map(|kind| kind.series);
        let series = series.filter(|series| !series.overflow && series.labels.starts_with(&prefix));
        Ok(series.map(flag).collect())
    }

    fn reset(&self, py: Python, labels: Vec<String>) -> PyResult<()> {
        self.administer(
            py,
            shmstat::Segment::reset,
            Selection::series(&self.definition.name, &labels),
        )
    }

    fn remove(&self, py: Python, labels: Vec<String>) -> PyResult<()> {
        self.administer(
            py,
            shmstat::Segment::remove,
            Selection::series(&self.definition.name, &labels),
        )
    }

    fn remove_matching(&self, py: Python, labels: Vec<(String, String)>) -> PyResult<()> {
        let labels: Vec<_> = labels.iter().map(|(name, value)| (&**name, &**value)).collect();
        self.administer(
            py,
            shmstat::Segment::remove,
            Selection::matching(&self.definition.name, &labels),
        )
    }
}

impl Kind {
    pub fn adopt(&self, py: Python, target: &Arc<GilCell<Target>>) {
        self.point(py, &mut target.get(py).borrow_mut());
        let targets = &mut *self.targets.get(py).borrow_mut();
        // More than we add, so that those that have gone stay a fraction of all.
        for _ in 0..3 {
            let kept = targets.pop_front().filter(|target| target.strong_count() > 0);
            targets.extend(kept);
        }
        targets.push_back(Arc::downgrade(target));
    }

    /// Gives a target its series, and makes that show. A gauge shows only once it has a value, and
    /// zero is harmless only in a sum, or beside a pid.
    fn point(&self, py: Python, target: &mut Target) {
        let (strict, combine) =
            (self.definition.help == STRICT_GAUGE, definition::combine(&self.definition));
        target.sets_tally = strict && matches!(combine, Some(Combine::Min | Combine::Max));
        target.series = self.with_place(py, |_, handle| handle.series(&borrowed(&target.labels)));
        if combine == Some(Combine::Sum) || strict && combine == Some(Combine::Each) {
            target.series.iter().for_each(|series| series.add(VALUE, 0.0));
        }
    }

    fn register(
        &self,
        to: &Segment,
        mut displaced: Option<&mut Vec<String>>,
    ) -> PyResult<DynamicHandle> {
        let register = || to.segment.register_definition(self.definition.clone());
        let mut registered = register();
        if let Err(Error::Collision { .. }) = registered {
            // The name may belong only to a definition whose processes have all gone.
            registered = to.segment.fold().and_then(|_| register());
        }
        while let (Err(Error::Collision { other, .. }), Some(displaced)) =
            (&registered, &mut displaced)
            && displaced.len() < DISPLACEMENTS
        {
            displaced.push(other.clone());
            registered = to.segment.remove(&Selection::kind(other)).and_then(|_| register());
        }
        registered.map_err(error::writing)
    }

    fn with_place<T>(
        &self,
        py: Python,
        work: impl FnOnce(&Segment, &DynamicHandle) -> T,
    ) -> Option<T> {
        self.place.get(py).borrow().as_ref().map(|place| work(place.segment.get(), &place.handle))
    }

    fn series(&self, py: Python, labels: &[String]) -> PyResult<Option<SeriesSnapshot>> {
        let found = self.with_place(py, |segment, _| {
            segment.reader.series(&self.definition.name, &borrowed(labels))
        });
        Ok(found.transpose().map_err(error::reading)?.flatten().map(|found| found.series))
    }

    fn administer(
        &self,
        py: Python,
        action: fn(&shmstat::Segment, &Selection) -> Result<usize, Error>,
        selection: Selection,
    ) -> PyResult<()> {
        let done = self.with_place(py, |segment, _| action(&segment.segment, &selection));
        done.transpose().map(drop).map_err(error::writing)
    }
}
