//! One period, added up by wait, by route and by statement.

use std::collections::BTreeMap;
use std::time::Duration;

use shmstat_reader::combine::{self, combination};
use shmstat_reader::{Departure, Field, KindSnapshot, Profile, SeriesSnapshot, Snapshot, Value};

use crate::distribution::{self, Percentile, USUAL};
use crate::exits;

/// The kinds that the Python hooks and the tower layer write. A namespace may come before each.
const REQUESTS: &str = "http_requests";
/// The more exact comes first.
const LATENCIES: [&str; 2] = ["http_latency_native_seconds", "http_latency_seconds"];
const GROWTH: &str = "memory_growth_bytes";
const STATEMENTS: &str = "sql_statements";
/// What stands for the labels of an overflow series.
const OVERFLOW: &str = "(overflow)";

pub fn needs_kind(name: &str) -> bool {
    is_latency(name) || [REQUESTS, GROWTH, STATEMENTS].iter().any(|kind| is_called(name, kind))
}

pub fn is_latency(name: &str) -> bool {
    LATENCIES.iter().any(|kind| is_called(name, kind))
}

fn is_called(name: &str, kind: &str) -> bool {
    name.strip_suffix(kind).is_some_and(|start| start.is_empty() || start.ends_with('_'))
}

pub struct Summary {
    /// The time that was sampled.
    pub covered: Duration,
    /// Idle ones too.
    pub slot_seconds: f64,
    /// All routes together.
    pub all: Traffic,
    /// The one that took the most time first. `None` is the work outside any route.
    pub routes: Vec<(Option<String>, Traffic)>,
    /// Likewise.
    pub statements: Vec<Statement>,
    /// Oldest first.
    pub deaths: Vec<Departure>,
    pub routine_exits: Vec<Departure>,
}

#[derive(Default)]
pub struct Traffic {
    /// Busy time, summed over slots.
    pub seconds: f64,
    /// That time by wait, largest first.
    pub waits: Vec<(String, f64)>,
    pub requests: Option<f64>,
    /// The requests with a status of 5xx.
    pub errors: f64,
    pub latency: Option<Latency>,
    pub growth: Option<f64>,
}

pub struct Latency {
    field: Field,
    value: Value,
}

pub struct Statement {
    /// Its system and its id.
    pub key: (String, String),
    pub text: String,
    pub calls: f64,
    pub errors: f64,
    pub seconds: f64,
    pub slowest: Option<f64>,
}

impl Summary {
    /// `departures` come newest first.
    pub fn new(profile: &Profile, totals: &Snapshot, departures: Vec<Departure>) -> Self {
        let (mut all, mut routes) = (Traffic::default(), BTreeMap::<_, Traffic>::new());
        let spend = |traffic: &mut Traffic, wait: &str, seconds: f64| {
            traffic.seconds += seconds;
            traffic.waits.push((wait.into(), seconds));
        };
        for (wait, tally) in profile.group_by(|row| (!row.idle).then(|| row.name())) {
            wait.inspect(|wait| spend(&mut all, wait, tally.seconds));
        }
        for (key, tally) in profile.group_by(|row| (!row.idle).then(|| (&row.route, row.name()))) {
            if let Some((route, wait)) = key {
                spend(routes.entry(route.clone()).or_default(), wait, tally.seconds);
            }
        }
        let mut count = |kind, series, add: &dyn Fn(&mut Traffic)| {
            let route = Some(label(kind, series, "route")).filter(|route| !route.is_empty());
            [&mut all, routes.entry(route.map(String::from)).or_default()]
                .into_iter()
                .for_each(add);
        };
        for (kind, series) in series_of(totals, REQUESTS) {
            let requests = number(kind, series, "total").unwrap_or(0.0);
            let errors =
                if label(kind, series, "status").starts_with('5') { requests } else { 0.0 };
            count(kind, series, &|traffic| {
                *traffic.requests.get_or_insert(0.0) += requests;
                traffic.errors += errors;
            });
        }
        for (kind, series) in latencies(totals) {
            count(kind, series, &|traffic| Latency::add(&mut traffic.latency, kind, series));
        }
        for (kind, series) in series_of(totals, GROWTH) {
            let bytes = series.total.first().and_then(Value::as_f64).unwrap_or(0.0);
            count(kind, series, &|traffic| *traffic.growth.get_or_insert(0.0) += bytes);
        }
        let mut routes = Vec::from_iter(routes);
        routes.retain(|(_, it)| it.weight() != (0.0, 0.0, 0.0) || it.growth > Some(0.0));
        routes.sort_by(|a, b| b.1.weight().partial_cmp(&a.1.weight()).unwrap_or(a.0.cmp(&b.0)));
        let (deaths, routine_exits) = departures.into_iter().rev().partition(exits::is_death);
        Self {
            covered: profile.duration,
            slot_seconds: profile.total().seconds,
            all,
            routes,
            statements: statements(totals),
            deaths,
            routine_exits,
        }
    }

    /// `amount` for each second that was sampled. Of seconds, that is a mean number of slots.
    pub fn rate(&self, amount: f64) -> Option<f64> {
        Some(amount / self.covered.as_secs_f64()).filter(|rate| rate.is_finite())
    }

    /// The route that has the most of something, if any has some.
    pub fn most(&self, of: impl Fn(&Traffic) -> f64) -> Option<(&str, &Traffic)> {
        let named = self.routes.iter().filter_map(|(route, it)| Some((route.as_deref()?, it)));
        named.filter(|(_, it)| of(it) > 0.0).min_by(|a, b| of(b.1).total_cmp(&of(a.1)))
    }
}

impl Traffic {
    /// For ordering. Without samples, the latencies tell the time.
    fn weight(&self) -> (f64, f64, f64) {
        let latency = self.latency.as_ref().and_then(|latency| latency.value.count_and_sum());
        let parts = [self.seconds, latency.map_or(0.0, |it| it.1), self.requests.unwrap_or(0.0)];
        parts.map(|part| part.max(0.0)).into()
    }
}

impl Latency {
    /// That of all routes.
    pub fn of(totals: &Snapshot) -> Option<Self> {
        let mut sum = None;
        latencies(totals).for_each(|(kind, series)| Self::add(&mut sum, kind, series));
        sum
    }

    fn add(sum: &mut Option<Self>, kind: &KindSnapshot, series: &SeriesSnapshot) {
        let mut fields = kind.definition.fields.iter().zip(&series.total);
        let Some((field, value)) = fields.find(|it| it.1.count_and_sum().is_some()) else { return };
        match sum {
            None => {
                *sum = Some(Self { field: field.clone().unit("seconds"), value: value.clone() })
            }
            // Other buckets cannot be added to these.
            Some(sum) if sum.field.field_type != field.field_type => {}
            Some(sum) => {
                sum.value = combine::all(combination(field), [&sum.value, value].into_iter());
            }
        }
    }

    /// P50 and P99: each an estimate, or else the bound of its bucket.
    pub fn percentiles(&self) -> [Option<f64>; 2] {
        USUAL.map(|percent| {
            let found = Percentile::of(&self.value, &self.field, percent)?;
            [found.size(), found.lower].into_iter().find(|size| size.is_finite())
        })
    }

    /// The same as text, such as `12ms` or `<5ms`.
    pub fn cells(&self) -> [String; 2] {
        let cells = distribution::cells(&self.value, &self.field, &USUAL);
        [cells[1].clone(), cells[2].clone()]
    }

    pub fn is_exact(&self) -> bool {
        self.value.as_exponential().is_some()
    }
}

type Series<'a> = (&'a KindSnapshot, &'a SeriesSnapshot);

fn series_of<'a>(totals: &'a Snapshot, name: &'a str) -> impl Iterator<Item = Series<'a>> {
    let kinds = totals.kinds.iter().filter(move |kind| is_called(&kind.definition.name, name));
    kinds.flat_map(|kind| kind.series.iter().map(move |series| (kind, series)))
}

/// Both kinds observe the same requests, so only one is taken.
fn latencies(totals: &Snapshot) -> impl Iterator<Item = Series<'_>> {
    let best = LATENCIES.into_iter().find(|name| series_of(totals, name).next().is_some());
    best.into_iter().flat_map(|name| series_of(totals, name))
}

fn label<'a>(kind: &'a KindSnapshot, series: &'a SeriesSnapshot, name: &str) -> &'a str {
    let found = kind.labels_of(series).find(|label| label.0 == name);
    found.map_or(if series.overflow { OVERFLOW } else { "" }, |label| label.1)
}

fn number(kind: &KindSnapshot, series: &SeriesSnapshot, field: &str) -> Option<f64> {
    series.total.get(kind.definition.field_index(field)?)?.as_f64()
}

fn statements(totals: &Snapshot) -> Vec<Statement> {
    let statements = series_of(totals, STATEMENTS).map(|(kind, series)| {
        let [system, id] = ["system", "id"].map(|name| label(kind, series, name).to_owned());
        let [calls, errors, seconds] =
            ["calls", "errors", "seconds"].map(|field| number(kind, series, field).unwrap_or(0.0));
        let text = series.text.clone().filter(|text| !text.is_empty()).unwrap_or(id.clone());
        let slowest = number(kind, series, "slowest");
        Statement { key: (system, id), text, calls, errors, seconds, slowest }
    });
    let mut statements = Vec::from_iter(statements.filter(|it| it.calls > 0.0 || it.seconds > 0.0));
    statements.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then_with(|| a.key.cmp(&b.key)));
    statements
}
