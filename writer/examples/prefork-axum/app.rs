//! The routes.

use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use shmstat::reader::prometheus::Page;
use shmstat::{FutureExt, HttpLayer, Reader, TaskSlot, WaitEvent};
use tracing::{Instrument, info_span};

use crate::store;

static RENDER: WaitEvent = WaitEvent::new("cpu:render", "Laying out a report.");

pub fn router(reader: Reader) -> Router {
    Router::new()
        .route("/items/{id}", get(item))
        .route("/report", get(report))
        .route("/block/{seconds}", get(block))
        .layer(HttpLayer::new())
        .route("/metrics", get(metrics).with_state(reader))
}

async fn item(Path(id): Path<u64>) -> String {
    let (name, price) =
        tokio::join!(store::name_of(id), price_of(id).instrument(info_span!("prices")));
    format!("{name} costs {price}, says {}\n", std::process::id())
}

/// Stands for a client that has spans, and knows nothing of shmstat.
async fn price_of(id: u64) -> u64 {
    tokio::time::sleep(Duration::from_millis(3)).await;
    id % 90 + 10
}

/// Work that is handed to another task, or to a thread, takes the request's slot along.
async fn report() -> Result<String, StatusCode> {
    let name = tokio::spawn(store::name_of(1).in_slot(TaskSlot::current()));
    let name = name.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    let slot = TaskSlot::current().ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    let render = move || {
        let _rendering = RENDER.enter();
        format!("{name}\n").repeat(1000)
    };
    let rendered = tokio::task::spawn_blocking(move || slot.run(render)).await;
    rendered.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// A mistake, for `shmstat top` to find: it holds up every other request of its worker.
async fn block(Path(seconds): Path<u8>) {
    std::thread::sleep(Duration::from_secs(seconds.into()));
}

async fn metrics(
    State(reader): State<Reader>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let failed =
        |error: shmstat::reader::Error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let accept = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    let (content_type, page) = Page::read(&reader).map_err(failed)?.respond(accept.unwrap_or(""));
    Ok(([(header::CONTENT_TYPE, content_type), (header::VARY, "Accept")], page))
}
