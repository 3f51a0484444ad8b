//! The live screen of `shmstat top`, which `demo` opens too.
//!
//! Threads in `collect` read the segment and send immutable readings. `state` holds the newest, and
//! what the keys have asked for. `draw` turns that into lines, and `terminal` shows them. So a slow
//! reading never holds up a key. For a recording, `replay` takes the place of `collect`.

mod collect;
mod draw;
mod replay;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;
use ratatui::crossterm::event::Event;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use collect::{Collector, Request, Statistics, Update};
use draw::Screen;
pub use replay::Replay;
use state::{Action, Playhead, State};
use terminal::{Keyboard, Terminal};
pub use terminal::{is_available, is_in_foreground};

/// How often signals and the host are looked at.
const NOTICE: Duration = Duration::from_millis(100);
/// How often a replay that is playing takes a step.
const PLAYING_PACE: Duration = Duration::from_secs(1);
const PRINTED_WIDTH: usize = 132;
/// As many lines of statistics are printed as would fit on a screen this tall.
const PRINTED_HEIGHT: usize = 200;

/// What the program that opened the screen wants next.
pub enum Host {
    /// To go on, perhaps with a line of its own on the screen.
    Continue(Option<String>),
    Close,
}

enum Message {
    Input(io::Result<Event>),
    Update(Update),
}

/// Shows the segment called `name` until the user, a signal or `host` ends that.
pub fn show(name: &str, interval: Duration, host: impl FnMut() -> Result<Host>) -> Result<()> {
    let collector = Collector::open(name)?;
    let state = State::new(Arc::clone(&collector.latest), interval);
    run(state, host, |first, requests, sender| collector.start(first, requests, updates(sender)))
}

/// Shows a recording until the user or a signal ends that.
pub fn show_replay(mut replay: Replay, step: Option<Duration>) -> Result<()> {
    let width = terminal_size::terminal_size().map_or(PRINTED_WIDTH, |(width, _)| width.0.into());
    let state = replay_state(&mut replay, step, width)?;
    let host = || Ok(Host::Continue(None));
    run(state, host, |first, requests, sender| replay.start(first, requests, updates(sender)))
}

/// At the end of the replay. Unless a `step` is given, all of it fits the chart of a screen of `width`.
fn replay_state(replay: &mut Replay, step: Option<Duration>, width: usize) -> Result<State> {
    let (period, grain) = (replay.period, replay.grain);
    let room = Screen { width, height: 0, color: false, banner: None }.room();
    let columns = room.intervals.min(collect::MOST_INTERVALS) as u32;
    let step = step.unwrap_or(period.round_step(columns, grain));
    ensure!(
        step.as_nanos().is_multiple_of(grain.as_nanos()),
        "--interval must be a multiple of {}, which is the time between the samples of {period}",
        crate::units::duration(grain)
    );
    let mut state = State::new(replay.reading(period.to, step)?, step);
    state.playhead = Some(Playhead::new(period, grain));
    Ok(state)
}

fn updates(sender: Sender<Message>) -> impl Fn(Update) + Clone + Send {
    move |update| drop(sender.send(Message::Update(update)))
}

/// `start` starts the thread that reads, with the first request and those to come.
fn run(
    mut state: State,
    mut host: impl FnMut() -> Result<Host>,
    start: impl FnOnce(Request, Receiver<Request>, Sender<Message>) -> io::Result<JoinHandle<()>>,
) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
    let mut terminal = Terminal::open().context("cannot use the terminal")?;

    let (sender, messages) = mpsc::channel();
    let (requester, requests) = mpsc::channel();
    let (mut request, keys) = (state.request(), sender.clone());
    let _keyboard = Keyboard::start(move |event| drop(keys.send(Message::Input(event))))?;
    let collecting = start(request.clone(), requests, sender)?;
    let mut stepped_at = Instant::now();

    let (color, mut shown_banner, mut changed) = (terminal::wants_color(), None, true);
    while let Host::Continue(banner) = host()? {
        ensure!(!collecting.is_finished(), "reading has stopped; this is a bug");
        if terminal::is_taken() && (changed || banner != shown_banner) {
            let size = terminal.size()?;
            let (width, height) = (size.width.into(), size.height.into());
            let screen = Screen { width, height, color, banner: banner.as_deref() };
            state.resize(screen.room());
            state.arrange();
            terminal.draw(screen.draw(&state))?;
            (shown_banner, changed) = (banner, false);
        }
        let mut actions = Vec::new();
        let first = messages.recv_timeout(NOTICE).ok();
        for message in first.into_iter().chain(messages.try_iter()) {
            match message {
                Message::Update(update) => state.receive(update),
                Message::Input(event) => {
                    actions.extend(event?.as_key_press_event().and_then(|key| state.press(key)));
                }
            }
            changed = true;
        }
        let signals = Vec::from_iter(signals.pending());
        if actions.contains(&Action::Quit)
            || signals.iter().any(|s| ![SIGTSTP, SIGCONT].contains(s))
        {
            break;
        } else if actions.contains(&Action::Suspend) {
            terminal::restore();
            // The whole job, as the terminal would have done.
            killpg(getpgrp(), Signal::SIGTSTP)?;
        } else if signals.contains(&SIGTSTP) {
            terminal::restore();
            emulate_default_handler(SIGTSTP)?;
        } else if actions.contains(&Action::Redraw) || signals.contains(&SIGCONT) {
            terminal.take_over()?;
            changed = true;
        }
        match state.playhead.as_mut().filter(|playhead| playhead.is_playing) {
            Some(_) if stepped_at.elapsed() < PLAYING_PACE => {}
            playing => {
                playing.into_iter().for_each(|playhead| playhead.forward(state.interval));
                stepped_at = Instant::now();
            }
        }
        if request != state.request() {
            request = state.request();
            let _ = requester.send(request.clone());
        }
    }
    Ok(())
}

/// Watches for one interval, and prints every view as plain text.
pub fn print(name: &str, interval: Duration, out: &mut dyn Write) -> Result<()> {
    let mut collector = Collector::open(name)?;
    let earlier = Statistics::new(collector.reader.snapshot()?, None);
    thread::sleep(interval);
    let mut state = State::new(collector.refresh()?, interval);
    let statistics = Statistics::new(collector.reader.snapshot()?, Some(&earlier));
    state.receive(Update::Statistics(Ok(statistics.into())));
    print_frame(state, out)
}

/// Prints every view as it was at the end of the replay.
pub fn print_replay(mut replay: Replay, step: Option<Duration>, out: &mut dyn Write) -> Result<()> {
    let mut state = replay_state(&mut replay, step, printed_width())?;
    let statistics = replay.statistics(replay.period.to, state.interval)?;
    state.receive(Update::Statistics(Ok(statistics)));
    print_frame(state, out)
}

fn printed_width() -> usize {
    let columns = env::var("COLUMNS").ok().and_then(|columns| columns.parse::<u16>().ok());
    columns.filter(|&columns| columns > 0).map_or(PRINTED_WIDTH, usize::from)
}

fn print_frame(mut state: State, out: &mut dyn Write) -> Result<()> {
    let screen =
        Screen { width: printed_width(), height: PRINTED_HEIGHT, color: false, banner: None };
    for line in screen.print(&mut state) {
        writeln!(out, "{}", line.to_string().trim_end())?;
    }
    Ok(())
}
