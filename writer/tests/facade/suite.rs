use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
    with_local_recorder,
};
use shmstat::{Combine, Definition, Field, MetricsRecorder, Segment, Selection};
use shmstat_test_support::{alone, in_child, linger};

use crate::{page, samples};

fn recording(test: impl FnOnce(&Segment)) {
    recording_with(Ok, test);
}

fn recording_with(
    set_up: impl FnOnce(MetricsRecorder) -> Result<MetricsRecorder, shmstat::Error>,
    test: impl FnOnce(&Segment),
) {
    let segment = Segment::unnamed().unwrap();
    with_local_recorder(&set_up(MetricsRecorder::new(&segment)).unwrap(), || test(&segment));
}

#[test]
fn counts_add_up_across_forks_also_through_handles_made_before() {
    recording_with(
        |recorder| recorder.buckets("wait", [1.0]),
        |segment| {
            let (held, waits) = (counter!("jobs", "queue" => "mail"), histogram!("wait"));
            held.increment(1);
            let work = || {
                held.increment(10);
                counter!("jobs", "queue" => "mail").increment(100);
                waits.record(0.5);
                histogram!("wait").record(2.0);
            };
            in_child(work);
            linger(work).kill();
            let _alive = linger(work);
            let expected = [
                r#"jobs_total{queue="mail"} 331"#,
                "wait_sum 7.5",
                "wait_count 6",
                r#"wait_bucket{le="1.0"} 3"#,
                r#"wait_bucket{le="+Inf"} 6"#,
            ];
            assert_eq!(samples(segment), expected);
        },
    );
}

#[test]
fn gauges_combine_as_set_up_and_go_with_their_process() {
    recording_with(
        |recorder| recorder.combine("*_peak", Combine::Max),
        |segment| {
            let work = |level: f64| {
                gauge!("open").increment(level + 1.0);
                gauge!("open").decrement(1.0);
                gauge!("open_peak").set(level);
            };
            let (_first, second) = (linger(|| work(2.0)), linger(|| work(5.0)));
            assert_eq!(samples(segment), ["open 7.0", "open_peak 5.0"]);
            second.kill();
            assert_eq!(samples(segment), ["open 2.0", "open_peak 2.0"]);
        },
    );
}

#[test]
fn a_description_shows_whether_it_comes_first_or_last_and_costs_no_count() {
    recording(|segment| {
        describe_counter!("early", Unit::Bytes, "Described first.");
        describe_gauge!("unused", "Never set.");
        counter!("early").increment(1);
        let held = histogram!("late");
        held.record(1.0);
        in_child(|| held.record(1.0));
        segment.fold().unwrap();
        describe_histogram!("late", Unit::Seconds, "Described last.");
        held.record(1.0);
        histogram!("late").record(1.0);
        let page = page(segment);
        for line in ["# HELP early_total Described first.", "# HELP late Described last."] {
            assert!(page.lines().any(|shown| shown == line), "{line} is not in {page}");
        }
        assert!(page.contains("late_count 4\n") && !page.contains("unused"), "{page}");
    });
}

#[test]
fn a_process_without_the_description_does_not_hide_it() {
    recording(|segment| {
        in_child(|| {
            describe_counter!("sent", Unit::Bytes, "Bytes sent.");
            counter!("sent").increment(1);
        });
        counter!("sent").increment(2);
        assert_eq!(page(segment).lines().next(), Some("# HELP sent_total Bytes sent."));
        assert_eq!(samples(segment), ["sent_total 3"]);
    });
}

#[test]
fn units_join_the_name_only_when_asked_and_only_once() {
    recording_with(
        |recorder| Ok(recorder.unit_suffixes()),
        |segment| {
            for name in ["read", "sent_total", "written_bytes"] {
                describe_counter!(name, Unit::Bytes, "");
                counter!(name).increment(1);
            }
            let expected = ["read_bytes_total 1", "sent_bytes_total 1", "written_bytes_total 1"];
            assert_eq!(samples(segment), expected);
        },
    );
}

#[test]
fn the_closest_pattern_chooses_the_buckets() {
    recording_with(
        |recorder| recorder.buckets("db.*", [1.0])?.buckets("db.read", [2.0])?.buckets("*", [3.0]),
        |segment| {
            ["db.read", "db.write", "http"].into_iter().for_each(|name| histogram!(name).record(0));
            let snapshot = segment.reader().snapshot().unwrap();
            let bounds = |name| snapshot.kind(name).unwrap().definition.fields[0].bounds().to_vec();
            assert_eq!(["db_write", "db_read", "http"].map(bounds), [[1.0], [2.0], [3.0]]);
        },
    );
}

#[test]
fn labels_may_differ_between_series_and_come_in_any_order() {
    recording(|segment| {
        counter!("a.b", "x" => "1", "http.method" => "\"é\n").increment(1);
        counter!("a.b", "http.method" => "\"é\n", "x" => "1").increment(2);
        counter!("a.b").increment(4);
        assert_eq!(samples(segment), ["a_b_total 4", r#"a_b_total{http_method="\"é\n",x="1"} 3"#]);
    });
}

#[test]
fn a_global_label_yields_to_a_series_own() {
    recording_with(
        |recorder| Ok(recorder.global_label("zone", "eu")),
        |segment| {
            counter!("jobs").increment(1);
            counter!("jobs", "zone" => "us").increment(2);
            assert_eq!(samples(segment), [r#"jobs_total{zone="eu"} 1"#, r#"jobs_total{zone="us"} 2"#]);
        },
    );
}

#[test]
fn no_name_is_refused_and_none_hides_another_kind() {
    recording(|segment| {
        let own = Definition::new("http").field(Field::counter("requests"));
        segment.register_definition(own).unwrap().series(&[]).add(0, 1);
        gauge!("http").set(2.0);
        counter!("http_requests").increment(3);
        counter!("shmstat_exits").increment(4);
        counter!("").increment(5);
        ["x", "y"].into_iter().for_each(|end| counter!("n".repeat(1000) + end).increment(6));
        let mut samples = samples(segment);
        samples.sort();
        let expected = [
            "__total 5",
            "exported_shmstat_exits_total 4",
            "http_gauge 2.0",
            "http_requests_counter_total 3",
            "http_requests_total 1",
        ];
        assert_eq!(samples[..5], expected);
        assert!(
            matches!(&samples[5..], [x, y] if x != y && x.ends_with(" 6") && y.ends_with(" 6"))
        );
    });
}

#[test]
fn absolute_raises_this_process_s_count_and_never_lowers_it() {
    recording(|segment| {
        let read = counter!("read");
        read.increment(3);
        read.absolute(10);
        read.absolute(7);
        read.increment(1);
        counter!("read").absolute(12);
        assert_eq!(samples(segment), ["read_total 12"]);
        in_child(|| read.absolute(5));
        assert_eq!(samples(segment), ["read_total 17"]);
    });
}

#[test]
fn absolute_adds_nothing_twice_after_a_view_is_restarted() {
    recording(|segment| {
        counter!("read").increment(100);
        segment.restart_view(segment.attach_id().unwrap()).unwrap();
        counter!("read").absolute(100);
        assert_eq!(samples(segment), ["read_total 100"]);
    });
}

#[test]
fn past_the_series_limit_the_total_stays_exact() {
    recording_with(
        |recorder| recorder.series_limit("hits", 1),
        |segment| {
            (0..100).for_each(|id| counter!("hits", "id" => id.to_string()).increment(1));
            let expected = [r#"hits_total{id="0"} 1"#, r#"hits_total{shmstat_overflow="true"} 99"#];
            assert_eq!(samples(segment), expected);
        },
    );
}

#[test]
fn a_removed_metric_starts_again_from_zero() {
    recording(|segment| {
        counter!("jobs").increment(5);
        segment.remove(&Selection::kind("jobs")).unwrap();
        assert_eq!(page(segment), "");
        counter!("jobs").increment(1);
        assert_eq!(samples(segment), ["jobs_total 1"]);
    });
}

#[test]
fn a_fork_beside_threads_that_make_new_metrics_goes_on_recording() {
    alone(|| {
        let segment = Segment::unnamed().unwrap();
        let recorder = MetricsRecorder::new(&segment);
        let count = |name: String| with_local_recorder(&recorder, || counter!(name).increment(1));
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..300).for_each(|id| count(format!("m{id}"))));
            }
            (0..300).for_each(|id| in_child(|| count(format!("m{id}"))));
        });
        let samples = samples(&segment);
        assert!(samples.len() == 300 && samples.iter().all(|line| line.ends_with("_total 3")));
    });
}

#[test]
fn the_longest_pattern_says_whether_a_histogram_is_exponential() {
    recording_with(
        |recorder| recorder.exponential("*", 3)?.buckets("size*", [1.0]),
        |segment| {
            in_child(|| histogram!("wait").record(2.0));
            histogram!("wait").record_many(0.5, 3);
            histogram!("size").record(1.0);
            let total = |name| segment.reader().series(name, &[]).unwrap().unwrap().series.total;
            assert_eq!(total("wait")[0].as_exponential().unwrap().positive, [(-8, 3), (8, 1)]);
            assert_eq!(total("size")[0].as_buckets().unwrap().counts, [1, 0]);
        },
    );
}
