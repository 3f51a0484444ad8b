//! Accepting clients, so that no number of slow ones holds up a scrape or uses up memory.
//!
//! A connection carries one request. At a limit it is the oldest that goes, never the newcomer.
//! One that is still in its TLS handshake counts as one that has asked for nothing.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::socket::{self, Backlog};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, JoinHandle};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::routes::Routes;
use crate::stop::Stop;

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Once this much is on its way to newer clients, older ones are cut off.
const MAX_UNSENT_BYTES: usize = 64 << 20;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const REQUEST_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(60);
/// How long scrapes get to finish at a stop.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

struct Connection {
    task: JoinHandle<()>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    asked: OnceLock<()>,
    answer: OnceLock<Bytes>,
}

impl Connection {
    fn is_silent(&self) -> bool {
        self.progress.asked.get().is_none()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn listen(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    socket::listen(&listener, Backlog::MAXCONN)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
    stop: &Stop,
) {
    // Oldest first.
    let mut open = Vec::<Connection>::new();
    while !stop.requested() {
        let accepted = timeout(TICK, listener.accept()).await;
        open.retain(|connection| !connection.task.is_finished());
        limit_unsent(&mut open, MAX_UNSENT_BYTES);
        match accepted {
            Ok(Ok((stream, _))) => {
                if open.len() >= MAX_CONNECTIONS {
                    close_one(&mut open);
                }
                let progress = Arc::default();
                let task =
                    task::spawn(greet(stream, tls.clone(), routes.clone(), Arc::clone(&progress)));
                open.push(Connection { task, progress });
            }
            // Out of descriptors or memory, which a connection gives back.
            Ok(Err(_)) if !open.is_empty() => close_one(&mut open),
            Ok(Err(_)) => sleep(TICK).await,
            Err(_) => {}
        }
        // Lets the newcomer be heard, and the closed let go, before the next is accepted.
        task::yield_now().await;
    }
    drop(listener);
    open.retain(|connection| !connection.is_silent());
    let finished = async {
        for connection in &mut open {
            let _ = (&mut connection.task).await;
        }
    };
    let _ = timeout(GRACE, finished).await;
}

/// Closes the oldest of those that have asked for nothing, or of the others if they are more. So
/// neither sort can crowd out the other.
fn close_one(open: &mut Vec<Connection>) {
    let silent = 2 * open.iter().filter(|connection| connection.is_silent()).count() > open.len();
    if let Some(oldest) = open.iter().position(|connection| connection.is_silent() == silent) {
        open.remove(oldest);
    }
}

fn limit_unsent(open: &mut Vec<Connection>, limit: usize) {
    let (mut pages, mut bytes) = (HashSet::new(), 0);
    for at in (0..open.len()).rev() {
        let Some(page) = open[at].progress.answer.get() else { continue };
        if pages.contains(&page.as_ptr()) {
            continue;
        } else if bytes > limit {
            open.remove(at);
        } else {
            bytes += page.len();
            pages.insert(page.as_ptr());
        }
    }
}

async fn greet(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
    progress: Arc<Progress>,
) {
    let Some(tls) = tls else { return converse(stream, routes, progress).await };
    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, tls.accept(stream)).await {
        converse(stream, routes, progress).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Arc<Routes>,
    progress: Arc<Progress>,
) {
    let service = service_fn(|request| async {
        progress.asked.get_or_init(|| ());
        let response = routes.answer(request).await;
        progress.answer.get_or_init(|| response.body().clone());
        Ok::<_, Infallible>(response.map(Full::new))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    // What a client does wrong is its own affair.
    let _ = timeout(CONNECTION_TIME, connection).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_of_unsent_bytes_the_oldest_go_and_a_shared_page_counts_once() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let page = |bytes| Some(Bytes::from(vec![0; bytes]));
        let shared = page(6);
        let answers = [shared.clone(), page(1), None, page(5), shared.clone(), shared];
        let mut open = Vec::from(answers.map(|answer| {
            let answer = answer.map_or_else(OnceLock::new, OnceLock::from);
            let progress = Progress { answer, ..Progress::default() }.into();
            Connection { task: runtime.spawn(async {}), progress }
        }));
        limit_unsent(&mut open, 10);
        let kept = open.iter().map(|kept| kept.progress.answer.get().map_or(0, Bytes::len));
        assert_eq!(Vec::from_iter(kept), [6, 0, 5, 6, 6]);
    }
}
