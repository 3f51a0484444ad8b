//! Kills a writer at each store of each operation that changes a segment, and stops it there too.
//! Run `scripts/test-kills`; `docs/testing.md` says what is checked.
//!
//! | Modules | Job |
//! |---|---|
//! | `scenario` | Every cut of one operation, and the verdict on each |
//! | `trial`, `victim` | One cut, and what is seen after it |
//! | `sight` | A snapshot as facts that can be compared between trials |
//! | `server`, `rival` | The kinds and the processes around the victim |
//! | `operations` | The tests |

mod operations;
mod rival;
mod scenario;
mod server;
mod sight;
mod trial;
mod victim;
