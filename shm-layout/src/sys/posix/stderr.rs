//! The last resort of a call that has nobody to return an error to.

use std::fmt::Arguments;

/// Writes one line to stderr. It takes no lock, which a fork might have left held.
pub fn warn(message: Arguments) {
    let _ = nix::unistd::write(std::io::stderr(), format!("shmstat: {message}\n").as_bytes());
}
