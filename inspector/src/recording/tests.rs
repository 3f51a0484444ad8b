//! Recordings of made-up days.
