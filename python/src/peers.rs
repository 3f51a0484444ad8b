//! Waits that are named after a host or a command. A segment never frees a name, so each class has few.

use std::collections::HashSet;

const MOST_IN_A_CLASS: usize = 64;
const MOST_BYTES: usize = 200;

#[derive(Default)]
pub struct Peers {
    admitted: HashSet<String>,
    full_classes: Vec<String>,
}

impl Peers {
    /// `class:peer`, if the segment has that name or room for it, and otherwise `class:request`.
    pub fn name(&mut self, reader: &shmstat::Reader, class: &str, peer: &str) -> String {
        // A command may come in one string with its arguments.
        let peer = peer.split_ascii_whitespace().next().unwrap_or("");
        let mut name = [class, peer].join(":");
        name.make_ascii_lowercase();
        if self.admitted.contains(&name) || self.admit(reader, class, &name) {
            return name;
        }
        [class, "request"].join(":")
    }

    fn admit(&mut self, reader: &shmstat::Reader, class: &str, name: &str) -> bool {
        let is_fit = (class.len() + 2..=MOST_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_fit || self.full_classes.iter().any(|full| full == class) {
            return false;
        }
        let Ok(waits) = reader.waits() else { return false };
        let names = waits.into_iter().map(|wait| wait.name);
        let names = Vec::from_iter(names.filter(|one| one.starts_with(&name[..=class.len()])));
        if names.len() < MOST_IN_A_CLASS {
            self.admitted.insert(name.into());
        } else {
            self.full_classes.push(class.into());
            self.admitted.extend(names);
        }
        self.admitted.contains(name)
    }
}
