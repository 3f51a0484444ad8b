//! The heap: blocks that processes claim, and tables that grow a page at a time.

pub(crate) mod heap;
pub(crate) mod list;
pub(crate) mod marks;
pub(crate) mod table;
