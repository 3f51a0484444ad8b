//! CPU time and memory of the attached processes, from `/proc`.
//!
//! A pid means something only in its own namespace, and only while its process lives. So a process
//! is looked for by namespace and pid together, and is probed after its figures have been read: if
//! it is alive then, the pid was its own throughout.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use shmstat_layout::state::roster;
use shmstat_layout::state::slot::SlotData;
use shmstat_layout::sys::PidNamespace;

use crate::{Error, Reader};

/// The unit of the times in `/proc`: `USER_HZ` is 100 on every platform that shmstat runs on.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What a process is using.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The time that its threads have run since it started, in user and kernel mode, in steps of
    /// 10 ms. Its children's is not included.
    pub cpu_time: Duration,
    /// Its resident memory. A page that forked processes share counts for each of them.
    pub resident_bytes: u64,
}

/// A pid namespace's inode number, and a pid in it.
type Name = (u64, u32);

impl Reader {
    /// The CPU time and memory of each live process that can be identified for certain, by
    /// [attach id](crate::Process::attach_id).
    ///
    /// Those are the processes of this pid namespace, and those of the namespaces below it that
    /// this user may inspect, as root may a container's. The rest are left out, and so are all
    /// on other systems than Linux.
    ///
    /// ```no_run
    /// let reader = shmstat_reader::Reader::open("shop")?;
    /// let usage = reader.usage()?;
    /// for slot in reader.snapshot()?.slots {
    ///     println!("{} {:?}", slot.process.pid, usage.get(&slot.process.attach_id));
    /// }
    /// # Ok::<(), shmstat_reader::Error>(())
    /// ```
    pub fn usage(&self) -> Result<HashMap<u64, Usage>, Error> {
        self.read(|session| {
            let mut names = HashMap::new();
            for process in roster::processes(session.view)? {
                if let Some(SlotData { identity, .. }) = session.tenant(process) {
                    names.insert(process, (identity.pid_namespace, identity.pid));
                }
            }
            let found = find(names.values().copied().collect());
            let certain = names.into_iter().filter_map(|(process, name)| {
                let usage = *found.get(&name)?;
                session.is_alive(process).then_some((process.get(), usage))
            });
            Ok(certain.collect())
        })
    }
}

fn find(mut wanted: HashSet<Name>) -> HashMap<Name, Usage> {
    wanted.retain(|&(namespace, _)| namespace != 0);
    // With a second pid there, we are looking at the `/proc` of a namespace above ours.
    let own_status = read(Path::new("/proc/self/status")).unwrap_or_default();
    let ours = (pids(&own_status).count() == 1).then(|| PidNamespace::current().0);
    let near = wanted.extract_if(|&(namespace, _)| Some(namespace) == ours);
    let mut found: HashMap<Name, Usage> = near
        .filter_map(|name| Some((name, inspect(&Path::new("/proc").join(name.1.to_string()))?.1)))
        .collect();
    if !wanted.is_empty() {
        let namespaces = wanted.iter().map(|&(namespace, _)| namespace).collect();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        found.extend(entries.filter_map(|entry| inspect_if_in(&entry.path(), &namespaces)));
    }
    found
}

#[cfg(not(unix))]
fn inspect_if_in(_: &Path, _: &HashSet<u64>) -> Option<(Name, Usage)> {
    None
}

#[cfg(unix)]
fn inspect_if_in(directory: &Path, namespaces: &HashSet<u64>) -> Option<(Name, Usage)> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    directory.file_name()?.to_str()?.parse::<u32>().ok()?;
    // Through an open directory every file is of one process, even if its pid is reused.
    let open = fs::File::open(directory).ok()?;
    let directory = Path::new("/proc/self/fd").join(open.as_raw_fd().to_string());
    let namespace = fs::metadata(directory.join("ns/pid")).ok()?.ino();
    let (pid, usage) = namespaces.contains(&namespace).then(|| inspect(&directory))??;
    Some(((namespace, pid), usage))
}

/// A process's pid in its own namespace, and its usage.
fn inspect(directory: &Path) -> Option<(u32, Usage)> {
    parse(&read(&directory.join("stat"))?, &read(&directory.join("status"))?)
}

/// A process's name, which both files hold, may be any bytes.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn parse(stat: &str, status: &str) -> Option<(u32, Usage)> {
    // Fields 14 and 15. The name is field 2, and may hold spaces and brackets.
    let mut times = stat.rsplit_once(')')?.1.split_ascii_whitespace().skip(11);
    let mut ticks = || times.next()?.parse::<u64>().ok();
    let ticks = ticks()?.checked_add(ticks()?)?;
    let kibibytes: u64 = values(status, "VmRSS:").next()?.parse().ok()?;
    let cpu_time = Duration::from_millis(ticks.checked_mul(CLOCK_TICK.as_millis() as u64)?);
    let usage = Usage { cpu_time, resident_bytes: kibibytes.checked_mul(1024)? };
    Some((pids(status).last()?.parse().ok()?, usage))
}

/// A process's pid in each namespace, from that of `/proc` down to its own.
fn pids(status: &str) -> impl Iterator<Item = &str> {
    // gVisor has only the one.
    values(status, if status.contains("\nNSpid:") { "NSpid:" } else { "Pid:" })
}

fn values<'a>(status: &'a str, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let line = status.lines().find_map(|line| line.strip_prefix(key));
    line.unwrap_or_default().split_ascii_whitespace()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_full_of_brackets_and_numbers_shifts_no_field() {
        let stat = "900 (a) S 1 2 (b) S 1 900 900 0 -1 4194304 80 0 0 0 150 25 7 7 20 0 1 0";
        let status = "Name:\ta) S 1 2 (b\nNSpid:\t900\t4\nVmRSS:\t    1500 kB\n";
        let usage = Usage { cpu_time: Duration::from_millis(1750), resident_bytes: 1_536_000 };
        assert_eq!(parse(stat, status), Some((4, usage)));
        assert_eq!(parse(stat, "Name:\tzombie\nNSpid:\t900\n"), None);
    }
}
