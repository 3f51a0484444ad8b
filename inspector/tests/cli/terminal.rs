//! The command in a pseudo-terminal, whose screen is emulated.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::pty::{self, PtyMaster};
use nix::sys::termios::{ControlFlags, InputFlags, LocalFlags, OutputFlags, tcgetattr};

use crate::support::{Output, Running, rows};

pub struct Terminal {
    pub process: Running,
    master: PtyMaster,
    slave: File,
    emulator: vt100::Parser,
    settings: Modes,
}

impl Terminal {
    /// Runs the command as the foreground job of a terminal of 80 by 24.
    pub fn start(args: &[&str], environment: &[(&str, &str)]) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let master = pty::posix_openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let mut options = OpenOptions::new();
        let options = options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
        let slave = options.open(pty::ptsname_r(&master).unwrap()).unwrap();
        let (rows, columns) = set_size(&slave, 80, 24);
        let settings = modes(&slave);

        let mut command = Command::new("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_shmstat")]).args(args);
        command.env("TERM", "xterm").env_remove("NO_COLOR").envs(environment.iter().copied());
        let process = Running::spawn(command, |command| {
            command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap());
        });
        Self { process, master, slave, emulator: vt100::Parser::new(rows, columns, 0), settings }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, width: u16, height: u16) {
        let (rows, columns) = set_size(&self.slave, width, height);
        self.emulator.screen_mut().set_size(rows, columns);
    }

    pub fn screen(&mut self) -> &vt100::Screen {
        let mut bytes = [0; 4096];
        while let Ok(count @ 1..) = self.master.read(&mut bytes) {
            self.emulator.process(&bytes[..count]);
        }
        self.emulator.screen()
    }

    /// Each line, with one space between its cells.
    pub fn lines(&mut self) -> Vec<String> {
        rows(&Vec::from_iter(self.screen().rows(0, u16::MAX)).join("\n"))
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut ready: impl FnMut(&mut Self) -> bool) -> &mut Self {
        let started = Instant::now();
        while !ready(self) {
            let (screen, errors) = (self.screen().contents(), self.process.stderr());
            assert!(started.elapsed().as_secs() < 120, "never saw {what}:\n{screen}\n{errors}");
            std::thread::sleep(Duration::from_millis(5));
        }
        self
    }

    /// Waits for a line that has each of `parts`.
    #[track_caller]
    pub fn shows(&mut self, parts: &[&str]) -> &mut Self {
        let has_all = |line: &String| parts.iter().all(|part| line.contains(part));
        self.until(&format!("{parts:?}"), |this| this.lines().iter().any(has_all))
    }

    /// Waits until the terminal is as the command found it.
    #[track_caller]
    pub fn restored(&mut self) -> &mut Self {
        self.until("the terminal restored", |this| {
            let screen = this.screen();
            !screen.alternate_screen()
                && !screen.hide_cursor()
                && modes(&this.slave) == this.settings
        })
    }

    /// Waits for the command to restore the terminal and to succeed.
    #[track_caller]
    pub fn finish(mut self) {
        self.restored();
        self.process.wait().success();
    }

    pub fn hang_up(self) -> Output {
        drop(self.master);
        self.process.wait()
    }
}

type Modes = (InputFlags, OutputFlags, ControlFlags, LocalFlags);

/// Not the whole struct, of which musl leaves a part unset.
fn modes(terminal: &File) -> Modes {
    let all = tcgetattr(terminal).unwrap();
    (all.input_flags, all.output_flags, all.control_flags, all.local_flags)
}

fn set_size(terminal: &File, width: u16, height: u16) -> (NonZeroU16, NonZeroU16) {
    let mut stty = Command::new("stty");
    stty.args(["cols", &width.to_string(), "rows", &height.to_string()]);
    assert!(stty.stdin(terminal.try_clone().unwrap()).status().unwrap().success());
    (height.try_into().unwrap(), width.try_into().unwrap())
}
