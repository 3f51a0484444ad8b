//! What the kernel says of a process.

pub struct Stat {
    pub zombie: bool,
    pub threads: u64,
    /// In hundredths of a second, since any moment.
    pub started: u64,
}

impl Stat {
    pub fn start_tag(&self) -> u16 {
        (self.started as u16).max(1)
    }
}
