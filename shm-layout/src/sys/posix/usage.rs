//! What the kernel says of this process's memory, and of kills for the lack of it.

use std::fs;

/// An interval between two looks that is longer, in nanoseconds, does not say when a kill was. A kill
/// that nobody has claimed for as long was of some other process.
const RECENT: u64 = 6_000_000_000;

/// The resident memory of this process.
pub fn resident_bytes() -> Option<u64> {
    number_after("/proc/self/status", "VmRSS:")?.checked_mul(1024)
}

fn number_after(file: &str, key: &str) -> Option<u64> {
    let text = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&text);
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// How many processes of our cgroup the kernel has killed for lack of memory.
fn oom_kills() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let first = groups.lines().find_map(|line| Some(line.split_once(":memory:")?.1));
    let (root, group, file) = match first {
        Some(group) => ("/memory", group, "memory.oom_control"),
        None => ("", groups.lines().find_map(|line| line.strip_prefix("0::"))?, "memory.events"),
    };
    // A container may have its own group mounted as the root, and still be told its whole path.
    let count = |group| number_after(&format!("/sys/fs/cgroup{root}{group}/{file}"), "oom_kill ");
    count(group).or_else(|| count(""))
}

/// The kernel counts its kills, but does not name them. So a death is put down to one only if the count
/// has risen within moments of it.
#[derive(Default)]
pub struct OomKills {
    /// The count at the last look, and when that was.
    last: Option<(u64, u64)>,
    unclaimed: u64,
    risen_at: u64,
}

impl OomKills {
    /// To be called every second or so.
    pub fn look(&mut self) {
        self.take_in(oom_kills(), super::clock::monotonic_clock());
    }

    fn take_in(&mut self, count: Option<u64>, now: u64) {
        if now.saturating_sub(self.risen_at) > RECENT {
            self.unclaimed = 0;
        }
        let before = std::mem::replace(&mut self.last, count.map(|count| (count, now)));
        if let Some(((before, then), count)) = before.zip(count)
            && count > before
            && now.saturating_sub(then) <= RECENT
        {
            (self.unclaimed, self.risen_at) = (self.unclaimed + count - before, now);
        }
    }

    /// Whether there has been a kill for each of so many deaths. Those kills then explain no others.
    pub fn claim(&mut self, deaths: usize) -> bool {
        let left = self.unclaimed.checked_sub(deaths as u64);
        self.unclaimed = left.unwrap_or(self.unclaimed);
        left.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_explains_one_death_and_only_if_it_is_known_to_be_recent() {
        let claims = |looks: &[(u64, u64)]| {
            let mut kills = OomKills::default();
            looks
                .iter()
                .for_each(|&(second, count)| kills.take_in(Some(count), second * 1_000_000_000));
            [kills.claim(2), kills.claim(1), kills.claim(1)]
        };
        assert_eq!(claims(&[(10, 4), (11, 5)]), [false, true, false]);
        assert_eq!(claims(&[(10, 4), (11, 6), (12, 6)]), [true, false, false]);
        assert_eq!(claims(&[(10, 5)]), [false; 3], "there was no look before it");
        assert_eq!(claims(&[(10, 4), (60, 5)]), [false; 3], "it may have been long ago");
        assert_eq!(claims(&[(10, 4), (11, 5), (15, 5), (19, 5)]), [false; 3], "it was long ago");
    }
}
