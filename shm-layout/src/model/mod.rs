//! What a kind is: its definition, its field types and their arithmetic. These are plain values, and
//! nothing here touches shared memory.

pub(crate) mod codec;
pub mod compat;
pub mod definition;
pub mod distribution;
pub(crate) mod encoding;
pub mod exit_cause;
pub mod exponential;
pub mod fault;
pub mod field_type;
pub mod key;
pub mod limits;
pub mod merge;
pub mod secrecy;
pub mod shape;
pub(crate) mod sum;
pub mod validate;
pub mod value;
pub mod verbatim;
pub mod vocabulary;
