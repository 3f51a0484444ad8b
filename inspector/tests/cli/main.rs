//! The built command, against real forked processes and real SIGKILL.

mod access;
mod demo;
mod errors;
mod exponential_pages;
mod exposing;
mod files;
mod inspect;
mod metrics;
mod native_scraping;
mod otlp;
mod percentiles;
mod profile;
mod push;
mod queries;
mod record;
mod scraping;
mod secrets;
mod serve;
mod support;
mod switches;
mod tasks;
mod terminal;
mod top;
mod upkeep;
