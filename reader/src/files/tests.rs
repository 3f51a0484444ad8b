use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value as Json, json};

use crate::sample::{at, series, snapshot, values};
use crate::*;

fn to_text(snapshot: &Snapshot) -> String {
    let mut text = Vec::new();
    snapshot.write_json(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn to_json(snapshot: &Snapshot) -> Json {
    serde_json::from_str(&to_text(snapshot)).unwrap()
}

fn read(text: impl ToString) -> Result<Snapshot, FileError> {
    Snapshot::read_json(text.to_string().as_bytes())
}

fn mode(path: &std::path::Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn extreme_values_come_back_exactly() {
    let mut saved = snapshot();
    let floats = [f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 5e-324, 0.1 + 0.2];
    let arbitrary = (1..2000u64).map(|n| f64::from_bits(n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let floats = floats.into_iter().chain(arbitrary.filter(|x| !x.is_nan()));
    for (n, float) in floats.enumerate() {
        let total = values(u64::MAX - 1, [u64::MAX, 0, 1], float, i64::MIN + 1, float);
        let route = format!("\"\\\n\0\u{1b}日本🦀{n}");
        saved.kinds[0].series.push(series(&route, total));
    }
    let overflow = &mut saved.kinds[0].series[0];
    (overflow.overflow, overflow.labels) = (true, Vec::new());
    overflow.reset_at = Some(at(50));
    overflow.text = Some("SELECT 1".into());
    assert_eq!(read(to_text(&saved)).unwrap(), saved);
}

#[test]
fn a_reformatted_and_reordered_file_loads() {
    let mut saved = snapshot();
    saved.kinds.push(saved.kinds[0].clone());
    saved.kinds[1].definition.name = "rpc".into();
    let mut json = to_json(&saved);
    json["kinds"][0]["series"].as_array_mut().unwrap().reverse();
    json["kinds"].as_array_mut().unwrap().reverse();
    json["kinds"][0]["added_later"] = json!([1]);
    assert_eq!(json["taken_at"], "2027-01-15T08:01:40.123456789Z");
    json["taken_at"] = json!("2027-01-15 13:31:40.123456789+05:30");
    json.sort_all_objects();
    let text = format!("\u{feff}\n{json:#}\n").replace('\n', "\r\n");
    saved.kinds[0].series.reverse();
    // As jq writes whole floats.
    assert_eq!(read(text.replace(": 2.0", ": 2")).unwrap(), saved);
}

#[test]
fn reordered_fields_keep_their_values() {
    let mut json = to_json(&snapshot());
    json["kinds"][0]["fields"].as_array_mut().unwrap().reverse();
    let http = read(json).unwrap().kinds.remove(0);
    assert_eq!(http.definition.fields[3].name, "requests");
    assert_eq!(http.series[0].total[3], Value::Unsigned(10));
}

#[test]
fn a_file_cut_off_anywhere_is_refused_as_such() {
    let text = to_text(&snapshot());
    for length in 0..text.trim_end().len() {
        let error = read(&text[..length]).unwrap_err();
        assert!(matches!(error.kind(), FileErrorKind::CutOff), "{error}");
    }
}

#[test]
fn no_flipped_bit_changes_a_count_unnoticed() {
    let saved = snapshot();
    let text = to_text(&saved).into_bytes();
    for bit in 0..text.len() * 8 {
        let mut damaged = text.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        if let Ok(loaded) = Snapshot::read_json(&damaged[..]) {
            assert_eq!(loaded.kinds[0].series, saved.kinds[0].series, "bit {bit}");
        }
    }
}

#[test]
fn an_inconsistent_file_is_refused_with_its_cause() {
    let good = to_json(&snapshot());
    let http = &good["kinds"][0];
    let total = "/kinds/0/series/0/total";
    #[rustfmt::skip]
    let cases = [
        ("/format", json!("other"), "not a shmstat snapshot"),
        ("/version", json!(3), "format version 3, and this shmstat reads up to version 2; upgrade"),
        ("/version", json!("1"), "no valid version"),
        ("/taken_at", json!("noon"), "expected a time such as"),
        ("/taken_at", json!("1969-12-31T23:59:59Z"), "expected a time such as"),
        ("/kinds", json!([http, http]), r#"kind "http" is there twice"#),
        ("/kinds/0/labels", json!(["a", "a"]), r#"label "a" is there twice"#),
        ("/kinds/0/evict_by", json!("calls"), "which is not a field"),
        ("/kinds/0/fields/2/name", json!("requests"), r#"field "requests" is there twice"#),
        ("/kinds/0/fields/0/type", json!("meter"), r#"its type cannot be "meter""#),
        ("/kinds/0/fields/1/bounds", json!([1, 1]), "its bounds do not rise"),
        ("/kinds/0/series/1/labels", json!(["/"]), r#"series ["/"] is there twice"#),
        ("/kinds/0/series/1/labels", json!([]), "wrong number of labels"),
        (total, json!({}), r#"series ["/"], total: "requests" is missing"#),
        (total, json!({"extra": 1}), r#"no field "extra""#),
        (&format!("{total}/requests"), json!(-1), "not an unsigned 64-bit integer"),
        (&format!("{total}/requests"), json!(1.5), "not an unsigned 64-bit integer"),
        (&format!("{total}/requests"), json!(1e17), "not an unsigned 64-bit integer"),
        (&format!("{total}/open"), json!(u64::MAX), "not a signed 64-bit integer"),
        (&format!("{total}/latency/counts"), json!([1, 2]), "a histogram with 3 counts"),
        (&format!("{total}/requests"), json!(11), "its checksum does not match"),
    ];
    for (pointer, value, cause) in cases {
        let mut json = good.clone();
        *json.pointer_mut(pointer).unwrap() = value;
        let message = read(json).unwrap_err().to_string();
        assert!(message.contains(cause), "{pointer}: {message}");
    }
}

#[test]
fn an_edited_kind_loads_without_its_checksum() {
    let mut json = to_json(&snapshot());
    json["kinds"][0]["series"][0]["total"]["requests"] = json!(11);
    json["kinds"][0].as_object_mut().unwrap().remove("checksum");
    let loaded = read(json).unwrap();
    assert_eq!(loaded.kinds[0].series[0].total[0], Value::Unsigned(11));
}

#[test]
fn an_endless_stream_of_something_else_is_refused() {
    let error = Snapshot::read_json(std::io::repeat(0)).unwrap_err();
    assert!(matches!(error.kind(), FileErrorKind::Foreign));
}

#[test]
fn a_new_file_is_private_and_a_replaced_one_keeps_its_mode_and_links() {
    let directory = tempfile::tempdir().unwrap();
    let (path, link) = (directory.path().join("a"), directory.path().join("link"));
    let mut saved = snapshot();
    saved.save(&path).unwrap();
    assert_eq!(mode(&path), 0o600);

    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    saved.taken_at = at(200);
    saved.save(&link).unwrap();
    assert_eq!((mode(&path), Snapshot::load(&path).unwrap()), (0o640, saved));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn a_save_that_fails_halfway_leaves_the_old_file_and_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a");
    snapshot().save(&path).unwrap();
    let mut unwritable = snapshot();
    unwritable.kinds[0].created_at = std::time::UNIX_EPOCH - std::time::Duration::from_secs(1);
    unwritable.save(&path).unwrap_err();
    assert_eq!(Snapshot::load(&path).unwrap(), snapshot());
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_checkpoint_replaces_only_the_totals_that_it_carries_on() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a");
    let mut first = snapshot();
    first.save_checkpoint(&path).unwrap();
    first.taken_at = at(200);
    first.save_checkpoint(&path).unwrap();

    let mut second = snapshot();
    second.segment.id = 7;
    for restored_as_of in [None, Some(at(100))] {
        second.segment.restored_as_of = restored_as_of;
        let error = second.save_checkpoint(&path).unwrap_err();
        assert!(matches!(error.kind(), FileErrorKind::OtherSegment));
        assert_eq!(Snapshot::load(&path).unwrap(), first);
    }
    second.segment.restored_as_of = Some(at(200));
    second.save_checkpoint(&path).unwrap();
    assert_eq!(Snapshot::load(&path).unwrap(), second);

    fs::write(&path, "{\"format\":").unwrap();
    second.save_checkpoint(&path).unwrap_err();
    assert_eq!(fs::read_to_string(&path).unwrap(), "{\"format\":");
}
