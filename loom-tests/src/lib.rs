//! Models of shmstat's protocols, run by loom over the shipped source of `shmstat-layout`. The
//! crate is empty without `--cfg loom`: run `scripts/test-loom`, and see `docs/testing.md`.
//!
//! | Module | Job |
//! |---|---|
//! | `memory` | The simulated words: which are loom's, how many may lag, and kills |
//! | `race` | Runs threads in every order within bounds, and compares the outcomes |
//! | `server` | A segment, its processes and their entries |
//! | `weakening` | Takes one ordering away, for `scripts/weaken-orderings` |
//! | `models` | The models |
#![cfg(all(test, loom))]
#![forbid(unsafe_code)]

mod memory;
mod models;
mod race;
mod server;
mod weakening;
