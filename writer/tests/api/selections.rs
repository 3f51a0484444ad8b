//! Checked selections.

use shmstat::{Definition, Field, Selection};

use crate::*;

#[test]
fn a_checked_selection_names_what_is_wrong_and_changes_nothing() {
    let segment = segment();
    segment.register::<Hits>().unwrap();
    segment.register::<Http>().unwrap().update(CART, |m| m.requests.inc());
    let free = Definition::new("free").free_labels().field(Field::counter("count"));
    segment.register_definition(free).unwrap();
    for (selection, cause) in [
        (Selection::kind("htpp"), r#"there is no kind "htpp"; the kinds are http, hits, free"#),
        (Selection::overflow("hist"), r#"there is no kind "hist""#),
        (
            Selection::matching("http", &[("route", "/cart"), ("staus", "200")]),
            r#"kind "http" has no label "staus"; the labels are status, route"#,
        ),
        (Selection::series("http", &["/cart"]), r#"labels ["route", "status"], and got ["/cart"]"#),
        (Selection::series("free", &["a"]), "give a name and a value for each"),
    ] {
        for change in [Segment::reset, Segment::reset_extremes, Segment::remove] {
            assert_eq!(change(&segment, &selection).unwrap(), 0);
            let complaint = complaint(change(&segment, &selection.clone().checked()));
            assert!(complaint.contains(cause), "{complaint}");
        }
    }
    assert_eq!(parts(&segment, "http", &["/cart", "200"])[0], 1);

    for (selection, count) in [
        (Selection::everything(), 3),
        (Selection::kind("http"), 1),
        (Selection::series("http", &["/cart", "200"]), 1),
        (Selection::series("http", &["/cart", "404"]), 0),
        (Selection::matching("http", &[("status", "404")]), 0),
        (Selection::matching("free", &[("any", "thing")]), 0),
    ] {
        assert_eq!(segment.reset(&selection.checked()).unwrap(), count);
    }
}

#[test]
fn the_labels_of_any_definition_will_do_during_a_redeploy() {
    let segment = segment();
    segment.register::<Hits>().unwrap().series(Id { id: 1 });
    let newer = Definition::new("hits").label("user").field(Field::counter("count"));
    segment.register_definition(newer).unwrap().series(&["1"]);
    for label in ["id", "user"] {
        let selection = Selection::matching("hits", &[(label, "1")]).checked();
        assert_eq!(segment.remove(&selection).unwrap(), 1);
    }
}

#[test]
fn among_many_kinds_the_complaint_is_short_and_starts_with_the_likest() {
    let segment = segment();
    for id in 0..100 {
        let definition = Definition::new(format!("k{id}x")).field(Field::counter("count"));
        segment.register_definition(definition).unwrap();
    }
    let complaint = complaint(segment.reset(&Selection::kind("k77y").checked()));
    assert!(complaint.contains("are k77x, ") && complaint.ends_with("and 88 more"), "{complaint}");
}
