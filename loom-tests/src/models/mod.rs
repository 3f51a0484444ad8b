//! The models. `scripts/weaken-orderings` shows which of them needs which ordering.

mod departures;
mod folds;
mod fresh_blocks;
mod heap;
mod history;
mod kinds;
mod pages;
mod removals;
mod resets;
mod series;
mod slots;
mod steps;
mod updates;
mod upgrades;
mod views;
