//! The threads that run beside the server. Nothing that goes wrong in them ends it.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use shmstat::AlwaysOnOptions;

use crate::commands::record::Recorder;
use crate::commands::sample;
use crate::commands::serve::exporter::Exporter;
use crate::stop::Stop;
use crate::text;

const TRY_AGAIN: Duration = Duration::from_secs(1);
/// How long each gets to finish, so that a stuck disk does not hold up a restart.
const PATIENCE: Duration = Duration::from_secs(10);

/// In the order in which they stop: the recorder's last look comes after the last sample.
pub struct Helpers(Vec<Helper>);

struct Helper {
    job: &'static str,
    stop: Stop,
    thread: JoinHandle<()>,
}

impl Helpers {
    pub fn start(name: &str, recorder: Option<Recorder>, exporter: Option<Exporter>) -> Self {
        let name = name.to_owned();
        let started = [
            Helper::start("sampler", move |stop| keep_sampling(&name, stop)),
            recorder.and_then(|recorder| Helper::start("recorder", |stop| recorder.run(stop))),
            exporter.and_then(|exporter| Helper::start("exporter", |stop| exporter.run(stop))),
        ];
        Self(started.into_iter().flatten().collect())
    }

    pub fn finish(self) {
        for Helper { job, stop, thread } in self.0 {
            stop.request();
            let deadline = Instant::now() + PATIENCE;
            while !thread.is_finished() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
            if !thread.is_finished() {
                text::warn(format_args!("the {job} has not finished, and is cut short"));
            }
        }
    }
}

impl Helper {
    fn start(job: &'static str, work: impl FnOnce(&Stop) + Send + 'static) -> Option<Self> {
        let stop = Stop::default();
        let its_stop = stop.clone();
        let thread = thread::Builder::new().name(job.into()).spawn(move || work(&its_stop));
        let warn = |error: &_| text::warn(format_args!("cannot start the {job}: {error}"));
        Some(Self { job, stop, thread: thread.inspect_err(warn).ok()? })
    }
}

fn keep_sampling(name: &str, stop: &Stop) {
    let mut said = String::new();
    while let Err(error) = sample::follow(name, &AlwaysOnOptions::new(), stop, drop) {
        let trouble = format!("{error:#}; nothing is sampled meanwhile");
        if trouble != said {
            text::warn(&trouble);
            said = trouble;
        }
        stop.sleep_until(Instant::now() + TRY_AGAIN);
    }
}
