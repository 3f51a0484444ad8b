//! Exponential histograms and exemplars, in each form of a page.

use std::time::UNIX_EPOCH;

use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model as wire;
use prost::Message;
use shmstat::{Definition, Field, Segment};
use shmstat_reader::prometheus::{Format, Page};

use crate::metrics::samples;
use crate::support::*;

/// How the help starts of a kind that the recorder for the `metrics` crate has made.
pub const VERBATIM: &str = "As metrics-exporter-prometheus names it: ";
const PROTOBUF: &str =
    "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";

fn page(segment: &Segment) -> Page {
    Page::new().kinds(&segment.reader().snapshot().unwrap())
}

fn decode(page: Page, accept: &str) -> Vec<wire::MetricFamily> {
    let (content_type, body) = page.respond(accept);
    assert_eq!(content_type.replace(' ', ""), PROTOBUF);
    let mut rest = &body[..];
    let next = || (!rest.is_empty()).then(|| Message::decode_length_delimited(&mut rest).unwrap());
    std::iter::from_fn(next).collect()
}

/// A segment with the histogram `a_b`, which has one series for each list of values.
fn observed(field: Field, series: &[&[f64]]) -> Segment {
    let segment = Segment::unnamed().unwrap();
    let kind = segment.register_definition(Definition::new("a").label("n").field(field)).unwrap();
    for (n, values) in series.iter().enumerate() {
        let series = kind.series(&[&n.to_string()]);
        values.iter().for_each(|&value| series.observe(0, value));
    }
    segment
}

/// Each bucket of one series, as `le:count`.
fn buckets(page: &str, n: usize) -> String {
    let bucket = |line: &str| {
        let (le, count) = line.split_once(&format!("\",n=\"{n}\"}} "))?;
        Some(format!("{}:{count}", le.split_once("le=\"")?.1))
    };
    Vec::from_iter(page.lines().filter_map(bucket)).join(" ")
}

#[test]
fn text_has_exact_buckets_at_powers_of_two_and_the_same_for_every_series() {
    let segment = observed(Field::exponential("b"), &[&[0.3, 0.5, 1.0, 1f64.next_up()], &[7.0]]);
    for format in [Format::Text, Format::OpenMetrics] {
        let text = page(&segment).encode(format);
        assert_eq!(buckets(&text, 0), "0.25:0 0.5:2 1.0:3 2.0:4 4.0:4 8.0:4 +Inf:4");
        assert_eq!(buckets(&text, 1), "0.25:0 0.5:0 1.0:0 2.0:0 4.0:0 8.0:1 +Inf:1");
        assert!(text.contains("a_b_sum{n=\"1\"} 7.0\na_b_count{n=\"1\"} 1\n"), "{text}");
    }
    let coarse = observed(Field::exponential("b").schema(-2), &[&[3.0, 16.0, 17.0]]);
    assert_eq!(buckets(&page(&coarse).encode(Format::Text), 0), "1.0:0 16.0:2 256.0:3 +Inf:3");
}

#[test]
fn every_bucket_counts_just_the_values_up_to_its_bound_on_both_sides_of_zero() {
    let values = [-1024.0, -5.0, -2.0, -1.9, -1.0, -0.0, 0.0, 1e-9, 2.0, 3e9];
    for schema in [-4, -1, 0, 3, 8] {
        let segment = observed(Field::exponential("b").schema(schema), &[&values]);
        let text = page(&segment).encode(Format::Text);
        let all = buckets(&text, 0);
        for (le, count) in all.split(' ').map(|bucket| bucket.split_once(':').unwrap()) {
            let below = values.iter().filter(|&&value| value <= le.parse().unwrap());
            assert_eq!(count, below.count().to_string(), "{le} in schema {schema}");
        }
        assert!(all.contains(" 0.0:7 ") && all.ends_with(":10 +Inf:10"), "{all}");
        assert!(
            text.contains("a_b_sum")
                && !page(&segment).encode(Format::OpenMetrics).contains("_sum")
        );
    }
}

#[test]
fn exemplars_are_in_openmetrics_on_their_own_bucket_with_valid_labels() {
    let segment = Segment::unnamed().unwrap();
    let fields = [Field::counter("c"), Field::histogram("f", [1.0, 2.0]), Field::exponential("x")];
    let definition = fields.into_iter().fold(Definition::new("a"), Definition::field);
    let kind = segment.register_definition(definition).unwrap();
    let full = "é".repeat(124);
    let labels = [("trace.id", "\"\\\n"), ("trace_id", "twice"), ("9", "")];
    kind.update_with_exemplar(&[], &labels, |update| {
        update.add(0, 3);
        (1..3).for_each(|field| update.observe(field, 2.0));
    });
    // Mending the second name would make 129 characters.
    kind.update_with_exemplar(&[], &[("id", &full), ("9", "x")], |update| update.observe(1, 9.0));

    let mut snapshot = segment.reader().snapshot().unwrap();
    for exemplar in &mut snapshot.kinds[0].series[0].exemplars {
        exemplar.at = UNIX_EPOCH + std::time::Duration::from_millis(1_700_000_000_025);
    }
    let text = Page::new().kinds(&snapshot).encode(Format::OpenMetrics);
    let labels = r#"{trace_id="\"\\\n",_9=""}"#;
    let expected = [
        format!("a_c_total 3 # {labels} 3.0 1700000000.025"),
        format!("a_f_bucket{{le=\"2.0\"}} 1 # {labels} 2.0 1700000000.025"),
        format!("a_f_bucket{{le=\"+Inf\"}} 2 # {{id=\"{full}\"}} 9.0 1700000000.025"),
        format!("a_x_bucket{{le=\"2.0\"}} 1 # {labels} 2.0 1700000000.025"),
    ];
    assert_eq!(Vec::from_iter(text.lines().filter(|line| line.contains(" # "))), expected);
    assert!(samples(&page(&segment).encode(Format::Text), "").iter().all(|it| !it.contains('#')));

    let families = decode(Page::new().kinds(&snapshot), PROTOBUF);
    let native = families[2].metric[0].histogram.as_ref().unwrap();
    assert_eq!(native.exemplars, [native.bucket[1].exemplar.clone().unwrap()]);
    assert_eq!(native.exemplars[0].timestamp.unwrap().seconds, 1_700_000_000);
}

#[test]
fn protobuf_has_native_and_classic_buckets_and_keeps_segments_that_differ_apart() {
    let native = observed(Field::exponential("b"), &[&[-1.0, 0.0, 1.0, 1.0, 1.05, 2.0]]);
    let fixed = observed(Field::histogram("b", [1.0]), &[&[1.0]]);
    let [native, fixed] = [native, fixed].map(|segment| segment.reader().snapshot().unwrap());
    let both = Page::new().segment("f").kinds(&fixed).segment("n").kinds(&native);
    let families = decode(both, PROTOBUF);
    let [native, fixed] = [0, 1].map(|at| families[at].metric[0].histogram.as_ref().unwrap());
    let spans =
        |spans: &[wire::BucketSpan]| Vec::from_iter(spans.iter().map(|it| (it.offset, it.length)));
    assert_eq!((native.schema, native.sample_count, native.zero_count), (3, 6, 1));
    assert_eq!(spans(&native.positive_span), [(0, 2), (6, 1)]);
    assert_eq!(native.positive_delta, [2, -1, 0]);
    assert_eq!((spans(&native.negative_span), &*native.negative_delta), (vec![(0, 1)], &[1][..]));
    let classic = native.bucket.iter().map(|bucket| bucket.cumulative_count);
    assert_eq!(Vec::from_iter(classic), [0, 1, 2, 2, 4, 6, 6]);
    assert_eq!((fixed.zero_threshold, fixed.positive_span.len(), fixed.bucket.len()), (0.0, 0, 2));
}

#[test]
fn a_bound_that_text_spells_in_its_own_way_is_a_label_only_for_prometheus_2() {
    let segment = Segment::unnamed().unwrap();
    let definition = Definition::new("a").help(format!("{VERBATIM}v"));
    segment.register_definition(definition.field(Field::histogram("b", [1.0]))).unwrap();
    let names =
        |accept: &str| Vec::from_iter(decode(page(&segment), accept).into_iter().map(|it| it.name));
    assert_eq!(names(PROTOBUF), ["v_bucket", "v_count", "v_sum"]);
    assert_eq!(names(&format!("{PROTOBUF};q=0.6,text/plain;version=1.0.0;q=0.3")), ["v"]);
}

#[test]
fn protobuf_goes_only_to_who_prefers_it_and_never_through_a_format() {
    let place = Place::new();
    let segment = place.open();
    let text = Format::Text.content_type();
    assert_eq!(Format::negotiate(PROTOBUF).content_type(), text);
    for accept in [
        &format!("{PROTOBUF};q=0.2,text/plain;q=0.3"),
        &format!("{PROTOBUF};q=0"),
        &PROTOBUF.replace("delimited", "text"),
        "application/vnd.google.protobuf",
        "*/*",
    ] {
        assert_eq!(page(&segment).respond(accept).0, text, "{accept}");
    }
    assert!(page(&segment).respond("application/openmetrics-text").1.ends_with(b"# EOF\n"));
}
