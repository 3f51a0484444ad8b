//! Kinds of two crates under one name, and namespaces.

use std::collections::{BTreeMap, BTreeSet};

use shmstat::__derive::{Preparation, Shape};
use shmstat::{Definition, Handle, Selection};
use shmstat_test_support::{alone, in_child};

use crate::*;

/// [`Hits`], as the derive would write it in another crate.
struct Theirs(Hits);

impl Kind for Theirs {
    type Labels<'a> = Id;
    type Totals = HitsTotals;
    const ORIGIN: &'static str = "mailer::stats";
    const SHAPE: Shape = Hits::SHAPE;

    fn definition() -> Definition {
        Hits::definition()
    }

    fn empty() -> Self {
        Self(Hits::empty())
    }

    fn changes_gauges(&self) -> bool {
        false
    }

    fn keep_only_gauges(&mut self) {
        self.0.keep_only_gauges();
    }

    fn amounts(&self, each: &mut dyn FnMut(usize, f64)) {
        self.0.amounts(each);
    }

    fn apply(&mut self, preparation: &mut Preparation) -> bool {
        self.0.apply(preparation)
    }

    fn read(values: &mut dyn Iterator<Item = &Value>) -> Option<HitsTotals> {
        Hits::read(values)
    }
}

#[track_caller]
fn assert_clash(segment: &Segment) {
    let expected = BTreeMap::from([("hits", BTreeSet::from(["api", "mailer"]))]);
    assert_eq!(snapshot(segment).clashes(), expected);
}

#[test]
fn two_crates_with_one_name_go_on_recording_and_are_listed() {
    let segment = segment();
    segment.register::<Hits>().unwrap().update(Id { id: 1 }, |m| m.count.inc());
    segment.register::<Theirs>().unwrap().update(Id { id: 1 }, |m| m.0.count.inc());
    assert_eq!(parts(&segment, "hits", &["1"])[0], 2);
    assert_clash(&segment);
    #[cfg(feature = "prometheus")]
    {
        use shmstat::reader::prometheus::{Format, Page};
        let page = Page::of(&snapshot(&segment)).encode(Format::Text);
        assert!(
            page.contains("\nshmstat_kind_clash{kind=\"hits\",crate=\"mailer\"} 1\n"),
            "{page}"
        );
    }
}

#[test]
fn a_clash_with_the_parent_s_kind_outlives_the_child_and_resets_until_it_is_removed() {
    let segment = segment();
    segment.register::<Hits>().unwrap();
    in_child(|| drop(segment.register::<Theirs>().unwrap()));
    segment.fold().unwrap();
    segment.reset(&Selection::everything()).unwrap();
    assert_clash(&segment);
    segment.remove(&Selection::kind("shmstat_kind_clash").checked()).unwrap();
    assert!(snapshot(&segment).clashes().is_empty());
}

#[test]
fn a_clash_is_seen_between_libraries_that_each_open_the_segment() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Segment::open_or_create(folder.path().join("shop")).unwrap();
    open().register::<Hits>().unwrap();
    open().register::<Theirs>().unwrap();
    assert_clash(&open());
}

#[test]
fn statics_clash_at_their_first_use() {
    static OURS: Handle<Hits> = Handle::new();
    static THEIRS: Handle<Theirs> = Handle::new();
    alone(|| {
        let segment = segment();
        segment.set_default().unwrap();
        OURS.update(Id { id: 1 }, |m| m.count.inc());
        THEIRS.update(Id { id: 1 }, |m| m.0.count.inc());
        assert_eq!(parts(&segment, "hits", &["1"])[0], 2);
        assert_clash(&segment);
    });
}

#[test]
fn one_crate_a_redeploy_another_segment_or_a_namespace_is_no_clash() {
    #[derive(Kind)]
    #[kind(name = "hits", labels = Id)]
    struct Again {
        count: Counter,
    }

    #[derive(Kind)]
    #[kind(namespace = "web", name = "hits")]
    struct Apart {
        count: Counter,
    }

    let (segment, other) = (segment(), segment());
    in_child(|| drop(segment.register::<Theirs>().unwrap()));
    segment.register::<Hits>().unwrap();
    segment.register::<Again>().unwrap();
    other.register::<Theirs>().unwrap();
    other.register::<Apart>().unwrap();
    let names = |segment| {
        Vec::from_iter(snapshot(segment).kinds.into_iter().map(|kind| kind.definition.name))
    };
    assert_eq!(names(&segment), ["hits"]);
    assert_eq!(names(&other), ["hits", "web_hits"]);
}
