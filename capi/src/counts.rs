//! Kinds, series and updates.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use shmstat::{Amount, DynamicHandle, DynamicSeries, Update};
use smallvec::SmallVec;

use crate::arguments::{array, shmstat_text, text};
use crate::definition::shmstat_definition;
use crate::segment::shmstat_segment;
use crate::status::{contained, invalid, made, required, shmstat_status};

/// Up to this many label values take no allocation, which is as many as a series can have.
const FEW_LABELS: usize = 64;

/// A registered kind.
pub struct shmstat_kind(DynamicHandle);

/// One series of a kind: the fastest way to record.
pub struct shmstat_series(DynamicSeries);

/// Adds to a counter or a gauge.
pub const SHMSTAT_ADD: u32 = 0;
/// Sets this process's value of a gauge.
pub const SHMSTAT_SET: u32 = 1;
/// Gives a histogram, a minimum or a maximum an observation.
pub const SHMSTAT_OBSERVE: u32 = 2;

/// One part of an update. Give its number in `integer` or in `real`, and leave the other at 0.
/// One that does not suit its field is refused and counted, and the rest of the update stands.
#[repr(C)]
pub struct shmstat_change {
    /// A position among the definition's fields.
    pub field: u32,
    /// `SHMSTAT_ADD`, `SHMSTAT_SET` or `SHMSTAT_OBSERVE`.
    pub action: u32,
    pub integer: i64,
    pub real: f64,
}

#[inline]
fn collect(changes: &[shmstat_change], update: &mut Update) {
    for &shmstat_change { field, action, integer, real } in changes {
        let (field, amount) =
            (field as usize, if real == 0.0 { Amount::from(integer) } else { real.into() });
        match action {
            SHMSTAT_ADD if real == 0.0 || integer == 0 => update.add(field, amount),
            SHMSTAT_SET if real == 0.0 || integer == 0 => update.set(field, amount),
            SHMSTAT_OBSERVE if real == 0.0 || integer == 0 => update.observe(field, amount),
            // No field has this position, so it is refused.
            _ => update.add(usize::MAX, 0),
        }
    }
}

/// # Safety
///
/// The array and its texts follow the header's rules.
#[inline]
unsafe fn with_labels<T>(
    labels: *const shmstat_text,
    count: usize,
    work: impl FnOnce(&[&str]) -> T,
) -> T {
    // SAFETY: the caller's promise.
    let texts = unsafe { array(labels, count).iter().map(|label| text(label.data, label.length)) };
    let mut values = SmallVec::<[&str; FEW_LABELS]>::new();
    for text in texts.clone() {
        let Cow::Borrowed(text) = text else {
            let mended = Vec::from_iter(texts);
            return work(&Vec::from_iter(mended.iter().map(|text| &**text)));
        };
        values.push(text);
    }
    work(&values)
}

/// Registers a kind, or joins the processes that have, in whatever language. If the segment has
/// another definition under the name, both go on, and the fields that they agree on share totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_register(
    segment: Option<&shmstat_segment>,
    definition: Option<&shmstat_definition>,
    kind: Option<&mut MaybeUninit<Option<Box<shmstat_kind>>>>,
) -> shmstat_status {
    made(kind, || {
        // SAFETY: the header's rules.
        let definition = unsafe { required("the definition", definition)?.read() }?;
        Ok(shmstat_kind(required("the segment", segment)?.segment.register_definition(definition)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn shmstat_kind_free(kind: Option<Box<shmstat_kind>>) {
    contained(|| drop(kind));
}

/// Changes fields of the series with these label values. Readers see the changes to its counters,
/// histograms, minimums and maximums together or not at all. With the wrong number of values, the
/// update goes to the kind's overflow series.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_update(
    kind: Option<&shmstat_kind>,
    labels: *const shmstat_text,
    label_count: usize,
    changes: *const shmstat_change,
    change_count: usize,
) {
    let Some(shmstat_kind(kind)) = kind else { return };
    // SAFETY: the header's rules.
    contained(|| unsafe {
        let changes = array(changes, change_count);
        with_labels(labels, label_count, |labels| {
            kind.update(labels, |update| collect(changes, update))
        })
    });
}

/// Gives a handle to the series with these label values, and creates it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_series_new(
    kind: Option<&shmstat_kind>,
    labels: *const shmstat_text,
    label_count: usize,
    series: Option<&mut MaybeUninit<Option<Box<shmstat_series>>>>,
) -> shmstat_status {
    made(series, || {
        let shmstat_kind(kind) = required("the kind", kind)?;
        let described = kind.definition();
        let wanted = described.labels.len() - usize::from(described.role_label);
        if !described.free_labels && label_count != wanted {
            let name = &described.name;
            return Err(invalid(format!(
                "kind {name:?} takes {wanted} label values, not {label_count}"
            )));
        }
        // SAFETY: the header's rules.
        Ok(shmstat_series(unsafe {
            with_labels(labels, label_count, |labels| kind.series(labels))
        }))
    })
}

/// Frees the handle. The series stays.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_series_free(series: Option<Box<shmstat_series>>) {
    contained(|| drop(series));
}

#[inline(always)]
fn record(series: Option<&shmstat_series>, work: impl FnOnce(&DynamicSeries)) {
    contained(
        #[inline(always)]
        || series.map(|series| work(&series.0)),
    );
}

/// `shmstat_update` of a series that is held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_series_update(
    series: Option<&shmstat_series>,
    changes: *const shmstat_change,
    change_count: usize,
) {
    // SAFETY: the header's rules.
    let changes = unsafe { array(changes, change_count) };
    record(series, |series| series.update(|update| collect(changes, update)));
}

/// Adds one to a counter or a gauge.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_inc(series: Option<&shmstat_series>, field: u32) {
    record(series, |series| series.add(field as usize, 1u64));
}

/// Adds to a counter or a gauge. An integer field refuses a fraction. For an integer beyond 2^53,
/// use `shmstat_series_update`.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_add(series: Option<&shmstat_series>, field: u32, amount: f64) {
    record(series, |series| series.add(field as usize, exact(amount)));
}

/// Sets this process's value of a gauge, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_set(series: Option<&shmstat_series>, field: u32, value: f64) {
    record(series, |series| series.set(field as usize, exact(value)));
}

/// Gives a histogram, a minimum or a maximum an observation, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_observe(series: Option<&shmstat_series>, field: u32, value: f64) {
    record(series, |series| series.observe(field as usize, value));
}

/// A whole number as an integer, which is the quicker way into an integer field.
#[inline(always)]
fn exact(number: f64) -> Amount {
    let whole = number as i32;
    if f64::from(whole) == number { whole.into() } else { number.into() }
}
