//! The setting that says to use only the fallbacks, and randomness.

use std::io;

use super::os;

const SETTING: &str = "SHMSTAT_BACKEND";

/// Whether the system or the environment asks for the portable back end. Call this only while opening a segment:
/// the standard library locks the environment, and a forked child may find that lock held.
pub(super) fn is_forced_portable() -> io::Result<bool> {
    match std::env::var_os(SETTING).unwrap_or_default() {
        value if value.is_empty() || value == "auto" => Ok(!os::IS_LINUX),
        value if value == "portable" => Ok(true),
        value => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("{SETTING} must be \"auto\" or \"portable\", not {value:?}"),
        )),
    }
}

/// Random bits from the kernel.
pub fn random() -> io::Result<u128> {
    let mut bytes = [0u8; 16];
    os::fill_randomly(&mut bytes)?;
    Ok(u128::from_le_bytes(bytes))
}
