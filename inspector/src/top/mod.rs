//! The live screen of `shmstat top`, which `demo` opens too.
//!
//! Threads in `collect` read the segment and send immutable readings. `state` holds the newest, and
//! what the keys have asked for. `draw` turns that into lines, and `terminal` shows them. So a slow
//! reading never holds up a key.

mod collect;
mod draw;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;
use ratatui::crossterm::event::Event;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use collect::{Collector, Statistics, Update};
use draw::Screen;
use state::{Action, State};
use terminal::{Keyboard, Terminal};
pub use terminal::{is_available, is_in_foreground};

/// How often signals and the host are looked at.
const NOTICE: Duration = Duration::from_millis(100);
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
pub fn show(name: &str, interval: Duration, mut host: impl FnMut() -> Result<Host>) -> Result<()> {
    let collector = Collector::open(name)?;
    let mut state = State::new(Arc::clone(&collector.latest), interval);
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
    let mut terminal = Terminal::open().context("cannot use the terminal")?;

    let (sender, messages) = mpsc::channel();
    let (requester, requests) = mpsc::channel();
    let (mut request, keys) = (state.request(), sender.clone());
    let _keyboard = Keyboard::start(move |event| drop(keys.send(Message::Input(event))))?;
    let send = move |update| drop(sender.send(Message::Update(update)));
    let collecting = collector.start(request.clone(), requests, send)?;

    let (color, mut shown_banner, mut changed) = (terminal::wants_color(), None, true);
    while let Host::Continue(banner) = host()? {
        ensure!(!collecting.is_finished(), "reading the segment has stopped; this is a bug");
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
    let columns = env::var("COLUMNS").ok().and_then(|columns| columns.parse::<u16>().ok());
    let width = columns.filter(|&columns| columns > 0).map_or(PRINTED_WIDTH, usize::from);
    let screen = Screen { width, height: PRINTED_HEIGHT, color: false, banner: None };
    for line in screen.print(&mut state) {
        writeln!(out, "{}", line.to_string().trim_end())?;
    }
    Ok(())
}
