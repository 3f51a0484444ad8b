//! Fails when a byte of the format moves. Users' segments must open in every later release, so a
//! change here needs a new format version. To write the file anew, set `SHMSTAT_BLESS`.
#![cfg(not(loom))]

use std::fmt::Write;

use shmstat_layout::counts::entry;
use shmstat_layout::counts::kind::Kind;
use shmstat_layout::memory::access::Effort;
use shmstat_layout::memory::access::{AttachId, Host, Writer};
use shmstat_layout::memory::header::Geometry;
use shmstat_layout::memory::identity::{Identity, Life};
use shmstat_layout::memory::lease::Lease;
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::memory::word::Word;
use shmstat_layout::model::definition::{Definition, Field};
use shmstat_layout::model::exponential::Bucket;
use shmstat_layout::model::field_type::Combine;
use shmstat_layout::model::field_type::Number;
use shmstat_layout::model::key::Key;
use shmstat_layout::model::merge::rank;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::ops::registration::Registration;
use shmstat_layout::reclaim::upkeep::run as fold;
use shmstat_layout::sets::member::Reset;
use shmstat_layout::sets::names;
use shmstat_layout::state::glance::Glance;
use shmstat_layout::state::history::{self, BusySlot, Moment, PastActivity};
use shmstat_layout::state::progress::Progress;
use shmstat_layout::state::slot::Tenant;
use shmstat_layout::state::slot_table;

/// The first process to attach is dead, and time stands still.
struct Fixed;

impl Host for Fixed {
    fn life_of(&self, process: AttachId) -> Life {
        if process.get() == 1 { Life::Dead } else { Life::Alive }
    }

    fn extend(&self, _: usize, _: usize) -> bool {
        true
    }

    fn wall_clock(&self) -> u64 {
        0x7171_7171
    }
}

fn fill_slot(writer: Writer) {
    let name = |name| names::intern(writer, name, names::Sort::Wait).unwrap();
    let identity = Identity {
        pid: 0xa1,
        pid_namespace: 0xa2,
        attached_wall: 0xa3,
        attached: 0xa4,
        ..Identity::default()
    };
    let tenant = Tenant { thread_id: 0xa5, taken_at: 0xa6, role: name("worker") };
    let (_, slot) = slot_table::claim(writer, identity, tenant).unwrap();
    slot.set_state(name("idle"), true, || 0xa7);
    slot.set_activity("GET /cart", false, 0xa8);
    slot.enter_wait(name("db:query"));
    slot.set_attribute("user", Some("ann"));
    let (name, phase) = ("export".into(), "rows".into());
    slot.set_progress(Some(&Progress {
        name,
        phase,
        done: 1,
        total: 2,
        since: 0xa9,
        counters: Vec::new(),
    }));
}

fn record(writer: Writer, definition: &Definition, labels: &[&str]) {
    let (mut registration, mut key) =
        (Registration::open(writer, definition).unwrap(), Key::default());
    registration.start_key(&mut key);
    labels.iter().for_each(|label| key.push(label));
    let series = registration.series(writer, &key, "text").unwrap().unwrap();
    let words = registration.new_entry(writer, series.id()).unwrap().unwrap();
    registration.refresh(writer, words, series).unwrap();
    entry::update(words, Shape::of(&definition.fields), |values| {
        values.add(0, 0xb1);
        values.add_float(1, 1.5);
        values.tally(3);
        values.add_float(4, 2.5);
        values.offer(5, rank(7, Number::Integer, true));
        values.set_gauge(6, 0xb2, 0xb3);
    });
}

#[test]
fn no_byte_has_moved() {
    let geometry = Geometry::new(0x1d, 0xc4ea7ed, 2 << 20, 4, 64);
    let words: Vec<Word> = (0..geometry.max_words()).map(|_| Word::default()).collect();
    geometry.write(&words);
    let [dead, live] = [(); 2]
        .map(|()| Writer::new(&words, &geometry, AttachId::take(&words).unwrap(), &Fixed, fold));

    let lone = Definition::new("lone").field(Field::counter("count"));
    let every = Definition::new("every")
        .help("Help.")
        .label("route")
        .evict_by("count")
        .field(Field::counter("count").exported_name("n"))
        .field(Field::counter("time").float().unit("seconds"))
        .field(Field::histogram("size", [1.0]))
        .field(Field::minimum("least"))
        .field(Field::gauge("level", Combine::Latest).outlives());
    for writer in [dead, live] {
        fill_slot(writer);
        record(writer, &lone, &[]);
        record(writer, &every, &["/cart"]);
    }
    assert_eq!(fold(live, Effort::Everything).unwrap().processes, 1);
    let admin =
        |name| Admin::new(live, Kind::find(*live, name).unwrap().unwrap()).unwrap().unwrap();
    admin("lone").reset(Reset::Counts).unwrap();
    admin("every").reset(Reset::Extremes).unwrap();
    admin("every").restart_view(live.id()).unwrap();
    Shortage::SlotDetails.count(&words);
    let activity = Some(PastActivity { text: "GET /".into(), truncated: true, age: 0xc1 });
    let glance = Glance { role: 1, state: 2, ..Glance::default() };
    let slots = vec![BusySlot { process: 0xc2, pid: 0xc3, index: 0xc4, glance, activity }];
    let mut lease = Lease::for_sampling(live).unwrap();
    history::record(&mut lease, 4, &Moment { time: 0xc5, busy: 0xc6, idle: 0xc7, slots }).unwrap();

    compare(&words, "format-1.txt");
}

#[test]
fn no_byte_of_a_page_or_an_exemplar_has_moved() {
    let geometry = Geometry::new(0x1d, 0xc4ea7ed, 2 << 20, 4, 64);
    let words: Vec<Word> = (0..geometry.max_words()).map(|_| Word::default()).collect();
    geometry.write(&words);
    let [dead, live] = [(); 2]
        .map(|()| Writer::new(&words, &geometry, AttachId::take(&words).unwrap(), &Fixed, fold));
    let definition = Definition::new("paged").field(Field::exponential("time"));
    for writer in [dead, live] {
        slot_table::claim(writer, Identity::default(), Tenant::default()).unwrap();
        let (mut registration, mut key) =
            (Registration::open(writer, &definition).unwrap(), Key::default());
        registration.start_key(&mut key);
        let series = registration.series(writer, &key, "").unwrap().unwrap();
        let entry = registration.new_entry(writer, series.id()).unwrap().unwrap();
        registration.refresh(writer, entry, series).unwrap();
        for value in [3.0, -0.1, 0.0] {
            let bucket = Bucket::of(value, 3);
            let page = registration.page(writer, entry, series.id(), 0, bucket).unwrap().unwrap();
            entry::update(entry, Shape::of(&definition.fields), |values| {
                page.count(bucket, values.copy()).set(0xd1);
                values.add(0, 0xd1);
                values.add_float(1, value);
            });
        }
        assert!(registration.exemplar(writer, series, 0, 3.0, "2:id1:7").unwrap());
    }
    assert_eq!(fold(live, Effort::Everything).unwrap().processes, 1);
    let admin = Admin::new(live, Kind::find(*live, "paged").unwrap().unwrap()).unwrap().unwrap();
    admin.restart_view(live.id()).unwrap();
    compare(&words, "format-4.txt");
}

/// The file has each run of words that are not zero, after its address.
fn compare(words: &[Word], file: &str) {
    let golden = format!("{}/tests/{file}", env!("CARGO_MANIFEST_DIR"));
    let mut dump = String::new();
    for (address, word) in words.iter().enumerate().filter(|(_, word)| word.get() != 0) {
        if address == 0 || words[address - 1].get() == 0 {
            write!(dump, "\n{address}:").unwrap();
        }
        write!(dump, " {:x}", word.get()).unwrap();
    }
    let dump = format!("{}\n", dump.trim_start());
    if std::env::var_os("SHMSTAT_BLESS").is_some() {
        std::fs::write(&golden, &dump).unwrap();
    }
    let golden = std::fs::read_to_string(golden).unwrap();
    golden.lines().zip(dump.lines()).for_each(|(golden, now)| assert_eq!(now, golden));
    assert_eq!(dump.len(), golden.len());
}
