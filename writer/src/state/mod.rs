//! Showing what a thread or a task is doing.

pub mod future;
pub mod guards;
pub mod name;
pub mod route;
pub mod sealing;
pub mod task;
pub mod thread;
pub mod wait;
pub mod waits;
