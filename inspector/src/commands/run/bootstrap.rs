//! The folder with the `sitecustomize.py` that every Python imports as it starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, io};

use anyhow::{Context, Result};
use shmstat_layout::sys::SEGMENT_DIRECTORY;
use tempfile::TempDir;

/// Dropping it removes the folder.
pub struct Bootstrap(TempDir);

impl Bootstrap {
    /// A container with a read-only root can still write where segments are.
    pub fn write() -> Result<Self> {
        let other = env::temp_dir();
        let written =
            Self::write_in(SEGMENT_DIRECTORY.as_ref()).or_else(|_| Self::write_in(&other));
        written.with_context(|| format!("cannot write in {SEGMENT_DIRECTORY} or in {other:?}"))
    }

    fn write_in(parent: &Path) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("shmstat-run-")
            .permissions(private)
            .tempdir_in(parent)?;
        let file = folder.path().join("sitecustomize.py");
        fs::write(&file, include_str!("sitecustomize.py"))?;
        // Whatever the umask, since the server may change its user.
        fs::set_permissions(file, Permissions::from_mode(0o644))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        Ok(Self(folder))
    }

    pub fn add_to(&self, environment: &mut BTreeMap<OsString, OsString>) {
        let path = environment.entry("PYTHONPATH".into()).or_default();
        let rest = std::mem::replace(path, self.0.path().into());
        // An empty entry would stand for the current directory.
        if !rest.is_empty() {
            path.extend([":".into(), rest]);
        }
    }
}
