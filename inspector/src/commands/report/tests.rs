//! Reports of a made-up recording. `tests/cli/queries.rs` has a segment and a snapshot file.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use shmstat_test_support::have;

use super::deaths;
use super::summary::Summary;
use crate::incident::{Incident, run};
use crate::recording::Recording;

/// The report from `second` on.
fn report(incident: &Incident, second: u64) -> String {
    let from = crate::units::time(crate::incident::at(second));
    run(&["report", &incident.file, "-o", "-", "--from", &from]).unwrap()
}

fn section<'a>(page: &'a str, id: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("<section id=\"{id}\">")).unwrap();
    rest.split_once("</section>").unwrap().0
}

#[track_caller]
fn assert_says(page: &str, id: &str, parts: &[&str]) {
    let spaced = section(page, id).replace("</td>", " ");
    let text = String::from_iter(spaced.split(['<', '>']).step_by(2));
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text:?}"));
}

#[test]
fn it_names_the_slow_route_the_leak_and_the_deaths_and_compares_with_the_calm_before() {
    let incident = Incident::new("");
    let (page, truth) = (report(&incident, 100), &incident.truth);
    assert!(page.contains("That is 1m40s, of which 10s was not recorded."));
    let findings = [
        &format!(
            "On average, {} of 8 slots",
            crate::units::number(truth.busy_seconds as f64 / 90.0)
        ),
        "The busiest route was /orders/{id}",
        "the period before is /orders/{id} in db:select",
        &format!("Of {} requests, {} (", truth.requests, truth.errors),
        "went to SELECT * FROM orders o JOIN lines",
        "Memory grew most during /export",
        "2 processes died (1 signal:SIGSEGV, 1 timeout). /orders/{id} was in flight in 2 of them.",
    ];
    assert_says(&page, "findings", &findings);
    let deaths = [
        "timeout 2027-01-15 08:02:40",
        "Process 4101 · worker · 2m40s old",
        "GET /orders/7 /orders/{id} db:select 30.1s GET /cart /cart redis:get 30.1s",
        "views.py",
        "cart.py",
        "not listed: 1 exit:0.",
    ];
    assert_says(&page, "deaths", &deaths);
    let slow = format!(" {:.2} ×", truth.slow_seconds as f64 / 90.0);
    assert_says(
        &page,
        "differences",
        &["08:00:00 to 2027-01-15 08:01:40", "Deaths 0 2 new", &slow],
    );
    for id in ["load", "latency", "memory"] {
        assert_says(&page, id, &["Not recorded: 2027-01-15 08:02:20 to 2027-01-15 08:02:30"]);
        assert_eq!(section(&page, id).matches("class=\"death\"").count(), 2);
    }
    assert!(!page.contains("NaN"));
    assert_says(
        &report(&incident, 0),
        "differences",
        &["Nothing was recorded in the period before"],
    );
}

#[test]
fn a_period_within_a_gap_makes_a_page_that_says_so() {
    let incident = Incident::new("");
    let within = ["--from", "2027-01-15T08:02:22", "--to", "2027-01-15T08:02:28"];
    let page = run(&[&["report", &incident.file, "-o", "-"], &within[..]].concat()).unwrap();
    assert!(page.contains("That is 6s, of which 6s was not recorded.") && !page.contains("NaN"));
    assert_says(&page, "routes", &["No routes were recorded."]);
}

#[test]
fn a_crash_loop_hides_no_other_death_and_each_cut_is_told() {
    let incident = Incident::new("");
    let recording = Recording::open(&incident.file).unwrap();
    let mut gone = recording.departures(recording.span().unwrap()).unwrap();
    gone[0].requests = vec![gone[0].slot.clone(); 150];
    (gone[0].requests_omitted, gone[0].stack) = (7, Some("frame\n".repeat(99) + &"x".repeat(9999)));
    gone.extend(vec![gone[1].clone(); 99]);
    let summary = Summary::new(&Default::default(), &recording.header, gone);
    let page = maud::html! { section #deaths { (deaths::section(&summary, 8)) } }.into_string();
    let cuts =
        ["30 of the 101 deaths", "100 of the 157 requests", "20 earlier lines", "xx…", "kept: 8."];
    assert_says(&page, "deaths", &cuts);
    assert_eq!(["<article>", "SIGSEGV"].map(|part| page.matches(part).count()), [30, 1]);
}

#[test]
fn in_chromium_hostile_text_stays_text_and_no_script_can_run() {
    if !have(&["chromium"]) {
        return;
    }
    let incident = Incident::new("\"'></title></svg><x-bad>&lt;\u{202e}");
    let path = |name| incident.folder.path().join(name);
    // As if escaping had failed.
    let script = "<script>document.body.append('It', 'Ran')</script>";
    fs::write(path("page.html"), report(&incident, 100) + script).unwrap();
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", path("profile").display()))
        .args(["--enable-logging=stderr", "--dump-dom"])
        .arg(path("page.html"))
        .envs(["HOME", "TMPDIR"].map(|name| (name, incident.folder.path())))
        .stdin(Stdio::null())
        .stdout(File::create(path("dom")).unwrap())
        .stderr(File::create(path("log")).unwrap());
    let status = chromium.status().unwrap();
    let [dom, log] = ["dom", "log"].map(|name| fs::read_to_string(path(name)).unwrap());
    assert!(status.success(), "{log}");

    assert!(!dom.contains("<x-bad") && !dom.contains('\u{202e}') && !dom.contains("ItRan"));
    let as_text = "\"'&gt;&lt;/title&gt;&lt;/svg&gt;&lt;x-bad&gt;&amp;lt;\\u{202e}";
    for (id, start) in [
        ("findings", "/orders/{id}"),
        ("load", "<title>db:select"),
        ("routes", "/cart"),
        ("statements", "WHERE o.id = ?"),
        ("deaths", "order.lines.all())"),
        ("differences", "db:select"),
    ] {
        assert!(section(&dom, id).contains(&format!("{start}{as_text}")), "{}", section(&dom, id));
    }
    // A style sheet that the policy refused, or a faulty path in a chart, would be here too.
    let complaints = Vec::from_iter(log.lines().filter(|line| line.contains(":CONSOLE")));
    assert!(matches!(complaints[..], [only] if only.contains("inline script")), "{complaints:#?}");
}
