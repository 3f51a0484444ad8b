//! A segment, its processes and their entries, used as the writer and the reader use them.
//!
//! Everything is leaked and `Copy`, so that a race's threads can simply take what they need.

use std::sync::atomic::Ordering::{Relaxed, Release};

use shmstat_layout::counts::entry::{self, Values, Watch};
use shmstat_layout::counts::kind::Kind;
use shmstat_layout::counts::totals::{self, KindTotals, Query, Scratch, SeriesTotals};
use shmstat_layout::memory::access::Effort;
use shmstat_layout::memory::access::Folded;
use shmstat_layout::memory::access::{AttachId, Extent, Host, Resigned, View, Writer};
use shmstat_layout::memory::header::{Geometry, KNOWN_FORMAT};
use shmstat_layout::memory::identity::{Identity, Life};
use shmstat_layout::memory::simulated::Access;
use shmstat_layout::memory::word::Word;
use shmstat_layout::model::definition::{Definition, Field};
use shmstat_layout::model::exponential::{Bucket, DEFAULT_SCHEMA};
use shmstat_layout::model::fault::Result;
use shmstat_layout::model::key::Key;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::model::value::Value;
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::ops::check;
use shmstat_layout::ops::registration::{Overflow, Registration, Standing};
use shmstat_layout::reclaim::upkeep;
use shmstat_layout::sets::member::MemberId;
use shmstat_layout::state::departure::{self, Census};
use shmstat_layout::state::slot::{Home, Slot, Tenant};
use shmstat_layout::state::{roster, slot_table};

use crate::memory;

/// The name of the one kind that most models have.
pub const KIND: &str = "k";

const MAX_SIZE: u64 = 96 << 10;
const MAX_PROCESSES: usize = 32;
const ACTIVITY_BYTES: u32 = 16;
const DIRTY_CHUNKS: usize = 16;
/// As an address it is outside the heap, and as a generation it is live.
pub const DIRT: u64 = 0x2222_2222_2222_2222;

/// A kind of one counter, whose entries have no sequence.
pub fn lone() -> Definition {
    Definition::new(KIND).label("l").field(Field::counter("n"))
}

/// A kind of two counters, whose entries have two copies.
pub fn pair() -> Definition {
    lone().field(Field::counter("m"))
}

/// A second kind, shaped like [`lone`].
pub fn other() -> Definition {
    Definition::new("other").label("l").field(Field::counter("n"))
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

#[derive(Clone, Copy)]
pub struct Segment {
    words: &'static [Word],
    geometry: &'static Geometry,
    kernel: &'static Kernel,
}

/// For each attach id, a word that says whether the process has died.
struct Kernel {
    deaths: Vec<usize>,
}

/// A process's host. Its wall clock starts at 100 plus the attach id, and mostly stands still.
struct Clock {
    kernel: &'static Kernel,
    word: usize,
    step: u64,
}

impl Kernel {
    fn is_alive(&self, process: AttachId) -> bool {
        self.deaths
            .get(process.get() as usize)
            .is_some_and(|&word| memory::acquire_newest(word) == 0)
    }

    fn life_of(&self, process: AttachId) -> Life {
        if self.is_alive(process) { Life::Alive } else { Life::Dead }
    }
}

impl Extent for Kernel {
    fn covers(&self, words: usize) -> bool {
        words as u64 <= MAX_SIZE / 8
    }
}

impl Host for Clock {
    fn life_of(&self, process: AttachId) -> Life {
        self.kernel.life_of(process)
    }

    fn extend(&self, _: usize, _: usize) -> bool {
        true
    }

    fn wall_clock(&self) -> u64 {
        memory::access(self.word, Access::Add(self.step), Relaxed)
    }
}

impl Segment {
    /// A segment with no heap yet. Since a writer folds before it grows, so does most of its work.
    pub fn empty(slots: u32) -> Self {
        memory::install();
        let geometry = leak(Geometry::new(1, 1, MAX_SIZE, slots, ACTIVITY_BYTES));
        let words = Vec::from_iter((0..geometry.max_words()).map(|_| Word::default())).leak();
        geometry.write(words);
        let deaths = (0..MAX_PROCESSES).map(|_| memory::new_word()).collect();
        let kernel = leak(Kernel { deaths });
        Self { words, geometry, kernel }
    }

    pub fn new() -> Self {
        Self::with_slots(6)
    }

    /// A segment that has grown already, and whose free blocks are full of old data.
    pub fn with_slots(slots: u32) -> Self {
        let segment = Self::empty(slots);
        let process = segment.process(AttachId::from_word(MAX_PROCESSES as u64 - 1).unwrap(), 0);
        let mut registration = process.open(&lone());
        while segment.geometry.published_words(segment.view().header())
            < segment.geometry.words_with(DIRTY_CHUNKS)
        {
            registration.new_entry(process.writer, 0).unwrap().unwrap();
        }
        registration.close(process.writer).unwrap();
        process.remove_kind_and_collect();
        segment.soil(DIRT);
        segment
    }

    /// Fills each free block with `dirt`.
    pub fn soil(self, dirt: u64) {
        check::free_words(self.view()).into_iter().for_each(|at| self.words[at].set(dirt));
    }

    pub fn view(self) -> View<'static> {
        View::new(self.words.into(), self.geometry, self.kernel)
    }

    pub fn is_alive(self) -> impl FnMut(AttachId) -> bool {
        move |process| self.kernel.is_alive(process)
    }

    /// A process without a slot, such as the command.
    pub fn attach(self) -> Process {
        self.process(AttachId::take(self.words).unwrap(), 0)
    }

    fn process(self, id: AttachId, step: u64) -> Process {
        let host = leak(Clock { kernel: self.kernel, word: memory::new_word(), step });
        memory::access(host.word, Access::Store(100 + id.get()), Relaxed);
        Process {
            segment: self,
            writer: Writer::new(self.words, self.geometry, id, host, upkeep::run),
        }
    }

    /// A process with a slot.
    pub fn worker(self) -> Process {
        let process = self.attach();
        process.claim_slot().unwrap();
        process
    }

    /// A worker that has added `amount` to each of the series `labels`, and died.
    pub fn dead_worker(self, definition: &Definition, labels: &[&str], amount: u64) {
        let process = self.worker();
        let user = process.register(definition);
        labels.iter().for_each(|label| user.entry(label).add(amount));
        process.die();
    }

    pub fn kind(self) -> Option<Kind> {
        Kind::find(self.view(), KIND).unwrap()
    }

    pub fn totals(self, query: Query) -> Option<KindTotals> {
        let (scratch, is_alive) = (&mut Scratch::default(), &mut self.is_alive());
        totals::read(self.view(), self.kind()?, query, scratch, is_alive).unwrap()
    }

    /// Each series' totals, as in `a=1,2 b=3,4`.
    pub fn read(self) -> String {
        self.read_with(Query::default(), |series| values(&series.total))
    }

    pub fn read_with(self, query: Query, show: impl Fn(&SeriesTotals) -> String) -> String {
        let Some(totals) = self.totals(query) else {
            return "no kind".into();
        };
        let show = |series: &SeriesTotals| {
            let label = series.labels.first().map_or("fixed", String::as_str);
            format!("{label}={}{}", show(series), if series.unsettled { "?" } else { "" })
        };
        let mut series: Vec<String> = totals.series.iter().map(show).collect();
        series.sort();
        if series.is_empty() { "empty".into() } else { series.join(" ") }
    }

    pub fn census(self) -> Census {
        departure::census(self.view(), &mut |process| self.kernel.life_of(process)).unwrap()
    }

    pub fn exits(self) -> u64 {
        self.census().exits.iter().sum()
    }

    pub fn check(self) -> check::Space {
        check::check(self.view(), &mut self.is_alive()).unwrap()
    }

    /// Panics unless the segment is sound, and a fold gets all space back once everybody has died.
    pub fn audit(self) {
        self.check();
        let last = self.attach();
        self.kernel.deaths[..last.writer.id().get() as usize].iter().copied().for_each(die);
        // The first may retire a definition, and so make garbage.
        (0..2).for_each(|_| assert!(last.fold(Effort::Everything).ran));
        let space = self.check();
        assert_eq!((space.live, space.dead, space.garbage), (0, 0, 0), "space has leaked");
        assert_eq!(slot_table::owners(self.view()).count(), 0, "a slot has leaked");
    }

    /// [`Segment::read`], which an [`audit`](Segment::audit) must not change.
    pub fn audited(self) -> String {
        let before = self.read();
        self.audit();
        assert_eq!(self.read(), before, "folding everybody changed the totals");
        before
    }
}

fn die(word: usize) {
    memory::access(word, Access::Store(1), Release);
}

pub fn values(values: &[Value]) -> String {
    let show = |value: &Value| match value.as_exponential() {
        Some(buckets) => {
            Vec::from_iter(buckets.ranges().map(|(_, upper, count)| format!("{upper}×{count}")))
                .join("+")
        }
        None => value.as_f64().map_or("-".into(), |number| number.to_string()),
    };
    values.iter().map(show).collect::<Vec<_>>().join(",")
}

#[derive(Clone, Copy)]
pub struct Process {
    pub segment: Segment,
    pub writer: Writer<'static>,
}

impl Process {
    /// Its pid and its thread's id are its attach id.
    pub fn claim_slot(self) -> Result<(usize, Slot<'static>)> {
        let pid = self.writer.id().get() as u32;
        let identity = Identity { pid, format: KNOWN_FORMAT as u8, ..Identity::default() };
        slot_table::claim(self.writer, identity, Tenant { thread_id: pid, ..Tenant::default() })
    }

    /// The same process, with a clock that gains 100 each time that it is read.
    pub fn with_running_clock(self) -> Self {
        self.segment.process(self.writer.id(), 100)
    }

    /// The same process, with a clock by which no other process's turn at upkeep is ever recent.
    pub fn impatient(self) -> Self {
        self.segment.process(self.writer.id(), 1 << 30)
    }

    /// As a writer that takes only free blocks, and so neither folds nor grows the file.
    pub fn frugal(self) -> Writer<'static> {
        self.writer.resigned_to(Resigned {
            slots: true,
            headroom: true,
            memory: true,
            format: false,
        })
    }

    /// Its pid is its attach id.
    pub fn claim_stand_in(self) -> Home<'static> {
        let identity = Identity { pid: self.writer.id().get() as u32, ..Identity::default() };
        roster::claim_stand_in(self.writer, identity, Tenant::default()).unwrap()
    }

    pub fn die(self) {
        die(self.segment.kernel.deaths[self.writer.id().get() as usize]);
    }

    /// Dies before store number `stores` of `work`, or else after its last. Says whether it finished.
    pub fn die_in(self, stores: usize, work: impl FnOnce()) -> bool {
        let finished = memory::run_for(stores, work);
        self.die();
        finished
    }

    pub fn fold(self, effort: Effort) -> Folded {
        upkeep::run(self.writer, effort).unwrap()
    }

    pub fn admin(self) -> Option<Admin<'static>> {
        self.admin_of(KIND)
    }

    pub fn admin_of(self, name: &str) -> Option<Admin<'static>> {
        Admin::new(self.writer, Kind::find(self.segment.view(), name).unwrap()?).unwrap()
    }

    pub fn remove_kind_and_collect(self) {
        assert_eq!(self.admin().unwrap().remove(), Ok(true));
        self.fold(Effort::Everything);
    }

    pub fn open(self, definition: &Definition) -> Registration {
        Registration::open(self.writer, definition).unwrap()
    }

    /// For setting up. It leaks, so a thread of a race calls [`Process::record`] instead.
    pub fn register(self, definition: &Definition) -> User<'static> {
        User::new(self, leak(self.open(definition)), definition)
    }

    /// Registers `definition`, and adds `amount` to each counter of the series `label`.
    pub fn record(self, definition: &Definition, label: &str, amount: u64) {
        User::new(self, &self.open(definition), definition).entry(label).add(amount);
    }
}

/// A thread's use of one definition.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub process: Process,
    pub registration: &'a Registration,
    shape: Shape,
}

impl<'a> User<'a> {
    pub fn new(process: Process, registration: &'a Registration, definition: &Definition) -> Self {
        Self { process, registration, shape: Shape::of(&definition.fields) }
    }

    pub fn series(self, label: &str) -> Result<MemberId, Overflow> {
        let mut key = Key::default();
        self.registration.start_key(&mut key);
        key.push(label);
        // An eviction that pauses must not carry over to the next execution.
        self.registration.clone().series(self.process.writer, &key, "").unwrap()
    }

    pub fn entry(self, label: &str) -> Entry<'a> {
        self.try_entry(label).expect("the series has been removed")
    }

    /// A new entry, unless the series or its kind is removed meanwhile.
    pub fn try_entry(self, label: &str) -> Option<Entry<'a>> {
        let series = self.series(label).unwrap();
        // Executions must all start from the same registration.
        let words =
            self.registration.clone().new_entry(self.process.writer, series.id()).unwrap()?;
        self.refreshed(words, series)
    }

    fn refreshed(self, words: &'static [Word], series: MemberId) -> Option<Entry<'a>> {
        match self.registration.refresh(self.process.writer, words, series).unwrap() {
            Standing::Current(watch) | Standing::Off(watch) => {
                Some(Entry { user: self, series, words, watch })
            }
            Standing::SeriesRemoved | Standing::KindRemoved => None,
        }
    }

    pub fn close(self) {
        self.registration.clone().close(self.process.writer).unwrap();
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub user: User<'a>,
    pub series: MemberId,
    words: &'static [Word],
    watch: Watch<'static>,
}

impl Entry<'_> {
    /// The hot path. Says whether the series was still there.
    pub fn update(self, change: impl Fn(Values)) -> bool {
        let Self { user, series, words, watch } = self;
        let there = watch.is_current(user.shape) || user.refreshed(words, series).is_some();
        if there {
            entry::update(words, user.shape, change);
        }
        there
    }

    /// Adds to every field.
    pub fn add(self, amount: u64) {
        self.update(|values| (0..self.user.shape.width).for_each(|at| values.add(at, amount)));
    }

    /// Adds one to the first field, and to the bucket of `value` in the second, which is exponential.
    pub fn observe(self, value: f64) {
        let (writer, bucket) = (self.user.process.writer, Bucket::of(value, DEFAULT_SCHEMA));
        let page =
            self.user.registration.clone().page(writer, self.words, self.series.id(), 1, bucket);
        let page = page.unwrap().unwrap();
        self.update(|values| {
            values.add(0, 1);
            let count = page.count(bucket, values.copy());
            count.set(count.get() + 1);
        });
    }

    /// Gives the first field an exemplar.
    pub fn exemplar(self, text: &str, value: f64) {
        let added =
            self.user.registration.exemplar(self.user.process.writer, self.series, 0, value, text);
        assert_eq!(added, Ok(true));
    }

    /// The same words, for the series `label`, which must have taken over the id.
    pub fn reused_for(self, label: &str) -> Self {
        let series = self.user.series(label).unwrap();
        assert_eq!(series.id(), self.series.id());
        self.user.refreshed(self.words, series).unwrap()
    }
}
