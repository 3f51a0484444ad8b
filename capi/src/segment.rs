//! Opening a segment, and its Prometheus page.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use shmstat::reader::prometheus::Page;
use shmstat::{Error, Reader, Segment, SegmentOptions};

use crate::arguments::{array, bytes};
use crate::status::{Failure, contained, invalid, made, reported, required, shmstat_status};

/// An open segment.
pub struct shmstat_segment {
    pub(crate) segment: Segment,
    /// Kept, since it keeps its buffers from one page to the next.
    reader: Reader,
}

/// Opens the segment, or creates it. Any number of processes may race to do so.
pub const SHMSTAT_OPEN_OR_CREATE: u32 = 0;
/// Opens one that exists.
pub const SHMSTAT_OPEN: u32 = 1;
/// Creates one, and fails if there is one.
pub const SHMSTAT_CREATE: u32 = 2;
/// Creates one in place of any that has the name, so that totals start from zero.
pub const SHMSTAT_CREATE_AFRESH: u32 = 3;

/// The bytes that the file may grow to: 1 GiB by default.
pub const SHMSTAT_MAX_SIZE: u32 = 1;
/// How many threads and tasks can be shown at once: 16,384 by default.
pub const SHMSTAT_SLOTS: u32 = 2;
/// How much of an activity's text is kept: 1,024 bytes by default.
pub const SHMSTAT_ACTIVITY_BYTES: u32 = 3;
/// The file's permissions: 0600 by default.
pub const SHMSTAT_MODE: u32 = 4;
/// The file's owner. Give the workers' user, if they drop their privileges.
pub const SHMSTAT_OWNER: u32 = 5;
/// The file's group.
pub const SHMSTAT_GROUP: u32 = 6;
/// If 1, only the owner and root can read activities and the values of attributes.
pub const SHMSTAT_PRIVATE_TEXTS: u32 = 7;
/// If 1, threads share the entries of the series that they seldom update.
pub const SHMSTAT_SHARE_ENTRIES: u32 = 8;

/// One of the options above. A segment that exists keeps its own limits and permissions.
#[repr(C)]
pub struct shmstat_option {
    pub key: u32,
    pub value: u64,
}

impl shmstat_option {
    fn apply(&self, to: SegmentOptions) -> Result<SegmentOptions, Failure> {
        let Self { key, value } = *self;
        let small = || {
            u32::try_from(value)
                .map_err(|_| invalid(format!("{value} is too large for option {key}")))
        };
        Ok(match (key, value) {
            (SHMSTAT_MAX_SIZE, _) => to.max_size(value),
            (SHMSTAT_SLOTS, _) => to.slots(small()?),
            (SHMSTAT_ACTIVITY_BYTES, _) => to.activity_bytes(small()?),
            (SHMSTAT_MODE, _) => to.mode(small()?),
            (SHMSTAT_OWNER, _) => to.owner(small()?),
            (SHMSTAT_GROUP, _) => to.group(small()?),
            (SHMSTAT_PRIVATE_TEXTS, 1) => to.private_texts(),
            (SHMSTAT_PRIVATE_TEXTS | SHMSTAT_SHARE_ENTRIES, 0 | 1) => to,
            (SHMSTAT_PRIVATE_TEXTS | SHMSTAT_SHARE_ENTRIES, _) => {
                return Err(invalid(format!("option {key} must be 0 or 1, not {value}")));
            }
            _ => return Err(invalid(format!("there is no option {key}"))),
        })
    }
}

fn as_path(name: &CStr) -> &OsStr {
    OsStr::from_bytes(name.to_bytes())
}

/// Opens or creates a segment, as `how` says. `name` is a file under /dev/shm or, with a slash, a
/// path. A null one makes a segment that only this process and its forked children can reach.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_open(
    name: *const c_char,
    how: u32,
    options: *const shmstat_option,
    option_count: usize,
    segment: Option<&mut MaybeUninit<Option<Box<shmstat_segment>>>>,
) -> shmstat_status {
    // SAFETY: the header's rules.
    let (name, given) = unsafe { (bytes(name).map(as_path), array(options, option_count)) };
    made(segment, || {
        let options = given.iter().try_fold(Segment::options(), |to, option| option.apply(to))?;
        let segment = match (how, name) {
            (SHMSTAT_OPEN, name) => options.open(required("the name", name)?),
            (SHMSTAT_OPEN_OR_CREATE | SHMSTAT_CREATE | SHMSTAT_CREATE_AFRESH, None) => {
                options.unnamed()
            }
            (SHMSTAT_OPEN_OR_CREATE, Some(name)) => options.open_or_create(name),
            (SHMSTAT_CREATE, Some(name)) => options.create(name),
            (SHMSTAT_CREATE_AFRESH, Some(name)) => options.create_afresh(name),
            _ => return Err(invalid(format!("{how} is no way to open a segment"))),
        }?;
        if given.iter().any(|option| (option.key, option.value) == (SHMSTAT_SHARE_ENTRIES, 1)) {
            segment.share_entries();
        }
        Ok(shmstat_segment { reader: segment.reader(), segment })
    })
}

/// Frees the handle. The process leaves the segment once it has freed every handle that came from
/// it, or when it ends. Its counts stay.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_close(segment: Option<Box<shmstat_segment>>) {
    contained(|| drop(segment));
}

/// Removes a segment's file, but no other sort of file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_unlink(name: *const c_char) -> shmstat_status {
    // SAFETY: the header's rules.
    let name = unsafe { bytes(name) };
    reported(|| Ok(Segment::unlink(as_path(required("the name", name)?))?))
}

/// Marks this process's coming exit as orderly. `exit` does that; call this before `_exit` or `exec`.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_mark_orderly_exit(segment: Option<&shmstat_segment>) {
    contained(|| segment.map(|it| it.segment.mark_orderly_exit()));
}

/// For a master: records how a child has ended, from what `waitpid` has just given.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_record_exit(segment: Option<&shmstat_segment>, pid: i32, status: c_int) {
    contained(|| {
        segment.map(|it| it.segment.record_exit(pid as u32, ExitStatus::from_raw(status)))
    });
}

/// A Prometheus page. Its body has a NUL after it, but protobuf has others within.
#[repr(C)]
pub struct shmstat_page {
    pub content_type: *const c_char,
    pub body: *const c_char,
    pub length: usize,
}

/// A page, followed by what it points into.
#[repr(C)]
struct OwnedPage(shmstat_page, CString, Vec<u8>);

/// Reads the totals of all processes, in the format that an HTTP `Accept` header prefers. With a
/// null one, that is Prometheus text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_read_page(
    segment: Option<&shmstat_segment>,
    accept: *const c_char,
    page: Option<&mut MaybeUninit<*mut shmstat_page>>,
) -> shmstat_status {
    // SAFETY: the header's rules.
    let accept = unsafe { bytes(accept) }.unwrap_or_default().to_string_lossy();
    reported(|| {
        let out = required("the place for the result", page)?.write(std::ptr::null_mut());
        let page = Page::read(&required("the segment", segment)?.reader).map_err(Error::from)?;
        let (content_type, mut body) = page.respond(&accept);
        let (content_type, length) = (CString::new(content_type).unwrap_or_default(), body.len());
        body.push(0);
        let page = shmstat_page {
            content_type: content_type.as_ptr(),
            body: body.as_ptr().cast(),
            length,
        };
        *out = Box::into_raw(Box::new(OwnedPage(page, content_type, body))).cast();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_page_free(page: *mut shmstat_page) {
    // SAFETY: it came from `shmstat_read_page`.
    drop((!page.is_null()).then(|| unsafe { Box::from_raw(page.cast::<OwnedPage>()) }));
}
