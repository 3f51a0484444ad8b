//! Who may open a restored segment: as the options say, or else as the snapshot file does.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::unistd::{Group, User};
use shmstat_layout::sys::SEGMENT_DIRECTORY;
use shmstat_reader::SegmentInfo;

use super::trial::{Refusal, Trial};

/// A server must be able to read and write its segment. It is also the mode of a private one.
const OWNER_BITS: u32 = 0o600;

#[derive(clap::Args)]
pub struct Wanted {
    /// The user who is to own the segment [default: as saved if you may, or else you]
    #[arg(long, value_name = "USER", value_parser = parse_user)]
    owner: Option<u32>,
    /// The segment's group [default: as saved if you may, or else yours]
    #[arg(long, value_parser = parse_group)]
    group: Option<u32>,
    /// The segment's permissions, in octal [default: as saved, or else 600]
    #[arg(long, value_parser = |text: &str| u32::from_str_radix(text, 8))]
    mode: Option<u32>,
}

pub struct Access {
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
    /// Which of those three are not as saved, though no option said so, and a warning for each.
    pub not_kept: Vec<(&'static str, String)>,
}

impl Wanted {
    /// An option that cannot be followed is an error. A saved value that cannot be kept is only a
    /// warning, since a server must still start on another host or as another user.
    pub fn settle(&self, segment: &str, saved: &SegmentInfo) -> Result<Access> {
        let path =
            Path::new(if segment.contains('/') { "" } else { SEGMENT_DIRECTORY }).join(segment);
        let directory = path.parent().unwrap_or(&path);
        let trial = Trial::new(directory)
            .with_context(|| format!("cannot create a file in {directory:?}"))?;
        let (mut owner, mut group) = trial.owner_and_group()?;
        let mut not_kept = Vec::new();

        let mut group_changed = false;
        // The group comes first, while the trial file is still ours.
        if let Some(wanted) = self.group.or(saved.group) {
            let name = group_name(wanted);
            match trial.give(owner, wanted)?.map(|refusal| explain(refusal, "group")) {
                None => group = wanted,
                Some(why) if self.group.is_some() => bail!("cannot give it to group {name}: {why}"),
                Some(why) => {
                    group_changed = true;
                    let lost =
                        format!("the saved group, {name}, was not kept and has lost its access");
                    not_kept.push(("group", format!("{lost}: {why}")));
                }
            }
        }
        if let Some(wanted) = self.owner.or(saved.owner) {
            let name = user_name(wanted);
            match trial.give(wanted, group)?.map(|refusal| explain(refusal, "user")) {
                None => owner = wanted,
                Some(why) if self.owner.is_some() => bail!("cannot give it to user {name}: {why}"),
                Some(why) => {
                    let lost =
                        format!("the saved owner, {name}, was not kept and has lost its access");
                    not_kept.push(("owner", format!("{lost}: {why}")));
                }
            }
        }

        let mode = self.mode.unwrap_or_else(|| {
            let Some(saved) = saved.mode else { return OWNER_BITS };
            let mode = mode_from(saved, group_changed);
            if mode != saved {
                let why = match group_changed {
                    true => "it was meant for the saved group",
                    false => "a segment's mode is from 600 to 777",
                };
                let lost = format!("the saved mode, {saved:03o}, became {mode:o}");
                not_kept.push(("mode", format!("{lost}: {why}; choose another with --mode")));
            }
            mode
        });
        Ok(Access { owner, group, mode, not_kept })
    }
}

/// Under another group, anybody may have moved between the group and the others. So both get only
/// what both had.
fn mode_from(saved: u32, group_changed: bool) -> u32 {
    let common = saved >> 3 & saved & 0o7;
    let mode = if group_changed { saved & 0o700 | common << 3 | common } else { saved & 0o777 };
    mode | OWNER_BITS
}

/// The cause and the next step. `whom` is `user` or `group`.
fn explain(refusal: Refusal, whom: &str) -> String {
    let instead = match whom {
        "user" => "run the restore as that user",
        _ => "run the restore as a member of that group",
    };
    match refusal {
        Refusal::NotRoot => format!("you are not root; {instead}, or as root"),
        Refusal::RootRefused => format!(
            "this root lacks CAP_CHOWN, or the file system or a filter forbids chown; {instead}"
        ),
        Refusal::NoLongerOurs => {
            format!("setting up another user's file needs CAP_FOWNER; add that, or {instead}")
        }
        Refusal::Filtered => format!(
            "a system call filter, such as systemd's ~@privileged, forbids chown; make that {whom} \
             the service's own, or allow @chown"
        ),
        Refusal::Unmapped => {
            format!("it does not exist in this user namespace; choose another {whom}")
        }
        Refusal::Ignored => "this file system ignores chown; use a tmpfs, such as /run".into(),
        Refusal::Other(errno) => format!("chown failed with {errno}"),
    }
}

impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (owner, group) = (user_name(self.owner), group_name(self.group));
        write!(formatter, "owner {owner}, group {group} and mode {:o}", self.mode)
    }
}

fn user_name(id: u32) -> String {
    User::from_uid(id.into()).ok().flatten().map_or_else(|| id.to_string(), |user| user.name)
}

fn group_name(id: u32) -> String {
    Group::from_gid(id.into()).ok().flatten().map_or_else(|| id.to_string(), |group| group.name)
}

fn parse_user(text: &str) -> Result<u32, &'static str> {
    let named = || Some(User::from_name(text).ok()??.uid.as_raw());
    text.parse().ok().or_else(named).ok_or("no such user")
}

fn parse_group(text: &str) -> Result<u32, &'static str> {
    let named = || Some(Group::from_name(text).ok()??.gid.as_raw());
    text.parse().ok().or_else(named).ok_or("no such group")
}

#[cfg(test)]
mod tests {
    use super::mode_from;

    #[test]
    fn under_another_group_nobody_gains_access() {
        let saved = [0o640, 0o660, 0o644, 0o664, 0o604, 0o440, 0o4777];
        assert_eq!(
            saved.map(|mode| mode_from(mode, true)),
            [0o600, 0o600, 0o644, 0o644, 0o600, 0o600, 0o777]
        );
        assert_eq!(
            saved.map(|mode| mode_from(mode, false)),
            [0o640, 0o660, 0o644, 0o664, 0o604, 0o640, 0o777]
        );
    }
}
