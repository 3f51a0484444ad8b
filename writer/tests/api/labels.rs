//! The types that a label can have, and finding a series whatever the order of its labels.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use shmstat::{Definition, DynamicHandle, Field, Label, Selection};

use crate::*;

#[derive(Label)]
enum Outcome {
    CacheHit,
    #[label(rename = "MISS")]
    Miss = 7,
    HTTPError,
}

#[derive(Labels)]
struct Visit<'a> {
    tenant: String,
    user: Option<&'a str>,
    outcome: &'a Outcome,
    peer: Option<Ipv4Addr>,
    tls: bool,
}

#[derive(Kind)]
#[kind(labels = &Visit)]
struct Visits {
    count: Counter,
}

#[test]
fn a_borrowed_struct_of_options_enums_and_addresses_names_a_series() {
    let segment = segment();
    let visits = segment.register::<Visits>().unwrap();
    for (user, outcome, peer, shown) in [
        (None, Outcome::CacheHit, None, ["", "cache_hit", ""]),
        (Some("ann"), Outcome::Miss, Some(Ipv4Addr::LOCALHOST), ["ann", "MISS", "127.0.0.1"]),
        (None, Outcome::HTTPError, None, ["", "http_error", ""]),
    ] {
        let visit = Visit { tenant: "acme".into(), user, outcome: &outcome, peer, tls: true };
        visits.update(&visit, |m| m.count.inc());
        visits.series(&visit).update(|m| m.count.inc());
        assert_eq!(Visits::totals(&snapshot(&segment), &visit).unwrap().count, 2);
        let [user, outcome, peer] = shown;
        assert_eq!(parts(&segment, "visits", &["acme", user, outcome, peer, "true"])[0], 2);
    }
}

#[test]
fn addresses_that_differ_in_one_bit_or_in_their_version_are_kept_apart() {
    #[derive(Labels)]
    struct Peer {
        peer: IpAddr,
    }

    #[derive(Kind)]
    #[kind(labels = Peer)]
    struct Peers {
        count: Counter,
    }

    let four = (0..32).map(|bit| Ipv4Addr::from_bits(1 << bit)).chain([Ipv4Addr::UNSPECIFIED]);
    let mapped = four.clone().map(|address| address.to_ipv6_mapped().to_bits());
    let six = (0..128).map(|bit| 1 << bit).chain([0, u128::MAX]).chain(mapped);
    let six = six.map(|bits| IpAddr::V6(Ipv6Addr::from_bits(bits)));
    let all = BTreeSet::from_iter(four.map(IpAddr::V4).chain(six));

    let segment = segment();
    let peers = segment.register::<Peers>().unwrap();
    for &peer in all.iter().chain(&all) {
        peers.update(Peer { peer }, |m| m.count.inc());
        peers.series(Peer { peer }).update(|m| m.count.inc());
    }
    let kind = kind(&segment, "peers");
    for peer in all {
        assert_eq!(kind.get(&[peer.to_string()]).unwrap().total, [Value::Unsigned(4)], "{peer}");
    }
}

fn free(segment: &Segment) -> DynamicHandle {
    let definition = Definition::new("free").free_labels().field(Field::counter("count"));
    segment.register_definition(definition).unwrap()
}

/// The count of a series, on which every way of reading has to agree.
#[track_caller]
fn count(segment: &Segment, labels: &[&str]) -> Option<u64> {
    let (reader, kind) = (segment.reader(), kind(segment, "free"));
    let pairs = Vec::from_iter(labels.chunks(2).map(|pair| (pair[0], pair[1])));
    let found = kind.get(labels);
    assert_eq!(kind.get_by_name(&pairs), found);
    let shared = reader.series_with_shares("free", labels).unwrap();
    assert_eq!(shared.map(|read| read.series.shares.len()), found.map(|_| 1));
    for read in [reader.series("free", labels), reader.series_by_name("free", &pairs)] {
        assert_eq!(read.unwrap().map(|read| read.series.total), found.map(|it| it.total.clone()));
    }
    found?.total[0].as_u64()
}

#[test]
fn free_labels_are_read_and_selected_in_any_order() {
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let orders = orders.map(|order| order.map(|at| [["a", "1"], ["b", "2"], ["c", "a"]][at]));
    let segment = segment();
    let free = free(&segment);
    free.series(&["a", "2", "b", "1", "c", "a"]).add(0, 100);
    free.series(&["a", "1", "b", "2", "c", "a", "d", ""]).add(0, 100);
    for recorded in orders {
        for asked in orders {
            let asked = asked.as_flattened();
            assert_eq!(count(&segment, asked), None);
            free.series(recorded.as_flattened()).add(0, 5);
            assert_eq!(count(&segment, asked), Some(5));
            assert_eq!(count(&segment, &asked[2..]), None);
            assert_eq!(segment.reader().series("free", &asked[1..]).unwrap(), None);
            assert_eq!(segment.remove(&Selection::series("free", asked)).unwrap(), 1);
        }
    }
}

#[test]
fn so_are_as_many_as_a_series_may_have() {
    let names = Vec::from_iter((0..32).map(|at| format!("n{at}")));
    let mut pairs = Vec::from_iter(names.iter().map(|name| [name.as_str(), "x"]));
    let (segment, mut random) = (segment(), fastrand::Rng::with_seed(1));
    random.shuffle(&mut pairs);
    free(&segment).series(pairs.as_flattened()).add(0, 5);
    random.shuffle(&mut pairs);
    assert_eq!(count(&segment, pairs.as_flattened()), Some(5));
    assert_eq!(count(&segment, pairs[1..].as_flattened()), None);
}

#[test]
fn the_order_that_is_asked_for_wins_if_several_were_recorded() {
    let segment = segment();
    let (free, orders) = (free(&segment), [["a", "1", "b", "2"], ["b", "2", "a", "1"]]);
    free.series(&orders[0]).add(0, 1);
    free.series(&orders[1]).add(0, 2);
    assert_eq!(orders.map(|labels| count(&segment, &labels)), [Some(1), Some(2)]);
    assert_eq!(segment.remove(&Selection::series("free", &orders[1])).unwrap(), 1);
    assert_eq!(count(&segment, &orders[1]), Some(1));
}

#[test]
fn a_cached_view_has_one_answer_for_every_order() {
    let segment = segment();
    let (series, reader) = (free(&segment).series(&["a", "1", "b", "2"]), segment.reader());
    let mut view = reader.cached();
    let first = view.series("free", &["b", "2", "a", "1"]).unwrap().cloned();
    series.add(0, 1);
    assert!(first.is_some());
    assert_eq!(view.series("free", &["a", "1", "b", "2"]).unwrap(), first.as_ref());
}

#[test]
fn named_labels_are_read_by_name_and_never_taken_for_pairs() {
    let segment = segment();
    segment.register::<Http>().unwrap().series(CART);
    let (reader, http) = (segment.reader(), kind(&segment, "http"));
    let (route, status) = (("route", "/cart"), ("status", "200"));
    for (labels, exists) in [
        (&[route, status][..], true),
        (&[status, route], true),
        (&[route], false),
        (&[route, route], false),
        (&[route, status, ("tls", "true")], false),
        (&[("status", "/cart"), ("route", "200")], false),
    ] {
        assert_eq!(http.get_by_name(labels).is_some(), exists, "{labels:?}");
        assert_eq!(reader.series_by_name("http", labels).unwrap().is_some(), exists, "{labels:?}");
    }

    let four = ["w", "x", "y", "z"].into_iter().fold(Definition::new("four"), Definition::label);
    let four = segment.register_definition(four.field(Field::counter("count"))).unwrap();
    four.series(&["a", "1", "b", "2"]);
    let swapped = ["b", "2", "a", "1"];
    assert_eq!(kind(&segment, "four").get(&swapped), None);
    assert_eq!(reader.series("four", &swapped).unwrap(), None);
    assert_eq!(segment.remove(&Selection::series("four", &swapped)).unwrap(), 0);
}

#[derive(Labels)]
struct Choice {
    outcome: Outcome,
    retried: Option<bool>,
}

#[derive(Kind)]
#[kind(labels = Choice)]
struct Choices {
    count: Counter,
}

#[test]
fn each_combination_of_enums_has_its_own_series_through_resets_removals_and_forks() {
    let segment = segment();
    let choices = segment.register::<Choices>().unwrap();
    let held = segment.register::<Hits>().unwrap().series(Id { id: 0 });
    let all = || {
        let outcomes = || [Outcome::CacheHit, Outcome::Miss, Outcome::HTTPError];
        let with = move |retried| outcomes().map(|outcome| Choice { outcome, retried });
        [None, Some(false), Some(true)].into_iter().flat_map(with).zip(1..)
    };
    let record = || {
        for (choice, amount) in all().chain(all()) {
            choices.update(choice, |m| m.count.add(amount));
            held.update(|m| m.count.inc());
        }
    };
    let assert_rounds = |rounds: u64| {
        let snapshot = snapshot(&segment);
        for (choice, amount) in all() {
            assert_eq!(Choices::totals(&snapshot, choice).unwrap().count, 2 * rounds * amount);
        }
    };
    record();
    shmstat_test_support::in_child(record);
    assert_rounds(2);
    segment.reset(&Selection::kind("choices")).unwrap();
    record();
    assert_rounds(1);
    segment.remove(&Selection::kind("choices")).unwrap();
    for on in [true, false, true] {
        record();
        segment.switch_kind("choices", on).unwrap();
    }
    assert_rounds(2);
    assert_eq!(parts(&segment, "hits", &["0"])[0], 6 * 18);
}
