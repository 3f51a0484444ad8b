//! What an always-on sampler notes of the processes that it sees die: when, and with how much memory.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use shmstat_layout::counts::notes;
use shmstat_layout::memory::access::{AttachId, Effort};
use shmstat_layout::model::exit_cause::ExitCause;
use shmstat_layout::reclaim::upkeep;
use shmstat_layout::state::departure;
use shmstat_layout::state::roster::Roster;
use shmstat_layout::sys::lock;
use shmstat_reader::Reader;

use crate::local::attachment::Attachment;

/// How often memory is read, unless that would take over 1% of the time.
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// How long a parent gets to say why its child has died.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Witness {
    reader: Reader,
    /// By attach id, the last known memory of each process that was alive at the last look.
    live: HashMap<u64, Option<u64>>,
    next_reading: Instant,
    /// How many deaths had been put down to memory at the last reading.
    oom_deaths: Option<u64>,
    /// The processes that went together, and when.
    gone: Vec<(Instant, Vec<AttachId>)>,
}

impl Witness {
    pub fn new(reader: Reader) -> Self {
        Self {
            reader,
            live: HashMap::new(),
            next_reading: Instant::now(),
            oom_deaths: None,
            gone: Vec::new(),
        }
    }

    /// What goes wrong here costs only a detail of a departure, so it is not reported.
    pub fn look(&mut self, attachment: &Attachment, live: HashSet<u64>) {
        let now = Instant::now();
        let gone = self.live.extract_if(|process, _| !live.contains(process));
        let gone =
            Vec::from_iter(gone.filter_map(|(id, bytes)| Some((AttachId::from_word(id)?, bytes))));
        live.into_iter().for_each(|process| _ = self.live.entry(process).or_default());
        if !gone.is_empty() {
            let _ = attachment.with_notes(|notes| {
                gone.iter().try_for_each(|&(process, bytes)| notes.gone(process, bytes))
            });
            self.gone.push((now, gone.into_iter().map(|(process, _)| process).collect()));
        }
        if now >= self.next_reading {
            self.count_kills(attachment);
            for (process, usage) in self.reader.usage().unwrap_or_default() {
                self.live.entry(process).and_modify(|bytes| *bytes = Some(usage.resident_bytes));
            }
            self.next_reading = now + (now.elapsed() * 100).clamp(INTERVAL, LONGEST_INTERVAL);
        }
        if self.gone.first().is_some_and(|(at, _)| now - *at >= GRACE) {
            self.settle(attachment);
        }
        // Workers do this a step at a time, and we are in nobody's way.
        if upkeep::is_behind(attachment.writer()) {
            let _ = upkeep::run(attachment.writer(), Effort::BeforeGrowing);
        }
    }

    /// A kill that a parent has claimed explains no other death.
    fn count_kills(&mut self, attachment: &Attachment) {
        let deaths = departure::counted_causes(*attachment.writer())[ExitCause::Oom as usize];
        let claimed = deaths.saturating_sub(self.oom_deaths.replace(deaths).unwrap_or(deaths));
        let mut kills = lock(&attachment.oom_kills);
        kills.look();
        (0..claimed).all(|_| kills.claim(1));
    }

    /// Folds the processes that nobody is going to explain, so that they are counted as unknown.
    fn settle(&mut self, attachment: &Attachment) {
        let (writer, mut roster) = (attachment.writer(), Roster::default());
        let mut is_unexplained = |process: &AttachId| {
            let home = roster.tenant(*writer, *process).ok().flatten();
            home.is_some_and(|home| home.orderly_at == 0)
                && notes::cause(*writer, *process) == ExitCause::Unknown
        };
        let (_, mut oldest) = self.gone.remove(0);
        oldest.retain(&mut is_unexplained);
        if oldest.is_empty() {
            return;
        }
        // The fold takes the later ones too. With fewer kills than deaths, which were killed is not known.
        oldest.extend(self.gone.drain(..).flat_map(|(_, later)| later).filter(is_unexplained));
        if lock(&attachment.oom_kills).claim(oldest.len()) {
            let _ = attachment.with_notes(|notes| {
                oldest.iter().try_for_each(|&process| notes.cause(process, ExitCause::Oom))
            });
        }
        let _ = upkeep::run(writer, Effort::AllProcesses);
    }
}
