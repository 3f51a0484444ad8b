//! The exporter against a real Prometheus that asks for protobuf.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use serde_json::{Value as Json, json};
use shmstat::{Combine, Definition, ExportedType, Field, Segment};
use shmstat_test_support::fork;

use crate::exponential_pages::VERBATIM;
use crate::exposing::{certificate, file};
use crate::scraping::{Prometheus, have, patiently, serve_regardless};
use crate::serve::Listening;
use crate::support::*;

const FEATURES: &str = "native-histograms,exemplar-storage";

/// Every sort of family that a page could have before it had exponential histograms.
fn record_every_sort(segment: &Segment) {
    let level = |name| Field::gauge(name, Combine::Max).float();
    let bounds = [-2.5e6, -0.0, 2.5e-5, 0.5, 1.0, 1e6, 1e21];
    let numbers = [
        Field::counter("calls").unit("bytes"),
        level("level").unit("seconds"),
        level("build").exported_type(ExportedType::Info),
        level("phase").exported_type(ExportedType::StateSet),
        Field::gauge("each", Combine::Each),
        Field::counter("float").float(),
    ];
    let histograms = [
        Field::histogram("usual", [0.0, 2.5e-5, 1.0, 999_999.0, 1e6, 1e21]).unit("bytes"),
        Field::histogram("signed", bounds),
        Field::histogram("halfway", [2f64.powi(-25)]),
        Field::histogram("boundless", []),
        Field::histogram("summary", []).exported_type(ExportedType::Summary),
        Field::histogram("observed", [-2.5e6, 1.0]).exported_name("of_python"),
    ];
    let verbatim = |name: &str, field| {
        Definition::new(name.replace(':', ".")).help(format!("{VERBATIM}{name}")).field(field)
    };
    let kind = |name, fields: [Field; 6]| {
        fields.into_iter().fold(Definition::new(name), Definition::field)
    };
    for (definition, observes) in [
        (kind("odd", numbers), false),
        (kind("sizes", histograms), true),
        (verbatim("bare:calls", Field::counter("value")), false),
        (verbatim("hits_total", Field::counter("value")), false),
        (verbatim("as_rust", Field::histogram("value", bounds)), true),
    ] {
        let fields = 0..definition.fields.len();
        let kind =
            segment.register_definition(definition.label("text").label("odd_phase")).unwrap();
        for text in ["", "\"\\\n é"] {
            kind.update(&[text, "on"], |update| {
                for field in fields.clone() {
                    if observes { update.observe(field, 0.75) } else { update.add(field, 2) }
                }
            });
        }
        kind.update(&["empty", "on"], |update| {
            if !observes {
                update.add(0, 0)
            }
        });
    }
    let unused = Definition::new("unused").field(Field::histogram("empty", [1.0]));
    segment.register_definition(unused).unwrap();
    let labelled = Definition::new("no_series").label("a").field(Field::histogram("at_all", [1.0]));
    segment.register_definition(labelled).unwrap();
}

/// The labels and value of each of the program's series.
fn series(prometheus: &Prometheus, target: SocketAddr) -> BTreeMap<String, Json> {
    let query = format!("{{instance='{target}',__name__!~'up|scrape_.*|shmstat_.*|new_empty'}}");
    let entry = |mut series: Json| {
        series["metric"]["instance"].take();
        (series["metric"].to_string(), series["value"][1].take())
    };
    prometheus.query(&query).into_iter().map(entry).collect()
}

#[test]
fn protobuf_gives_prometheus_every_series_that_text_gave_it() {
    if !have(&["prometheus"]) {
        return;
    }
    let place = Place::new();
    let segment = place.open();
    record_every_sort(&segment);
    let text = serve_regardless(run(&["metrics", &place.segment]));
    let new = Definition::new("new").field(Field::exponential("empty"));
    segment.register_definition(new).unwrap();
    let exporter = Listening::start(&["serve", &place.segment]);
    let prometheus = Prometheus::with(FEATURES, json!({}), &[exporter.address, text]);

    // Only protobuf can have brought this.
    assert_eq!(prometheus.numbers("histogram_count(new_empty)"), [0.0]);
    let (before, after) = (series(&prometheus, text), series(&prometheus, exporter.address));
    let halfway = "2.9802322387695313e-08";
    for le in [halfway, "1", "1.0", "1000000", "1e+06", "-2500000.0", "-2.5e+06", "-0.0", "-0"] {
        assert!(before.keys().any(|labels| labels.contains(&format!("\"le\":\"{le}\""))), "{le}");
    }
    assert_eq!(after, before);
}

/// The value that a `share` of the observations are below. They span three decades evenly.
fn latency(share: f64) -> f64 {
    1e-4 * 1000f64.powf(share)
}

#[test]
fn prometheus_has_right_quantiles_and_exemplars_and_sees_no_reset_while_workers_are_killed() {
    if !have(&["prometheus", "openssl"]) {
        return;
    }
    let place = Place::new();
    let segment = place.open();
    let fields =
        [Field::counter("calls"), Field::exponential("time"), Field::histogram("fixed", [0.01])];
    let definition = fields.into_iter().fold(Definition::new("db"), Definition::field);
    let kind = segment.register_definition(definition).unwrap();
    let ([cert, key], token) = (certificate(&place, "ours"), file(&place, "token", "hush\n"));
    let options = ["--tls-cert", &cert, "--tls-key", &key, "--bearer-token-file", &token];
    let exporter = Listening::start(&[&["serve", &place.segment], &options[..]].concat());
    let job = json!({
        "scheme": "https",
        "tls_config": { "ca_file": cert },
        "authorization": { "credentials_file": token },
    });
    let prometheus = Prometheus::with(FEATURES, job, &[exporter.address]);

    let worker = || {
        let mut child = fork(|parent| {
            let trace = std::process::id().to_string();
            for turn in 0u64.. {
                // Each thousand has every share once, and any part of a thousand is spread evenly.
                let value = latency(((turn * 617 % 1000) as f64 + 0.5) / 1000.0);
                kind.update_with_exemplar(&[], &[("trace_id", &trace)], |update| {
                    update.add(0, 1);
                    (1..3).for_each(|field| update.observe(field, value));
                });
                if turn == 1000 {
                    parent.report();
                }
            }
        });
        child.await_pause();
        child
    };
    let mut killed = Vec::new();
    patiently("Prometheus has watched many kills", || {
        let workers = [worker(), worker()];
        thread::sleep(Duration::from_millis(20));
        killed.extend(workers.map(|worker| worker.pid().to_string()));
        (prometheus.number("changes(db_calls_total[1h])") >= 6.0).then_some(())
    });
    let calls = totals(&place.segment, "db.calls")[0].as_f64().unwrap();
    patiently("Prometheus has the final counts", || {
        (prometheus.number("histogram_count(db_time)") == calls).then_some(())
    });

    for share in [0.01, 0.5, 0.9, 0.99] {
        for of in ["db_time", "rate(db_time[1m])"] {
            let found = prometheus.number(&format!("histogram_quantile({share}, {of})"));
            assert!((found / latency(share) - 1.0).abs() < 0.05, "{found} at {share} of {of}");
        }
    }

    // This version's `resets` passes over native histograms.
    let (scrapes, mut before) = (prometheus.query("db_time[1h]"), HashMap::new());
    for scrape in scrapes[0]["histograms"].as_array().unwrap() {
        let buckets = scrape[1]["buckets"].as_array().into_iter().flatten();
        let count = |bucket: &Json| bucket[3].as_str().unwrap().parse::<f64>().unwrap();
        let now = HashMap::<_, _>::from_iter(buckets.map(|it| (it[2].to_string(), count(it))));
        assert!(before.iter().all(|(bound, count)| now.get(bound) >= Some(count)), "{scrape}");
        before = now;
    }
    assert_eq!(before.values().sum::<f64>(), calls);
    for name in ["db_calls_total", "db_fixed_bucket"] {
        assert_eq!(prometheus.numbers(&format!("max(resets({name}[1h]))")), [0.0], "{name}");
    }

    for name in ["db_calls_total", "db_fixed_bucket", "db_time"] {
        let found = prometheus.ask(&format!("/api/v1/query_exemplars?query={name}"));
        let exemplars = found[0]["exemplars"].as_array().expect(name);
        let is_ours = |it: &Json| killed.iter().any(|pid| it["labels"]["trace_id"] == **pid);
        assert!(!exemplars.is_empty() && exemplars.iter().all(is_ours), "{found}");
    }
}
