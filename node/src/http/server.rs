//! Accepts HTTP/1.1 connections, and bounds what any client can hold.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::{Extension, Router};
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::ApiError;
use super::job::Room;
use super::linger::Lingering;

const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Connections past the limit that are told so. Any more are closed at once.
const REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub body_bytes: usize,
    pub body_timeout: Duration,
    /// How long a client may take over a request's head, sit idle, or leave a response unread.
    pub client_timeout: Duration,
    /// How many requests may be writing or waiting to, and with how many bytes between them.
    pub jobs: u32,
    pub job_bytes: u32,
    /// How long a request waits for room among those.
    pub job_wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // With the refusals, this leaves the database room under the usual limit of 1,024 open files.
            connections: 512,
            body_bytes: 16 * 1024 * 1024,
            body_timeout: Duration::from_secs(60),
            client_timeout: Duration::from_secs(30),
            // Half of the runtime's blocking threads. Status, health and sync need the others.
            jobs: 256,
            job_bytes: 128 * 1024 * 1024,
            job_wait: Duration::from_secs(10),
        }
    }
}

/// Dropping it closes the listener and every connection.
pub struct Server {
    address: SocketAddr,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start(listener: TcpListener, routes: Router, limits: Limits) -> io::Result<Self> {
        let (address, stop) = (listener.local_addr()?, CancellationToken::new());
        let routes = routes.layer(Extension(limits)).layer(Extension(Room::new(limits)));
        let task = tokio::spawn(serve(listener, routes, limits, stop.clone()));
        Ok(Self { address, stop, task: AbortOnDropHandle::new(task) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits until no more connections are accepted, which before a shutdown takes a panic.
    pub async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    /// Gives requests under way `grace` to finish.
    pub async fn shutdown(self, grace: Duration) {
        self.stop.cancel();
        let _ = timeout(grace, self.task).await;
    }
}

async fn serve(listener: TcpListener, routes: Router, limits: Limits, stop: CancellationToken) {
    let _stop_on_panic = stop.clone().drop_guard();
    let mut builder = Builder::new();
    builder
        .timer(TokioTimer::new())
        // Or a client that shuts its sending side after the request, as `nc` does, would have it dropped.
        .half_close(true)
        .header_read_timeout(limits.client_timeout)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES);
    let refusal = Router::new().fallback(async move || {
        let cause = format!("the node already has its limit of {} connections", limits.connections);
        (
            [(header::CONNECTION, "close")],
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_connections", cause),
        )
    });
    let (places, refusals) =
        (Arc::new(Semaphore::new(limits.connections)), Arc::new(Semaphore::new(REFUSALS)));
    let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());

    while let Some(stream) = stop.run_until_cancelled(accept(&listener, limits)).await {
        while connections.try_join_next().is_some() {}
        let (permit, routes, lifetime) = match places.clone().try_acquire_owned() {
            Ok(permit) => (permit, &routes, Duration::MAX),
            Err(_) => match refusals.clone().try_acquire_owned() {
                Ok(permit) => (permit, &refusal, REFUSAL_TIMEOUT),
                Err(_) => continue,
            },
        };
        let stopping = stop.clone();
        let stream = Lingering::new(stream, async move {
            let _ = timeout(limits.client_timeout, stopping.cancelled()).await;
        });
        let connection =
            builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        let connection = graceful.watch(connection);
        connections.spawn(async move {
            if let Ok(Err(error)) = timeout(lifetime, connection).await {
                tracing::debug!(%error, "an HTTP connection ended");
            }
            drop(permit);
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

async fn accept(listener: &TcpListener, limits: Limits) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                if let Err(error) = tune(&stream, limits) {
                    tracing::debug!(%error, "cannot set an HTTP socket's options");
                }
                return stream;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

fn tune(stream: &TcpStream, limits: Limits) -> io::Result<()> {
    // The kernel ends a connection whose client has stopped reading, which the server above cannot see.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(limits.client_timeout))?;
    stream.set_nodelay(true)
}
