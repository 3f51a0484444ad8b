//! The models. An `ORDERING(name)` above one says that it fails if that ordering is weakened.

mod departures;
mod folds;
mod heap;
mod history;
mod kinds;
mod removals;
mod resets;
mod series;
mod slots;
mod updates;
