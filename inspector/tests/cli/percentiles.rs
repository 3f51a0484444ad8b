//! Exponential histograms and exemplars, in the commands that show them.

use serde_json::json;
use shmstat::{Definition, Field, Segment};
use shmstat_test_support::in_child;

use crate::support::*;

/// A worker that has answered in 1, 2, … 1,000 µs, by turns on two routes.
fn serve(segment: &Segment) {
    let calls = Definition::new("calls").label("route").label("host");
    let calls = calls.field(Field::exponential("time").unit("seconds"));
    let calls = calls.field(Field::histogram("fixed", [0.005, 0.01]).unit("seconds"));
    in_child(|| {
        let calls = segment.register_definition(calls).unwrap();
        for call in 1..=1000 {
            let (labels, trace) = ([["/a", "/b"][call % 2], "h"], format!("\x1b{call}"));
            calls.update_with_exemplar(&labels, &[("trace_id", &trace)], |m| {
                (0..2).for_each(|field| m.observe(field, call as f64 / 1e6));
            });
        }
    });
}

#[test]
fn stats_merges_series_and_shows_only_the_percentiles_that_the_buckets_support() {
    let place = Place::new();
    let name = &place.path("shop");
    serve(&Segment::create(name).unwrap());
    let arguments = ["stats", name, "--by", "host", "--percentiles", "50,90,99.9"];
    let expected = [
        "calls",
        "HOST TIME.COUNT MEAN P50 P90 P99.9 FIXED.COUNT MEAN P50 P90 P99.9",
        "h 1000 500µs 509µs 934µs 1.02ms 1000 500µs <5ms <5ms <5ms",
    ];
    assert_eq!(rows(&run(&arguments)), expected);

    let series = &json(&arguments)["kinds"][0]["series"][0];
    let percentiles = series["total"]["time"]["percentiles"].as_array().unwrap();
    for (found, truth) in percentiles.iter().zip([500e-6, 900e-6, 999e-6]) {
        let [lower, value, upper] =
            ["lower", "value", "upper"].map(|key| found[key].as_f64().unwrap());
        assert!((value / truth - 1.0).abs() < 0.05 && lower < truth && truth <= upper, "{found}");
    }
    let unknown = json!({"percent": 50.0, "value": null, "lower": "-inf", "upper": 0.005});
    assert_eq!(series["total"]["fixed"]["percentiles"][0], unknown);
    let slowest = series["exemplars"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&slowest["field"], &slowest["labels"]),
        (&json!("fixed"), &json!({"trace_id": "\x1b1000"}))
    );

    // A chosen field has its own exemplars, and no others.
    for field in ["time", "fixed"] {
        let of_field = |args: &[&str]| {
            let all = json(&[&["stats", name], args].concat());
            all["kinds"][0]["series"][0]["exemplars"].as_array().unwrap().clone()
        };
        let mut expected = of_field(&[]);
        expected.retain(|exemplar| exemplar["field"] == field);
        assert!(!expected.is_empty());
        assert_eq!(of_field(&[&format!("calls.{field}")]), expected);
    }

    let refused = Running::start(&["stats", name, "--percentiles", "101"]).wait();
    assert!(refused.stderr.contains("from 0 to 100"), "{}", refused.stderr);
}

#[test]
fn diff_gives_the_percentiles_of_what_came_after_a_restore() {
    let place = Place::new();
    let [name, file, again] = ["shop", "saved.json", "again"].map(|name| place.path(name));
    serve(&Segment::create(&name).unwrap());
    run(&["save", &name, &file]);
    run(&["restore", &again, &file]);
    let segment = Segment::open(&again).unwrap();
    let definition = segment.reader().kind("calls").unwrap().unwrap().definition;
    segment.register_definition(definition).unwrap().update(&["/a", "h"], |m| m.observe(0, 3.0));
    let table = rows(&run(&["diff", &file, &again]));
    let row = table.iter().find(|row| row.contains("time 500 501 +1")).expect("the change");
    assert!(row.contains("3s 2.95s 2.95s"), "{row}");
}
