//! Roles, states, activities, waits and tasks.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use shmstat::{ActivityGuard, State, TaskSlot, TaskWaitGuard, WaitEvent, WaitGuard};

use crate::arguments::{bytes, optional, string, text};
use crate::segment::shmstat_segment;
use crate::status::{contained, made, reported, required, shmstat_status};

/// A row of its own, for one of the many connections or requests of an event loop. Wherever a
/// function takes one, null means the calling thread.
pub struct shmstat_task(TaskSlot);

/// A state, such as "idle" or "active".
pub struct shmstat_state(State);

/// Something that threads and tasks wait for.
pub struct shmstat_wait_event(WaitEvent);

/// An activity or a wait that has begun. Keep it anywhere, and end it once, in the thread that began
/// it unless it is a task's. One that is all zeros has ended.
#[repr(C)]
pub struct shmstat_guard {
    pub opaque: [u64; 8],
}

/// What a guard holds.
#[repr(u64)]
#[expect(dead_code, reason = "each is held until it is dropped")]
enum Guard {
    Ended = 0,
    Activity(ActivityGuard),
    TaskActivity(ActivityGuard<TaskSlot>),
    Wait(WaitGuard),
    TaskWait(TaskWaitGuard),
}

#[inline(always)]
fn begin(guard: Option<&mut MaybeUninit<shmstat_guard>>, begin: impl FnOnce() -> Guard) {
    const { assert!(size_of::<Guard>() <= size_of::<shmstat_guard>()) };
    const { assert!(align_of::<Guard>() <= align_of::<shmstat_guard>()) };
    let Some(guard) = guard else { return };
    // SAFETY: it fits, and only `shmstat_end` reads it.
    unsafe { guard.as_mut_ptr().cast::<Guard>().write(contained(begin).unwrap_or(Guard::Ended)) };
}

/// Sets the role, such as "worker", of this thread and of later threads, tasks and forks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_set_role(
    segment: Option<&shmstat_segment>,
    role: *const c_char,
) -> shmstat_status {
    reported(|| {
        // SAFETY: the header's rules.
        let role = unsafe { string("the role", role) }?;
        Ok(required("the segment", segment)?.segment.set_role(role)?)
    })
}

/// Takes a row for a task. It cannot fail: with no row to be had, the task is not shown.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_task_new(segment: Option<&shmstat_segment>) -> Option<Box<shmstat_task>> {
    contained(|| Some(Box::new(shmstat_task(segment?.segment.task_slot()))))?
}

/// The row goes once the task's guards have ended too.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_task_free(task: Option<Box<shmstat_task>>) {
    contained(|| drop(task));
}

/// Declares a state. Profiles set those that are `idle` apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_state_new(
    segment: Option<&shmstat_segment>,
    name: *const c_char,
    idle: bool,
    state: Option<&mut MaybeUninit<Option<Box<shmstat_state>>>>,
) -> shmstat_status {
    made(state, || {
        // SAFETY: the header's rules.
        let name = unsafe { string("a state's name", name) }?;
        let segment = &required("the segment", segment)?.segment;
        Ok(shmstat_state(if idle { segment.idle_state(name) } else { segment.state(name) }?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn shmstat_state_free(state: Option<Box<shmstat_state>>) {
    contained(|| drop(state));
}

/// Puts the thread or the task in a state.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_set_state(state: Option<&shmstat_state>, task: Option<&shmstat_task>) {
    contained(|| {
        state.map(|state| task.map_or_else(|| state.0.set(), |task| task.0.set_state(&state.0)))
    });
}

/// Shows what the thread or the task is doing, until `guard` ends. Activities nest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_activity(
    segment: Option<&shmstat_segment>,
    task: Option<&shmstat_task>,
    activity: *const c_char,
    length: usize,
    guard: Option<&mut MaybeUninit<shmstat_guard>>,
) {
    begin(guard, || {
        // SAFETY: the header's rules.
        let activity = unsafe { text(activity, length) };
        match (segment, task) {
            (_, Some(task)) => Guard::TaskActivity(task.0.activity(&activity)),
            (Some(it), None) => Guard::Activity(it.segment.activity(&activity)),
            (None, None) => Guard::Ended,
        }
    });
}

/// Gives the current activity a route, such as "/users/{id}", by which profiles can be grouped.
/// Use a fixed set of routes, since none is ever freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_set_route(
    segment: Option<&shmstat_segment>,
    task: Option<&shmstat_task>,
    route: *const c_char,
    length: usize,
) {
    contained(|| {
        // SAFETY: the header's rules.
        let route = unsafe { text(route, length) };
        match (segment, task) {
            (_, Some(task)) => task.0.set_route(&route),
            (Some(it), None) => it.segment.set_route(&route),
            (None, None) => {}
        }
    });
}

/// Sets an attribute, such as "client", of the thread or the task. A null value removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_set_attribute(
    segment: Option<&shmstat_segment>,
    task: Option<&shmstat_task>,
    name: *const c_char,
    value: *const c_char,
    length: usize,
) {
    contained(|| {
        // SAFETY: the header's rules.
        let (name, value) = unsafe {
            (bytes(name)?.to_string_lossy(), (!value.is_null()).then(|| text(value, length)))
        };
        match (task, value) {
            (Some(task), Some(value)) => task.0.set_attribute(&name, &value),
            (Some(task), None) => task.0.clear_attribute(&name),
            (None, Some(value)) => segment?.segment.set_attribute(&name, &value),
            (None, None) => segment?.segment.clear_attribute(&name),
        }
        Some(())
    });
}

/// Declares a wait event. Its name is "class:event", such as "db:query". `help` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_wait_event_new(
    segment: Option<&shmstat_segment>,
    name: *const c_char,
    help: *const c_char,
    event: Option<&mut MaybeUninit<Option<Box<shmstat_wait_event>>>>,
) -> shmstat_status {
    made(event, || {
        // SAFETY: the header's rules.
        let (name, help) =
            unsafe { (string("a wait's name", name)?, optional("a wait's help", help)?) };
        let segment = &required("the segment", segment)?.segment;
        Ok(shmstat_wait_event(segment.wait_event_with_help(name, help.unwrap_or_default())?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn shmstat_wait_event_free(event: Option<Box<shmstat_wait_event>>) {
    contained(|| drop(event));
}

/// Shows the thread or the task as waiting, until `guard` ends. Waits nest, 12 deep.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_wait(
    event: Option<&shmstat_wait_event>,
    task: Option<&shmstat_task>,
    guard: Option<&mut MaybeUninit<shmstat_guard>>,
) {
    begin(guard, || match (event, task) {
        (Some(event), Some(task)) => Guard::TaskWait(task.0.wait(&event.0)),
        (Some(event), None) => Guard::Wait(event.0.enter()),
        (None, _) => Guard::Ended,
    });
}

/// Ends an activity or a wait. Ending it again does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmstat_end(guard: *mut shmstat_guard) {
    // SAFETY: it is null, all zeros, which is `Ended`, or what `begin` has written.
    if let Some(guard) = unsafe { guard.cast::<Guard>().as_mut() } {
        contained(|| drop(std::mem::replace(guard, Guard::Ended)));
    }
}
