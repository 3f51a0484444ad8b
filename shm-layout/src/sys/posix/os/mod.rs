//! The calls that differ between systems. Each file has the same functions.

#[cfg(not(target_os = "linux"))]
mod bsd;
#[cfg(target_os = "linux")]
mod linux;
mod stat;

#[cfg(not(target_os = "linux"))]
pub use bsd::*;
#[cfg(target_os = "linux")]
pub use linux::*;

pub const IS_LINUX: bool = cfg!(target_os = "linux");
