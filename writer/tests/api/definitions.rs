//! Declaring kinds: by derive and by builder, and what is refused.

use shmstat::{Buckets, Combine, Definition, Field, Gauge};

use crate::*;

#[test]
fn the_derive_gives_what_the_builder_would() {
    const BOUNDS: &[f64] = &[1.0, 2.0];
    /// Work done
    /// in the background.
    ///
    /// Not help.
    #[derive(Kind)]
    #[kind(labels = Request, role_label, series_limit = 5, evict_by = r#loop, transient)]
    struct BackgroundJobs {
        /// Rounds.
        r#loop: Counter<f64>,
        #[field(name = "size", unit = "bytes", buckets = BOUNDS, exported_name = "job:size")]
        sizes: Histogram,
        #[field(combine = max, outlives)]
        peak: Gauge,
        wait: Histogram,
    }
    let expected = Definition::new("background_jobs")
        .help("Work done in the background.")
        .role_label()
        .label("route")
        .label("status")
        .series_limit(5)
        .evict_by("loop")
        .transient()
        .field(Field::counter("loop").float().help("Rounds."))
        .field(Field::histogram("size", BOUNDS).unit("bytes").exported_name("job:size"))
        .field(Field::gauge("peak", Combine::Max).outlives())
        .field(Field::histogram("wait", shmstat::DEFAULT_BUCKETS));
    assert_eq!(expected.labels, ["route", "status", "role"]);

    let segment = segment();
    segment.register::<BackgroundJobs>().unwrap();
    assert_eq!(kind(&segment, "background_jobs").definition, expected);
}

#[test]
fn derive_errors_point_at_their_cause() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
fn typed_and_dynamic_handles_record_to_the_same_series() {
    let segment = segment();
    let (typed, dynamic) = (
        segment.register::<Http>().unwrap(),
        segment.register_definition(Http::definition()).unwrap(),
    );
    for _ in 0..3 {
        typed.update(CART, |m| m.requests.inc());
        dynamic.update(&["/cart", "200"], |update| update.add(0, 10));
    }
    assert_eq!(parts(&segment, "http", &["/cart", "200"])[0], 33);
}

#[test]
fn a_dynamic_update_converts_numbers_and_refuses_what_does_not_suit_a_field() {
    let fields = [
        Field::counter("count"),
        Field::counter("float").float(),
        Field::gauge("level", Combine::Sum),
        Field::histogram("sizes", [1.0]),
        Field::minimum("least"),
        Field::maximum("greatest").float(),
    ];
    let segment = segment();
    let all = segment
        .register_definition(fields.into_iter().fold(Definition::new("all"), Definition::field))
        .unwrap()
        .series(&[]);
    all.update(|update| {
        (0..20).for_each(|_| update.add(0, 2.0));
        update.add(1, 3);
        update.set(2, 5);
        update.add(2, -7);
        update.observe(3, 1);
        update.observe(4, -4);
        update.observe(5, 6);
    });
    all.update(|update| {
        update.add(0, 0.5);
        update.add(0, -1);
        update.add(1, -1);
        update.set(0, 1);
        update.set(2, u64::MAX);
        update.add(3, 1);
        update.observe(5, f64::NAN);
    });
    all.add(6, 1);
    let sizes = Value::Histogram(Buckets::new(vec![1, 0], 1.0));
    let expected = [
        Value::Unsigned(40),
        Value::Float(3.0),
        Value::Signed(-2),
        sizes,
        Value::Signed(-4),
        Value::Float(6.0),
    ];
    assert_eq!(series(&segment, "all", &[]).total, expected);
    assert_eq!(snapshot(&segment).shortages.values, 8);
}

#[test]
fn a_held_dynamic_series_of_one_counter_converts_and_refuses_as_any_other() {
    let cases = [
        (Field::counter("count"), [Value::Unsigned(6), Value::Unsigned(4)], 5),
        (Field::counter("count").float(), [Value::Float(6.5), Value::Float(4.0)], 4),
    ];
    for (field, [before_reset, after_reset], refused) in cases {
        let segment = segment();
        let lone = segment.register_definition(Definition::new("lone").field(field)).unwrap();
        let lone = lone.series(&[]);
        lone.add(0, 1);
        lone.add(0, 2);
        for amount in [3.0, 0.5, -1.0, f64::NAN] {
            lone.add(0, amount);
        }
        lone.add(0, -1);
        lone.add(1, 1);
        assert_eq!(series(&segment, "lone", &[]).total, [before_reset]);
        assert_eq!(snapshot(&segment).shortages.values, refused);

        segment.reset(&shmstat::Selection::kind("lone")).unwrap();
        lone.add(0, 2);
        lone.add(0, 2);
        assert_eq!(series(&segment, "lone", &[]).total, [after_reset]);
    }
}

#[test]
fn the_wrong_number_of_labels_overflows_and_free_labels_come_in_pairs() {
    let segment = segment();
    let free = segment
        .register_definition(Definition::new("free").free_labels().field(Field::counter("count")))
        .unwrap();
    for labels in [&[][..], &["a", "1"], &["a", "1", "b", "2"], &["a"]] {
        free.update(labels, |update| update.add(0, 1));
    }
    let free = kind(&segment, "free");
    let labels: Vec<Vec<_>> = free
        .series
        .iter()
        .filter(|series| !series.overflow)
        .map(|series| free.labels_of(series).collect())
        .collect();
    assert_eq!(labels, [vec![], vec![("a", "1")], vec![("a", "1"), ("b", "2")]]);
    assert_eq!((grand_total(&free), snapshot(&segment).shortages.labels), (4, 1));
}

#[test]
fn a_bad_definition_is_refused_with_its_cause_and_leaves_nothing() {
    let with = |field| Definition::new("bad").field(field);
    let counter = || with(Field::counter("count"));
    let cases = [
        (Definition::new("bad"), "no fields"),
        (Definition::new("").field(Field::counter("count")), "its name is empty"),
        (counter().field(Field::minimum("count")), "two fields called \"count\""),
        (counter().label("a.b").label("a_b"), "label \"a_b\" twice"),
        (counter().label("__name__"), "reserved"),
        (counter().evict_by("calls"), "not one of its counters"),
        (counter().help("x".repeat(30_000)), "the limit is 20000"),
        (with(Field::counter("a\n")), "control character"),
        (with(Field::counter("count").exported_name("1st")), "cannot be exported as \"1st\""),
        (with(Field::histogram("size", [2.0, 1.0])), "not finite and rising"),
        (with(Field::histogram("size", [f64::INFINITY])), "not finite and rising"),
        (
            with(Field::histogram("size", (0..2000).map(f64::from).collect::<Vec<_>>())),
            "the limit is 1024",
        ),
        (with(Field::histogram("size", [1.0])).label("le"), "needed to export field \"size\""),
        (
            with(Field::histogram("size", [1.0])).field(Field::minimum("size_sum")),
            "both be exported as \"bad_size_sum\"",
        ),
        (with(Field::gauge("level", Combine::Each).outlives()), "cannot outlive"),
    ];
    let segment = segment();
    for (definition, cause) in cases {
        let complaint = complaint(segment.register_definition(definition));
        assert!(complaint.contains(cause), "{complaint}");
    }
    assert!(snapshot(&segment).kinds.is_empty());
}

#[test]
fn the_widest_definition_works() {
    let segment = segment();
    let bounds: Vec<f64> = (0..1022).map(f64::from).collect();
    let wide = segment
        .register_definition(
            Definition::new("wide").label("id").field(Field::histogram("size", bounds)),
        )
        .unwrap();
    shmstat_test_support::in_child(|| {
        (0..10).for_each(|id| wide.update(&[&id.to_string()], |update| update.observe(0, 1021.5)))
    });
    assert_tidy(&segment);
    assert_eq!(series(&segment, "wide", &["9"]).total[0].as_buckets().unwrap().counts[1022], 1);
}

#[test]
fn a_name_that_another_kind_exports_is_refused_until_that_kind_is_removed() {
    let segment = segment();
    segment.register::<Http>().unwrap();
    let rival =
        || Definition::new("http_latency").field(Field::gauge("seconds_count", Combine::Sum));
    assert!(
        complaint(segment.register_definition(rival()))
            .contains("kind \"http\" exports \"http_latency_seconds_count\" too")
    );
    segment.remove(&shmstat::Selection::kind("http")).unwrap();
    segment.register_definition(rival()).unwrap();
}
