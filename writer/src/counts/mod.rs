//! Recording counts, through kinds that are derived or defined at run time.

pub mod clash;
pub mod dynamic;
pub mod guard;
pub mod kind;
