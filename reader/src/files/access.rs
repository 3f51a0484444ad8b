//! Keeping who may read a file that is replaced.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

/// Gives `new` the owner, group and mode of `old`, or else leaves it private.
pub(super) fn keep(old: &Metadata, new: &File, directory: &Metadata) -> io::Result<()> {
    // In a directory such as /tmp, anyone could have planted a file to be given our secrets.
    let trusted = old.uid() == new.metadata()?.uid() || old.uid() == directory.uid();
    if trusted && give(new, old.uid(), old.gid())? {
        new.set_permissions(Permissions::from_mode(old.mode() & 0o666))?;
    }
    Ok(())
}

/// Gives `file` this owner and group, and says whether it has them.
///
/// Under systemd's `SystemCallFilter=~@privileged` any chown kills the process, even one that would
/// change nothing or be refused. So neither sort is tried.
fn give(file: &File, owner: u32, group: u32) -> io::Result<bool> {
    let now = file.metadata()?;
    if (now.uid(), now.gid()) == (owner, group) {
        return Ok(true);
    }
    let refused = would_be_refused(now.uid() == owner, group).unwrap_or(false);
    Ok(!refused && fchown(file, Some(owner), Some(group)).is_ok())
}

/// Without `CAP_CHOWN`, a process can only give its own file to a group that it is in.
fn would_be_refused(same_owner: bool, group: u32) -> Option<bool> {
    const CAP_CHOWN: u64 = 1;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let row = |title| status.lines().find_map(|line| line.strip_prefix(title));
    let capabilities = u64::from_str_radix(row("CapEff:")?.trim(), 16).ok()?;
    let mut groups = row("Gid:")?.split_whitespace().chain(row("Groups:")?.split_whitespace());
    let allowed = same_owner && groups.any(|id| id.parse() == Ok(group));
    Some(capabilities & CAP_CHOWN == 0 && !allowed)
}
