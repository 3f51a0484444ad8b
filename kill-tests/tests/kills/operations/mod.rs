//! The operations. In every total, an earlier worker's part is 1, the master's 10, the victim's a
//! multiple of 100 and the rival's 1,000.

mod exits;
mod harness;
mod recording;
mod segments;
mod slots;
mod space;
mod upkeep;
