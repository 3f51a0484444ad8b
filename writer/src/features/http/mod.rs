//! A tower layer that shows and counts each HTTP request, for axum and hyper. Needs the feature `tower`,
//! or `axum` for axum's route patterns.

mod layer;
mod metrics;
mod request;

pub use layer::{HttpBody, HttpFuture, HttpLayer, HttpService};
