//! A snapshot as named facts, without the times, ids and positions that differ between trials.

use std::collections::{BTreeMap, BTreeSet};

use shmstat::reader::data::{self, Stored};
use shmstat::reader::{ExitCause, KindSnapshot, SlotSnapshot, SnapshotOptions, Space};
use shmstat::{Reader, Value};

/// The totals of a series that exists and holds nothing.
pub const EMPTY: &str = "empty";

/// What a reader saw. There are no facts if there was no segment.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    facts: BTreeMap<String, String>,
    pub space: Space,
    pub size: u64,
    pub slots_used: u32,
}

impl Sight {
    /// Reads and checks a segment. `name` says who has a pid.
    pub fn of(reader: &Reader, name: &dyn Fn(u32) -> &'static str) -> Self {
        let snapshot = reader.snapshot_with(&SnapshotOptions::new().shares(true)).unwrap();
        let mut this = Self {
            facts: BTreeMap::new(),
            space: reader.check().unwrap(),
            size: snapshot.segment.size,
            slots_used: snapshot.segment.slots_used,
        };
        this.add(
            "segment",
            if snapshot.segment.restored_as_of.is_some() { "restored" } else { "new" },
        );
        let off = &snapshot.segment.switched_off;
        off.kinds.iter().for_each(|kind| this.add("off", kind));
        off.waits.then(|| this.add("off", "waits"));
        for wait in reader.waits().unwrap().into_iter().filter(|wait| wait.name == "wal:flush") {
            (!wait.help.is_empty()).then(|| this.add("help", wait.help));
        }
        snapshot.kinds.iter().for_each(|kind| this.add_kind(kind, name));
        for slot in &snapshot.slots {
            let owner = if slot.thread_id.is_some() { "slot" } else { "task" };
            this.add_slot(format!("{owner} of {}", name(slot.process.pid)), slot);
        }
        for departure in &snapshot.departures {
            let sort = if departure.orderly { "exit" } else { "death" };
            this.add_slot(
                format!("{sort} of {}", name(departure.slot.process.pid)),
                &departure.slot,
            );
            let pid = departure.slot.process.pid;
            if departure.requests.len() + departure.requests_omitted as usize > 1 {
                this.add(
                    format!("requests of {}", name(pid)),
                    departure.requests.len().to_string(),
                );
            }
            departure
                .signal
                .inspect(|signal| this.add(format!("signal of {}", name(pid)), signal.to_string()));
            if ![ExitCause::Unknown, ExitCause::Exit].contains(&departure.cause) {
                this.add(format!("cause of {}", name(pid)), departure.cause.name());
            }
        }
        let exits = [("exits", snapshot.exits.orderly), ("deaths", snapshot.exits.unexplained)];
        for (what, count) in snapshot.shortages.iter().chain(exits).filter(|count| count.1 > 0) {
            this.add(format!("count of {what}"), count.to_string());
        }
        this
    }

    fn add_kind(&mut self, kind: &KindSnapshot, name: &dyn Fn(u32) -> &'static str) {
        let definition = &kind.definition;
        // Its parts come and go one by one. What they add up to must not.
        if definition.name == data::KIND {
            for (owner, stored) in Stored::all(&kind.series) {
                let texts = stored.texts().expect("a writer that stands still tears no data");
                texts.into_iter().for_each(|text| self.add(format!("data of {owner}"), text));
            }
            return;
        }
        let fields: Vec<&str> = definition.fields.iter().map(|field| field.name.as_str()).collect();
        self.add(&definition.name, format!("{:?} {fields:?}", definition.labels));
        self.add(format!("{} limit", definition.name), kind.series_limit.to_string());
        self.add(format!("{} evicted", definition.name), kind.evicted.to_string());
        for series in &kind.series {
            assert!(!series.unsettled, "a writer that stands still starves no reader");
            let labels = if series.overflow { "overflow".into() } else { series.labels.join(",") };
            let key = format!("{}{{{labels}}}", definition.name);
            assert!(self.get(&key).is_none(), "{key} is there twice");
            self.add(&key, describe(&fields, &series.total));
            let mut details = vec![("exited".into(), describe(&fields, &series.exited))];
            details.extend(series.shares.iter().map(|share| {
                (format!("share of {}", name(share.process.pid)), describe(&fields, &share.values))
            }));
            details.extend(series.exemplars.iter().map(|it| {
                (
                    format!("exemplar of {}", fields[it.field]),
                    format!("{} {}", it.value, it.labels[0].1),
                )
            }));
            details.extend(series.text.clone().map(|text| ("text".into(), text)));
            // A kind's reset is timed before it happens, so it stands for that of each series.
            let resets = [
                ("reset", kind.reset_at.or(series.reset_at)),
                ("extremes reset", kind.extremes_reset_at.or(series.extremes_reset_at)),
            ];
            let resets = resets.into_iter().filter(|(_, time)| time.is_some());
            details.extend(resets.map(|(what, _)| (what.into(), "yes".into())));
            for (detail, value) in details.into_iter().filter(|(_, value)| value != EMPTY) {
                self.add(format!("{key} {detail}"), value);
            }
        }
    }

    /// `last_wait` is left out: it is a store of its own, beside the stack of waits.
    fn add_slot(&mut self, key: String, slot: &SlotSnapshot) {
        assert!(!slot.unsettled, "a writer that stands still starves no reader");
        let mut parts = vec![format!("role={}", slot.role)];
        parts.extend(slot.state.iter().map(|state| format!("state={}/{}", state.name, state.idle)));
        parts.extend(slot.activity.iter().map(|activity| {
            format!("{}={}", if activity.ended { "did" } else { "does" }, activity.text)
        }));
        parts.extend(slot.route.iter().map(|route| format!("route={route}")));
        parts.extend(slot.waits.iter().map(|wait| format!("waits={wait}")));
        parts.extend(slot.attributes.iter().map(|(name, value)| format!("{name}={value}")));
        parts.extend(
            slot.progress.iter().map(|job| {
                format!("progress={}/{}/{}/{}", job.name, job.phase, job.done, job.total)
            }),
        );
        let counters = slot.progress.iter().flat_map(|job| &job.counters);
        parts.extend(counters.map(|(name, value)| format!("{name}:{value}")));
        parts.extend(slot.task.map(|task| task.phase.name().into()));
        self.add(key, parts.join(" "));
    }

    /// Facts with one key, such as the slots of one process, are listed in order of their text.
    fn add(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let (key, value) = (key.into(), value.into());
        let mut values: Vec<&str> =
            self.get(&key).into_iter().flat_map(|v| v.split(" | ")).collect();
        values.push(&value);
        values.sort_unstable();
        self.facts.insert(key, values.join(" | "));
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.facts.get(key).map(String::as_str)
    }

    /// Whether any fact has `text` in it.
    pub fn mentions(&self, text: &str) -> bool {
        self.facts.iter().any(|(key, value)| key.contains(text) || value.contains(text))
    }

    #[track_caller]
    pub fn expect(&self, key: &str, value: &str) {
        assert_eq!(self.get(key), Some(value), "{key} among {:#?}", self.facts);
    }

    #[track_caller]
    pub fn expect_no(&self, key: &str) {
        assert_eq!(self.get(key), None, "{key}");
    }

    /// The keys of the facts on which the two disagree.
    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.facts.keys().chain(other.facts.keys()).map(String::as_str);
        keys.filter(|key| self.get(key) != other.get(key)).collect()
    }
}

/// An exponential histogram is left out, once it has been found to agree with the fixed one.
fn describe(fields: &[&str], values: &[Value]) -> String {
    if let Some(spread) = values.iter().find_map(Value::as_exponential) {
        let fixed = values.iter().find_map(Value::as_buckets).unwrap();
        let most: f64 = spread.ranges().map(|(_, upper, count)| upper * count as f64).sum();
        assert_eq!((spread.count(), spread.sum), (fixed.count(), fixed.sum), "{spread:?}");
        assert!((fixed.sum..=1.1 * fixed.sum).contains(&most), "{spread:?}");
    }
    let shown = fields.iter().zip(values).filter_map(|(field, value)| match value {
        Value::Absent | Value::Unsigned(0) => None,
        Value::Histogram(buckets) if buckets.count() == 0 && buckets.sum == 0.0 => None,
        Value::Histogram(buckets) => Some(format!("{field}={:?}/{}", buckets.counts, buckets.sum)),
        _ => Some(format!("{field}={}", value.as_f64()?)),
    });
    Some(shown.collect::<Vec<_>>().join(" "))
        .filter(|text| !text.is_empty())
        .unwrap_or(EMPTY.into())
}
