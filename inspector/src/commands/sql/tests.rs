//! Statements on a made-up recording. `tests/cli/queries.rs` has a segment and a snapshot file.

use serde_json::{Value as Json, json};

use super::views::VIEWS;
use crate::incident::{Incident, run};

const MANUAL: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/sql.md"));

/// The rows, or the error.
fn ask(incident: &Incident, statement: &str, options: &[&str]) -> Result<Json, String> {
    let answer = run(&[&["sql", &incident.file, statement, "--json"], options].concat())?;
    Ok(serde_json::from_str(&answer).unwrap())
}

#[test]
fn the_views_of_a_period_agree_with_what_happened_in_it() {
    let incident = Incident::new("");
    let (truth, later) = (&incident.truth, ["--from", "2027-01-15T08:01:40", "--step", "10s"]);
    let slow = "route = '/orders/{id}' AND wait = 'db:select'";
    let failed = "kind = 'shop_http_requests' AND labels ->> 'status' = '500'";
    for (statement, expected) in [
        (format!("sum(seconds) FROM profile WHERE {slow}"), truth.slow_seconds),
        (format!("sum(seconds) FROM load WHERE {slow}"), truth.slow_seconds),
        (format!("count(*) FROM samples WHERE {slow}"), truth.slow_seconds),
        ("count(*) FROM samples".into(), truth.busy_seconds),
        (format!("sum(value) FROM totals WHERE {failed}"), truth.errors),
        (format!("sum(value) FROM changes WHERE {failed}"), truth.errors),
        ("sum(count) FROM totals".into(), truth.requests),
        // One of the ten steps is the gap.
        ("count(DISTINCT time) FROM load".into(), 9),
        ("round(sum(slots)) FROM profile".into(), 8),
        ("count(*) FROM usage".into(), 9 * 8),
        ("count(*) FROM slots".into(), 0),
        // No column of the second view is named.
        ("count(d.id) FROM departures d JOIN requests USING (pid)".into(), 3),
    ] {
        let found = ask(&incident, &format!("SELECT (SELECT {statement}) AS n"), &later).unwrap();
        assert_eq!(found[0]["n"].as_f64(), Some(expected as f64), "{statement}");
    }
    let deaths = "SELECT time, cause, route, round(activity_seconds) AS age
                  FROM departures JOIN requests ON departure = id WHERE signal = 11";
    let crash = json!({ "time": "2027-01-15T08:03:00Z", "cause": "signal", "route": "/orders/{id}", "age": 30.0 });
    assert_eq!(ask(&incident, deaths, &[]), Ok(json!([crash])));
    let odd = ask(&incident, "SELECT 1", &["--step", "1500ms"]);
    assert!(odd.unwrap_err().contains("whole number of seconds"));

    let busy =
        |view| ask(&incident, &format!("SELECT sum(seconds) FROM {view} WHERE NOT idle"), &[]);
    let by_second = busy("profile").unwrap();
    incident.age();
    assert_eq!(busy("load"), Ok(by_second));
    assert!(ask(&incident, "SELECT 1", &["--step", "10s"]).unwrap_err().ends_with("try 1m00s"));
}

#[test]
fn the_manual_has_every_column_and_each_of_its_queries_finds_something() {
    for view in &VIEWS {
        let row = MANUAL.lines().find(|line| line.starts_with(&format!("| `{}` |", view.name)));
        let columns = Vec::from_iter(view.columns().map(|name| format!("`{name}`"))).join(", ");
        assert!(row.unwrap().contains(&columns), "{columns}");
    }
    let (incident, queries) = (Incident::new(""), Vec::from_iter(MANUAL.split("```sql\n").skip(1)));
    assert!(queries.len() >= 5);
    for query in queries.into_iter().map(|rest| rest.split_once("```").unwrap().0) {
        assert_ne!(ask(&incident, query, &[]).unwrap(), json!([]), "{query}");
    }
}
