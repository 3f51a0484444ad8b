//! What a histogram of either sort can say: its mean, its percentiles, and its buckets as rows.

use shmstat_reader::{ExponentialBuckets, Field, Value};

use crate::units::quantity;

/// A fixed bucket that is no wider than this, in proportion, gives its percentiles to within 5%.
const NARROW: f64 = 1.05 / 0.95;
/// The most rows for the positive values of an exponential histogram, and for the negative ones.
const ROWS: i32 = 12;

/// What is known of one percentile.
#[derive(Clone, Copy)]
pub struct Percentile {
    /// Unless the bucket is too wide to say.
    pub estimate: Option<f64>,
    /// The bounds of its bucket, which are infinite at the ends of fixed ones.
    pub lower: f64,
    pub upper: f64,
}

impl Percentile {
    /// `percent` is from 0 to 100. `None` unless `value` is a histogram that has observed something.
    pub fn of(value: &Value, field: &Field, percent: f64) -> Option<Self> {
        let (count, _) = value.count_and_sum()?;
        // A hair less, since 0.07 × 100 comes out above 7.
        let rank = percent / 100.0 * count as f64 * (1.0 - 4.0 * f64::EPSILON);
        let mut seen = 0u64;
        let (lower, upper, _) = ranges(value, field).into_iter().find(|&(.., count)| {
            seen = seen.saturating_add(count);
            count > 0 && seen as f64 >= rank
        })?;
        let estimate = match value.as_exponential() {
            Some(buckets) => buckets.quantile(percent / 100.0),
            None => (1.0 / NARROW..=NARROW)
                .contains(&(upper / lower))
                .then(|| 2.0 / (1.0 / lower + 1.0 / upper)),
        };
        Some(Self { estimate, lower, upper })
    }

    /// For sorting.
    pub fn size(self) -> f64 {
        self.estimate.unwrap_or(self.upper)
    }

    /// Such as `780µs`, `<5ms` or `>10s`.
    fn describe(self, unit: &str) -> Option<String> {
        match self.estimate {
            Some(estimate) => Some(quantity(estimate, unit)),
            None if self.upper.is_finite() => Some(format!("<{}", quantity(self.upper, unit))),
            None => self.lower.is_finite().then(|| format!(">{}", quantity(self.lower, unit))),
        }
    }
}

/// The bounds and the count of each bucket, from the least value to the greatest.
fn ranges(value: &Value, field: &Field) -> Vec<(f64, f64, u64)> {
    let Some(buckets) = value.as_buckets() else {
        return value.as_exponential().into_iter().flat_map(ExponentialBuckets::ranges).collect();
    };
    let bounds = || field.bounds().iter().copied();
    let bounds =
        [f64::NEG_INFINITY].into_iter().chain(bounds()).zip(bounds().chain([f64::INFINITY]));
    bounds.zip(&buckets.counts).map(|((lower, upper), &count)| (lower, upper, count)).collect()
}

pub fn mean(value: &Value) -> Option<f64> {
    value.count_and_sum().filter(|&(count, _)| count > 0).map(|(count, sum)| sum / count as f64)
}

/// The mean, and then each percentile. They are empty if `value` is no histogram.
pub fn cells(value: &Value, field: &Field, percents: &[f64]) -> Vec<String> {
    let percentile = |&percent| Percentile::of(value, field, percent)?.describe(&field.unit);
    let mean = mean(value).map(|mean| quantity(mean, &field.unit));
    [mean]
        .into_iter()
        .chain(percents.iter().map(percentile))
        .map(Option::unwrap_or_default)
        .collect()
}

/// The percentiles that are shown unless others are asked for.
pub const USUAL: [f64; 2] = [50.0, 99.0];

/// Parses an argument such as `99.9`. For clap's `value_parser`.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| "give a percentage from 0 to 100, such as 50 or 99.9".into())
}

/// The upper bound of each row in which to draw `total`, from the first that has been used to the last.
/// Exponential buckets are joined, until they are few.
pub fn rows(total: &Value, field: &Field) -> Vec<f64> {
    let Some(mut buckets) = total.as_exponential().cloned() else {
        let ranges = ranges(total, field);
        let used = |range: &(f64, f64, u64)| range.2 > 0;
        let rows = ranges.iter().position(used).zip(ranges.iter().rposition(used));
        return rows
            .into_iter()
            .flat_map(|(first, last)| &ranges[first..=last])
            .map(|range| range.1)
            .collect();
    };
    let span = |side: &[(i32, u64)]| {
        side.first().map_or(0, |it| it.0)..side.last().map_or(0, |it| it.0 + 1)
    };
    while buckets.schema > -4
        && [&buckets.positive, &buckets.negative]
            .iter()
            .any(|side| span(side).len() > ROWS as usize)
    {
        buckets = buckets.clone().coarsened(buckets.schema - 1);
    }
    for side in [&mut buckets.positive, &mut buckets.negative] {
        *side = span(side).map(|index| (index, 1)).collect();
    }
    buckets.ranges().map(|(_, upper, _)| upper).collect()
}

/// How many of the observations of `value` fall in each of `rows`.
pub fn counts_in(rows: &[f64], value: &Value, field: &Field) -> Vec<u64> {
    let mut counts = vec![0u64; rows.len()];
    for (_, upper, count) in ranges(value, field) {
        if let Some(row) = counts.get_mut(rows.partition_point(|&row| row < upper)) {
            *row = row.saturating_add(count);
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use shmstat_reader::Buckets;

    use super::*;

    #[test]
    fn fixed_buckets_give_a_number_only_where_they_are_narrow() {
        let field = Field::histogram("latency", [0.005, 0.01, 0.011]).unit("seconds");
        let value = Value::Histogram(Buckets::new(vec![7, 43, 40, 10], 0.9));
        let shown = cells(&value, &field, &[0.0, 7.0, 7.1, 60.0, 99.0]);
        assert_eq!(shown, ["9ms", "<5ms", "<5ms", "<10ms", "10.5ms", ">11ms"]);
        let bare = Value::Histogram(Buckets::new(vec![3], 6.0));
        assert_eq!(cells(&bare, &Field::histogram("bare", []), &USUAL), ["2", "", ""]);
    }

    #[test]
    fn exponential_buckets_are_joined_into_a_few_rows_without_gaps() {
        let mut buckets = ExponentialBuckets::new(3);
        (buckets.negative, buckets.zeros) = (vec![(8, 1)], 2);
        buckets.positive = vec![(1, 3), (8, 4), (9, 5), (57, 6)];
        let (field, value) = (Field::exponential("size"), Value::Exponential(buckets.into()));
        let rows = rows(&value, &field);
        assert_eq!(rows, [-1.0, 0.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0]);
        assert_eq!(counts_in(&rows, &value, &field), [1, 2, 7, 5, 0, 0, 0, 0, 0, 6]);
    }
}
