//! Segments with private texts, and files without secrets.

use std::fs;

use serde_json::json;
use shmstat::{Definition, Field, Segment};
use shmstat_test_support::eventually;

use crate::support::*;

fn server(place: &Place) -> Segment {
    let segment = Segment::options().private_texts().create(&place.segment).unwrap();
    let sql = Definition::new("sql").label("id").field(Field::counter("calls"));
    let sql = segment.register_definition(sql).unwrap();
    sql.update_with_text(&["1"], "SELECT hunter2", |update| update.add(0, 77));
    segment.set_data("sql", b"plans").unwrap();
    segment.state("active").unwrap().set();
    segment.set_attribute("client", "hunter2");
    std::mem::forget(segment.activity("GET /hunter2"));
    segment
}

fn key(place: &Place) -> String {
    let id = json(&["info", &place.segment])["segment"]["id"].clone();
    place.path(&format!(".shmstat-key-{}", id.as_str().unwrap()))
}

#[test]
fn without_the_key_commands_work_and_say_that_texts_are_withheld() {
    let place = Place::new();
    let (_server, name, file) = (server(&place), &place.segment, &place.path("saved.json"));
    assert!(
        run(&["ps", name]).contains("GET /hunter2") && run(&["stats", name]).contains("hunter2")
    );
    fs::remove_file(key(&place)).unwrap();
    let commands: [(&[&str], _); 5] = [
        (&["ps", name], "active"),
        (&["stats", name], "77"),
        (&["profile", name, "--for", "100ms", "--by", "state,activity"], "active"),
        (&["info", name], "Texts"),
        (&["save", name, "-"], "77"),
    ];
    for (args, shown) in commands {
        let output = Running::start(args).wait();
        let all = format!("{}{}", output.stdout, output.stderr);
        assert!(output.code == Some(0) && output.stdout.contains(shown), "{output:?}");
        assert!(all.contains("withheld") && !all.contains("hunter2"), "{output:?}");
    }
    let exporter = Running::start(&["serve", name, "--listen", "127.0.0.1:0"]);
    eventually("the exporter says so", || exporter.stderr().contains("withheld").then_some(()));
    assert!(run(&["metrics", name]).contains("sql_calls_total{id=\"1\"} 77"));
    fails(&["save", name, file, "--checkpoint"], &["withheld", "without secrets"]);
    run(&["save", name, file, "--checkpoint", "--without-secrets"]);
}

#[test]
fn a_rebuild_keeps_texts_private_and_data_whole_and_a_file_can_do_without_both() {
    let place = Place::new();
    let (server, name, file) = (server(&place), &place.segment, &place.path("saved.json"));
    server
        .register_definition(Definition::new("cache").field(Field::counter("hits")).transient())
        .unwrap();
    assert_eq!(
        json(&["save", name, file, "--checkpoint"])["kinds"],
        json!(["shmstat_data", "sql"])
    );
    let old_key = key(&place);
    run(&["rm", "--force", name]);
    assert!(!fs::exists(old_key).unwrap());
    run(&["restore", name, file]);
    assert!(fs::exists(key(&place)).unwrap() && run(&["stats", name]).contains("SELECT hunter2"));
    assert_eq!(place.open().data("sql").unwrap(), b"plans");

    run(&["save", file, file, "--without-secrets"]);
    assert!(!fs::read_to_string(file).unwrap().contains("hunter2"));
    let restored = Running::start(&["restore", &place.path("other"), file]).wait();
    assert!(
        restored.code == Some(0) && restored.stderr.contains("no series texts"),
        "{restored:?}"
    );
}
