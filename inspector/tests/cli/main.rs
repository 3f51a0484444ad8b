//! The built command, against real forked processes and real SIGKILL.

mod access;
mod demo;
mod errors;
mod exponential_pages;
mod exposing;
mod files;
mod inspect;
mod metrics;
mod percentiles;
mod native_scraping;
mod profile;
mod scraping;
mod secrets;
mod serve;
mod support;
mod switches;
mod tasks;
mod terminal;
mod top;
mod upkeep;
