//! `shmstat restore`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::unistd::{Group, User};
use shmstat::{Error, OpenError, Reader, Segment, SegmentOptions, Snapshot};

use crate::{admin, source, units};

/// Create a segment that starts from the totals in a snapshot file
///
/// Run it before the server starts. It never adds to a segment that exists, so nothing counts twice.
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// A snapshot file, or - for standard input
    file: PathBuf,
    /// Do nothing if the segment exists or the file does not: for start-up scripts
    #[arg(long)]
    if_needed: bool,
    /// The user who is to own the segment [default: you]
    #[arg(long, value_name = "USER", value_parser = parse_user)]
    owner: Option<u32>,
    /// The segment's group [default: yours]
    #[arg(long, value_parser = parse_group)]
    group: Option<u32>,
    /// The segment's permissions, in octal
    #[arg(long, default_value = "600", value_parser = |text: &str| u32::from_str_radix(text, 8))]
    mode: u32,
    /// How many slots it has [default: as saved]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// The size that it may grow to, in bytes or such as 64M [default: as saved]
    #[arg(long, value_name = "SIZE")]
    #[arg(value_parser = |text: &str| parse_size::Config::new().with_binary().parse_size(text))]
    max_size: Option<u64>,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let (name, file) = (&self.name, &self.file);
        if self.if_needed && Reader::open(name).is_ok() {
            return self.exists(out);
        }
        let loaded = match file == Path::new("-") {
            true => Snapshot::read_json(io::stdin().lock()),
            false => Snapshot::load(file),
        };
        let snapshot = match loaded {
            Err(error) if self.if_needed && error.is_not_found() => {
                return Ok(writeln!(out, "There is no file {file:?}; nothing to restore.")?);
            }
            loaded => loaded?,
        };
        let kinds = snapshot.kinds.iter().filter(|kind| !kind.definition.transient);
        let kinds = units::count(kinds.count(), "kind", "kinds");
        let saved = units::time(snapshot.taken_at);
        match self.options(&snapshot).restore(snapshot).create(name) {
            Err(Error::Open { cause: OpenError::Exists, .. }) => return self.exists(out),
            created => created?.set_role(admin::ROLE)?,
        }
        Ok(writeln!(out, "Restored {kinds}, as of {saved}.")?)
    }

    fn exists(&self, out: &mut dyn Write) -> Result<()> {
        let name = &self.name;
        // What has the name may be no segment at all.
        source::segment(name)?;
        if !self.if_needed {
            bail!(
                "cannot restore segment {name:?}: it exists already, and its totals would count \
                 twice; stop the server and `shmstat rm` it first"
            );
        }
        Ok(writeln!(out, "Segment {name:?} exists; nothing to restore.")?)
    }

    /// The server's own options have no effect on a segment that exists, so keep the saved ones.
    fn options(&self, snapshot: &Snapshot) -> SegmentOptions {
        let saved = &snapshot.segment;
        // A segment reports a little less than the limit that it was given.
        let rounded = saved.max_size.div_ceil(1 << 20).saturating_mul(1 << 20);
        let mut options = Segment::options()
            .mode(self.mode)
            .slots(self.slots.unwrap_or(saved.max_slots))
            .max_size(self.max_size.unwrap_or(rounded))
            .activity_bytes(saved.activity_bytes);
        if let Some(owner) = self.owner {
            options = options.owner(owner);
        }
        if let Some(group) = self.group {
            options = options.group(group);
        }
        options
    }
}

fn parse_user(text: &str) -> Result<u32, &'static str> {
    let named = || Some(User::from_name(text).ok()??.uid.as_raw());
    text.parse().ok().or_else(named).ok_or("no such user")
}

fn parse_group(text: &str) -> Result<u32, &'static str> {
    let named = || Some(Group::from_name(text).ok()??.gid.as_raw());
    text.parse().ok().or_else(named).ok_or("no such group")
}
