//! The shmstat segment format and its protocols.
pub mod definition;
pub mod value;
