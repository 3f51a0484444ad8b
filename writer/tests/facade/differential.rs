//! `exporter_names` beside the real `metrics-exporter-prometheus`: the same calls give the same page.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use metrics::{
    Label, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
    with_local_recorder,
};
use metrics_0_25 as metrics;
use metrics_exporter_prometheus::formatting::sanitize_metric_name;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use shmstat::reader::prometheus::{Format, Page};
use shmstat::{Combine, MetricsRecorder, Segment};
use shmstat_test_support::in_child;

use crate::scraped::Scraped;
use crate::{page, samples};

/// Whole, tiny and huge, since each is spelled differently by someone.
const BOUNDS: [f64; 6] = [0.00001, 0.25, 1.0, 10.0, 2_500_000.0, 1e21];

#[derive(Clone, Copy, Debug, Default)]
struct SetUp {
    recommended: bool,
    unit_suffixes: bool,
    global_labels: &'static [(&'static str, &'static str)],
}

impl SetUp {
    const PLAIN: Self = Self { recommended: false, unit_suffixes: false, global_labels: &[] };
    const RECOMMENDED: Self = Self { recommended: true, ..Self::PLAIN };

    fn theirs(self, calls: impl FnOnce()) -> String {
        #[expect(deprecated)]
        let builder = PrometheusBuilder::new()
            .set_enable_unit_suffix(self.unit_suffixes)
            .with_recommended_naming(self.recommended)
            .set_buckets_for_metric(Matcher::Prefix("http.".into()), &BOUNDS)
            .and_then(|all| all.set_buckets_for_metric(Matcher::Suffix("bytes".into()), &[64.0]));
        let add = |all: PrometheusBuilder, &(name, value)| all.add_global_label(name, value);
        let recorder = self.global_labels.iter().fold(builder.unwrap(), add).build_recorder();
        with_local_recorder(&recorder, calls);
        recorder.handle().render()
    }

    fn ours(self, calls: impl FnOnce()) -> Segment {
        let segment = Segment::unnamed().unwrap();
        let recorder = match self.recommended {
            true => MetricsRecorder::new(&segment).exporter_recommended_names(),
            false => MetricsRecorder::new(&segment).exporter_names(),
        };
        let recorder = if self.unit_suffixes { recorder.unit_suffixes() } else { recorder };
        let recorder = recorder.buckets("*bytes", [64.0]).unwrap().buckets("http.*", BOUNDS);
        let add = |all: MetricsRecorder, &(name, value)| all.global_label(name, value);
        with_local_recorder(&self.global_labels.iter().fold(recorder.unwrap(), add), calls);
        segment
    }

    /// Returns how many samples were compared.
    #[track_caller]
    fn assert_same(self, what: &str, calls: impl Fn()) -> usize {
        let mut theirs = Scraped::parse(&self.theirs(&calls)).unwrap();
        theirs.samples.retain(|(name, labels), _| {
            !labels.contains_key("quantile")
                || theirs.types.get(name).is_none_or(|t| t != "summary")
        });
        let snapshot = self.ours(&calls).reader().snapshot().unwrap();
        let [mut text, open] = [Format::Text, Format::OpenMetrics]
            .map(|format| Scraped::parse(&Page::new().kinds(&snapshot).encode(format)).unwrap());
        // We give every family a help text.
        text.helps.retain(|name, _| theirs.helps.contains_key(name));
        let what = format!("{what}, {self:?}");
        assert_equal(&what, &text.samples, &theirs.samples);
        assert_equal(&what, &open.samples, &theirs.samples);
        assert_equal(&what, &text.types, &theirs.types);
        assert_equal(&what, &text.helps, &theirs.helps);
        theirs.samples.len()
    }
}

#[track_caller]
fn assert_equal<K: Ord + std::fmt::Debug>(
    what: &str,
    ours: &BTreeMap<K, String>,
    theirs: &BTreeMap<K, String>,
) {
    let [ours, theirs] = [ours, theirs].map(BTreeSet::from_iter);
    let (extra, missing) = (&ours - &theirs, &theirs - &ours);
    assert!(ours == theirs, "{what}\nonly ours: {extra:#?}\nonly theirs: {missing:#?}");
}

#[test]
fn names_that_the_default_mode_merges_or_changes_are_the_exporter_s() {
    SetUp::PLAIN.assert_same("near namesakes", || {
        counter!("jobs").increment(1);
        counter!("jobs_total").increment(2);
        counter!("jobs_total_total").increment(3);
        counter!("jobs_counter").increment(4);
        gauge!("jobs_created").set(5);
        counter!("queue_total").increment(u64::MAX);
        gauge!("queue").set(f64::NAN);
        histogram!("http.time").record(1);
        counter!("http.time.total").increment(6);
        counter!("a.b", "by" => "dot").increment(7);
        counter!("a-b", "by" => "dash").increment(8);
        let _unused = (counter!("idle.c"), gauge!("idle.g"), histogram!("idle.h"));
        describe_gauge!("never.used", "Not shown.");
    });
    SetUp::RECOMMENDED.assert_same("one name twice", || {
        gauge!("jobs").set(1);
        counter!("jobs", "by" => "stem").increment(2);
        counter!("jobs_total", "by" => "suffix").increment(3);
        counter!("subtotal").increment(4);
        counter!("io").increment(5);
        histogram!("io").record(6);
        describe_counter!("io", Unit::Bytes, "For both.");
    });
}

const STEMS: [&str; 10] =
    ["http.time", "http-size", "db.pool", "a", "a:b", "9lives", "größe", "日本", "x y", "_"];
const ENDS: [&str; 12] = [
    "",
    "",
    "_total",
    ".total",
    "total",
    "_seconds",
    "_bytes_total",
    "_bytes",
    "_count",
    "_sum",
    "_created",
    "_ratio",
];
const KEYS: [&str; 10] =
    ["a", "b", "zone", "http.method", "x-y", "1st", "é", "日本", "__meta", "k:v"];
const VALUES: [&str; 12] = [
    "",
    "1",
    "eu",
    "é 日本",
    "a,b=\"c\"}",
    "\n",
    r"C:\dir",
    r"x\\y",
    r#"q\"q"#,
    "z\\",
    "w\\\nw",
    " ",
];
const UNITS: [Unit; 6] =
    [Unit::Count, Unit::Percent, Unit::Seconds, Unit::Bytes, Unit::Kibibytes, Unit::BitsPerSecond];

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Counter,
    Gauge,
    Histogram,
}

struct Metric {
    name: String,
    metric_type: Type,
    description: Option<(Type, Option<Unit>, String)>,
    series: Vec<Vec<(&'static str, &'static str)>>,
}

fn pick<T: Copy>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())]
}

impl Metric {
    fn random(random: &mut Rng, set_up: SetUp) -> Self {
        let types = [Type::Counter, Type::Counter, Type::Gauge, Type::Histogram];
        let (mut series, mut seen) = (Vec::new(), BTreeSet::new());
        for _ in 0..random.usize(1..6) {
            let labels =
                (0..random.usize(..5)).map(|_| (pick(random, &KEYS), pick(random, &VALUES)));
            let labels = Vec::from_iter(labels);
            // Of two keys that are one series, the exporter shows both, or either by chance.
            let mut shown = BTreeMap::new();
            shown.extend(set_up.global_labels.iter().chain(&labels).copied());
            shown.retain(|_, value| !value.is_empty());
            series.extend(seen.insert(shown).then_some(labels));
        }
        Self {
            name: [pick(random, &STEMS), pick(random, &ENDS)].concat(),
            metric_type: pick(random, &types),
            description: random.bool().then(|| {
                let unit = (random.u8(..4) > 0).then(|| pick(random, &UNITS));
                (pick(random, &types), unit, format!("It is {}.", pick(random, &VALUES)))
            }),
            series,
        }
    }

    fn describe(&self) {
        let Some((macro_type, unit, help)) = self.description.clone() else { return };
        let (name, help) = (self.name.clone().into(), help.into());
        metrics::with_recorder(|recorder| match macro_type {
            Type::Counter => recorder.describe_counter(name, unit, help),
            Type::Gauge => recorder.describe_gauge(name, unit, help),
            Type::Histogram => recorder.describe_histogram(name, unit, help),
        });
    }

    fn record(&self, random: &mut Rng) {
        let mut labels = self.series[random.usize(..self.series.len())].clone();
        // Of two labels with one name the later stands, so those have to keep their order.
        if BTreeMap::from_iter(labels.iter().copied()).len() == labels.len() {
            random.shuffle(&mut labels);
        }
        let labels = Vec::from_iter(labels.into_iter().map(|(key, value)| Label::new(key, value)));
        // Quarters, so that sums are exact in any order.
        let (name, count) = (self.name.clone(), random.u32(..100));
        let value = f64::from(count) / 4.0;
        match (self.metric_type, random.u8(..4)) {
            (Type::Counter, 0) => counter!(name, labels).absolute(count.into()),
            (Type::Counter, _) => counter!(name, labels).increment(count.into()),
            (Type::Gauge, 0) => gauge!(name, labels).set(value),
            (Type::Gauge, 1) => gauge!(name, labels).decrement(value),
            (Type::Gauge, 2) => drop(gauge!(name, labels)),
            (Type::Gauge, _) => gauge!(name, labels).increment(value),
            (Type::Histogram, 0) => histogram!(name, labels).record_many(value, 3),
            (Type::Histogram, _) => histogram!(name, labels).record(value),
        }
    }

    /// The names that it needs to itself, going by the exporter's page of it alone. There are none if
    /// that page is not valid.
    fn names(&self, set_up: SetUp) -> Option<BTreeSet<String>> {
        let page = set_up.theirs(|| {
            self.describe();
            self.record(&mut Rng::with_seed(0));
        });
        let family =
            page.lines().find_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())?;
        let suffixes = match self.metric_type {
            Type::Histogram if family.ends_with("sum") || family.ends_with("count") => return None,
            Type::Histogram => &["", "_sum", "_count", "_bucket", "_created"][..],
            _ => &[""],
        };
        let names = suffixes.iter().map(|suffix| format!("{family}{suffix}"));
        Some(names.chain([format!("described {}", sanitize_metric_name(&self.name))]).collect())
    }
}

#[test]
fn random_calls_give_the_exporter_s_page() {
    let seeds = std::env::var("SHMSTAT_SEEDS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let set_up = SetUp {
            recommended: seed % 3 == 1,
            unit_suffixes: seed % 3 == 2,
            global_labels: [&[][..], &[("zone", "us"), ("app.name", "shop"), ("zone", "ap")]]
                [seed as usize % 2],
        };
        let (random, mut taken) = (&mut Rng::with_seed(seed), BTreeSet::new());
        let mut metrics = Vec::from_iter((0..40).map(|_| Metric::random(random, set_up)));
        metrics.retain(|metric| {
            let names = metric.names(set_up).filter(|names| names.is_disjoint(&taken));
            names.map(|names| taken.extend(names)).is_some()
        });
        let compared = set_up.assert_same(&format!("seed {seed}"), || {
            let random = &mut Rng::with_seed(seed);
            for _ in 0..400 {
                let metric = &metrics[random.usize(..metrics.len())];
                if random.u8(..8) == 0 { metric.describe() } else { metric.record(random) }
            }
            metrics.iter().for_each(Metric::describe);
        });
        assert!(compared > 30, "seed {seed} compared only {compared} samples");
    }
}

#[test]
fn where_the_exporter_s_page_is_not_valid_ours_is() {
    type Calls = fn();
    let cases: [(Calls, &[&str]); 5] = [
        (|| counter!("c", "" => "1").increment(1), &[r#"c{_="1"} 1"#]),
        (|| counter!("c", "a.b" => "1", "a-b" => "2").increment(1), &[r#"c{a_b="2"} 1"#]),
        (
            || [counter!("c"), counter!("c", "a" => "")].iter().for_each(|c| c.increment(1)),
            &["c 2"],
        ),
        (
            || histogram!("h", "quantile" => "q").record(1),
            &[r#"h_sum{exported_quantile="q"} 1.0"#, r#"h_count{exported_quantile="q"} 1"#],
        ),
        (
            || {
                counter!("both").increment(1);
                gauge!("both").set(2);
            },
            &["both 1", r#"shmstat_name_collision{kind="both-gauge",field="value"} 1"#],
        ),
    ];
    for (calls, expected) in cases {
        assert!(Scraped::parse(&SetUp::PLAIN.theirs(calls)).is_err(), "{expected:?}");
        assert_eq!(samples(&SetUp::PLAIN.ours(calls)), expected);
    }

    let calls = || histogram!("row_count").record(2);
    assert!(SetUp::PLAIN.theirs(calls).contains("\nrow_count 1\n"));
    assert_eq!(samples(&SetUp::PLAIN.ours(calls)), ["row_count_sum 2.0", "row_count_count 1"]);
}

#[test]
fn openmetrics_has_a_counter_only_where_its_rules_allow_one() {
    let segment = SetUp::PLAIN.ours(|| {
        for name in ["bare", "good_total", "open_total"] {
            counter!(name).increment(1);
        }
        gauge!("open").set(1);
    });
    let page = Page::new().kinds(&segment.reader().snapshot().unwrap()).encode(Format::OpenMetrics);
    let types = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("# TYPE ")));
    assert_eq!(types, ["bare unknown", "good counter", "open gauge", "open_total unknown"]);
}

#[test]
fn processes_that_meet_the_names_in_different_orders_add_up() {
    let segment = SetUp::RECOMMENDED.ours(|| {
        in_child(|| {
            describe_histogram!("io", Unit::Bytes, "Moved.");
            histogram!("io").record(1);
            counter!("io").increment(10);
        });
        counter!("io").increment(20);
        histogram!("io").record(2);
    });
    assert_eq!(samples(&segment), ["io_bytes_sum 3.0", "io_bytes_count 2", "io_bytes_total 30"]);
}

#[test]
fn a_gauge_that_is_not_summed_gets_no_zero_from_a_process_that_never_set_it() {
    let segment = Segment::unnamed().unwrap();
    let recorder = MetricsRecorder::new(&segment).exporter_names();
    with_local_recorder(&recorder.combine("free", Combine::Min).unwrap(), || drop(gauge!("free")));
    assert!(samples(&segment).is_empty(), "{}", page(&segment));
}
