//! The built command, against real forked processes and real SIGKILL.

mod access;
mod demo;
mod errors;
mod files;
mod inspect;
mod metrics;
mod otlp;
mod profile;
mod push;
mod scraping;
mod secrets;
mod serve;
mod support;
mod switches;
mod tasks;
mod terminal;
mod top;
mod upkeep;
