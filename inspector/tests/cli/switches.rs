//! `switch` and `waits`.

use serde_json::json;

use crate::support::*;

#[test]
fn switch_turns_off_what_is_named_and_every_view_says_so() {
    let place = Place::new();
    let (segment, name) = (place.open(), place.segment.as_str());
    jobs(&segment, 1);
    request(&segment, "/", 200, 0.1);
    let off = run(&["switch", name, "off", "j*", "--waits"]);
    assert_eq!(rows(&off), ["SWITCH IS", "waits off", "kind jobs off"]);
    jobs(&segment, 10);
    assert_eq!(totals(name, "jobs.done"), json!([1]));

    let all = ["SWITCH IS", "activities on", "waits off", "kind http on", "kind jobs off"];
    assert_eq!(rows(&run(&["switch", name])), all);
    assert_eq!(
        json(&["switch", name]),
        json!({"switched_off": {"activities": false, "waits": true, "kinds": ["jobs"]}})
    );
    assert_row(&run(&["info", name]), "Switched off waits, kind jobs");
    assert!(Running::start(&["ps", name]).wait().stderr.contains("switched off: waits"));
    assert!(
        run(&["metrics", name]).contains(r#"shmstat_switched_off{switch="kind",kind="jobs"} 1"#)
    );
    let file = place.path("saved.json");
    run(&["save", name, &file]);
    assert_row(&run(&["info", &file]), "Switched off waits, kind jobs");

    run(&["switch", name, "on", "*", "--waits", "--activities"]);
    jobs(&segment, 100);
    assert_eq!(totals(name, "jobs.done"), json!([101]));
    assert!(!run(&["metrics", name]).contains("switched_off{"));
}

#[test]
fn switch_changes_nothing_unless_it_is_told_all_of_what_and_which_way() {
    let place = Place::new();
    let name = place.segment.as_str();
    jobs(&place.open(), 1);
    fails(&["switch", name, "off", "job", "--waits"], &["job"]);
    fails(&["switch", name, "off", "activities"], &["--activities"]);
    for args in [&["off"][..], &["--waits"], &["jobs"]] {
        assert_eq!(Running::start(&[&["switch", name], args].concat()).wait().code, Some(2));
    }
    assert_eq!(
        json(&["switch", name]),
        json!({"switched_off": {"activities": false, "waits": false, "kinds": []}})
    );
}

#[test]
fn waits_lists_each_event_with_its_help_as_text() {
    let place = Place::new();
    let segment = place.open();
    let flush = segment.wait_event_with_help("wal:flush", "The \x1b[2J log.").unwrap();
    segment.wait_event("db:query").unwrap();
    let _waiting = flush.enter();
    assert_eq!(
        rows(&run(&["waits", &place.segment])),
        [
            "WAIT NOW MEANING",
            "db:query 0 Waiting for a database to answer.",
            r"wal:flush 1 The \u{1b}[2J log."
        ]
    );
    let flush = json!({"wait": "wal:flush", "now": 1, "help": "The \x1b[2J log."});
    assert_eq!(json(&["waits", &place.segment])[1], flush);
}
