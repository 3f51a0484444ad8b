//! Taking over the terminal, and giving it back whatever happens.

use std::io::{self, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen};
use ratatui::crossterm::{cursor, event, execute};
use ratatui::layout::Size;
use ratatui::text::{Line, Text};

/// Whether standard output is a terminal that can be drawn on.
pub fn is_available() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Whether, besides, this process has its keyboard, as a job in the background does not.
pub fn is_in_foreground() -> bool {
    is_available() && io::stdin().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp())
}

pub fn wants_color() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Dropping it restores the terminal.
pub struct Terminal {
    /// Its own `drop` panics if the terminal has hung up.
    inner: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        // Before the message, or that would vanish with the alternate screen.
        let hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            hook(panic);
        }));
        let inner = ratatui::Terminal::new(CrosstermBackend::new(io::stdout()))?;
        let mut terminal = Self { inner: ManuallyDrop::new(inner) };
        terminal.take_over()?;
        Ok(terminal)
    }

    /// Also after something else has used the terminal.
    pub fn take_over(&mut self) -> io::Result<()> {
        // Enabling alone does nothing if we had it enabled when we were stopped.
        terminal::disable_raw_mode()?;
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All))?;
        // This empties the record of what is on the screen, so that all is drawn afresh.
        self.inner.swap_buffers();
        Ok(())
    }

    pub fn size(&self) -> io::Result<Size> {
        self.inner.size()
    }

    pub fn draw(&mut self, lines: Vec<Line<'static>>) -> io::Result<()> {
        self.inner.draw(|frame| frame.render_widget(Text::from(lines), frame.area())).map(drop)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

pub fn is_taken() -> bool {
    terminal::is_raw_mode_enabled().unwrap_or(false)
}

pub fn restore() {
    if is_taken() {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    }
}

/// A thread that reads keys and changes of size, until this is dropped.
///
/// It is never joined: on a terminal that has hung up, reading does not return.
pub struct Keyboard(Arc<AtomicBool>);

impl Keyboard {
    pub fn start(send: impl Fn(io::Result<event::Event>) + Send + 'static) -> io::Result<Self> {
        // The first call starts to listen for changes of size, so it must precede any drawing.
        event::poll(Duration::ZERO)?;
        let done = Arc::new(AtomicBool::new(false));
        let keyboard = Self(Arc::clone(&done));
        thread::Builder::new().name("keyboard".into()).spawn(move || {
            while !done.load(Ordering::Relaxed) {
                match event::poll(Duration::from_millis(100)) {
                    Ok(true) => send(event::read()),
                    Ok(false) => {}
                    Err(error) => return send(Err(error)),
                }
            }
        })?;
        Ok(keyboard)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
