//! The USDT probes, traced as a debugger would: by a breakpoint on each `nop` that the ELF notes give.
#![cfg(target_arch = "x86_64")]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use shmstat_test_support::alone;

use crate::*;

struct Probe {
    name: String,
    address: u64,
    /// Such as `-8@%rax`.
    arguments: Vec<String>,
}

static PROBES: OnceLock<Vec<Probe>> = OnceLock::new();
static HITS: Mutex<Vec<(u64, String)>> = Mutex::new(Vec::new());

fn probes() -> Vec<Probe> {
    let program = std::env::current_exe().unwrap();
    let notes = Command::new("readelf").arg("-n").arg(&program).output().unwrap().stdout;
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let first = maps.lines().find(|line| line.ends_with(program.to_str().unwrap())).unwrap();
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let base = hex(first.split('-').next().unwrap());
    let notes = String::from_utf8(notes).unwrap();
    let probes = notes.split("Provider: shmstat").skip(1).map(|note| {
        let after = |title| note.split_once(title).unwrap().1.split([',', '\n']).next().unwrap();
        let arguments = after("Arguments: ").split(' ').map(String::from).collect();
        Probe { name: after("Name: ").into(), address: hex(after("Location: ")), arguments }
    });
    // The linker leaves a note, with no address, for code that it has dropped.
    probes
        .filter(|it| it.address > 0x1000)
        .map(|it| Probe { address: base + it.address, ..it })
        .collect()
}

extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    // SAFETY: the kernel passes a `ucontext_t`.
    let registers = unsafe { (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let names = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip";
    let register = |name| registers[names.split(' ').position(|it| it == name).unwrap()] as u64;
    let probe = PROBES.get().unwrap().iter().find(|it| it.address + 1 == register("rip")).unwrap();
    let argument = |at: usize| register(probe.arguments[at].split_once('%').unwrap().1);
    let text = match &*probe.name {
        // SAFETY: those arguments are a string, which is what is being tested.
        "wait_start" => unsafe { std::slice::from_raw_parts(argument(1) as _, argument(2) as _) },
        name => name.as_bytes(),
    };
    HITS.lock().unwrap().push((argument(0), String::from_utf8_lossy(text).into()));
}

#[test]
fn each_wait_fires_a_start_with_its_name_and_an_end_with_the_same_key() {
    alone(|| {
        let action =
            SigAction::new(SigHandler::SigAction(on_trap), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler runs only at the probes, where this thread holds no lock of the handler's.
        unsafe { sigaction(Signal::SIGTRAP, &action) }.unwrap();
        let memory = File::options().write(true).open("/proc/self/mem").unwrap();
        for probe in PROBES.get_or_init(probes) {
            memory.write_all_at(&[0xcc], probe.address).unwrap();
        }
        let segment = default_segment();
        let (lock, task) = (segment.wait_event("lock:row").unwrap(), segment.task_slot());
        drop((lock.enter(), shmstat::waits::DB_QUERY.enter(), task.wait(&lock)));

        let (keys, names): (Vec<_>, Vec<_>) = HITS.lock().unwrap().drain(..).unzip();
        assert_eq!(names, ["lock:row", "db:query", "lock:row", "wait_end", "wait_end", "wait_end"]);
        assert_eq!(keys[..3], keys[3..]);
        assert!(keys[0] != keys[1] && keys[0] != keys[2] && keys[1] != keys[2]);
    });
}
