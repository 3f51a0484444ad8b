//! The damage tests, with the fuzzer choosing the damage.
#![no_main]

#[path = "../../writer/tests/stored/harm.rs"]
mod harm;
#[path = "../../writer/tests/stored/specimen.rs"]
#[expect(dead_code, reason = "the locks are only held")]
mod specimen;

libfuzzer_sys::fuzz_target!(|plan: &[u8]| {
    let segment = specimen::revive(&harm::damaged(&harm::SPECIMEN, plan));
    harm::read_in_every_way(segment.file.path());
});
