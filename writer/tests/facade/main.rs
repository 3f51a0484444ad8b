//! The recorder for `metrics`. Every test of `suite` runs against each version of that crate.

mod differential;
mod scraped;

mod version_0_24 {
    use metrics_0_24 as metrics;
    include!("suite.rs");
}

mod version_0_25 {
    use metrics_0_25 as metrics;
    include!("suite.rs");
}

use shmstat::reader::prometheus::{Format, Page};
use shmstat::{MetricsRecorder, Segment};
use shmstat_test_support::{alone, in_child};

fn page(segment: &Segment) -> String {
    Page::new().kinds(&segment.reader().snapshot().unwrap()).encode(Format::Text)
}

fn samples(segment: &Segment) -> Vec<String> {
    page(segment).lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
}

#[test]
fn one_line_installs_it_for_both_versions_and_a_second_is_refused() {
    alone(|| {
        let segment = Segment::unnamed().unwrap();
        MetricsRecorder::new(&segment).install().unwrap();
        in_child(|| metrics_0_24::counter!("jobs").increment(1));
        metrics_0_25::counter!("jobs").increment(2);
        assert_eq!(samples(&segment), ["jobs_total 3"]);
        let refusal = MetricsRecorder::new(&segment).install().unwrap_err().to_string();
        assert!(refusal.contains("has a global recorder already"), "{refusal}");
    });
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let recorder = || MetricsRecorder::new(&Segment::unnamed().unwrap());
    for (refused, cause) in [
        (recorder().buckets("a", [2.0, 1.0]), "buckets for \"a\""),
        (recorder().buckets("*a*", [1.0]), "one * at most"),
        (recorder().exponential("a", 9), "from -4 to 8"),
        (recorder().series_limit("a", u32::MAX), "series limit for \"a\""),
    ] {
        let refusal = refused.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
