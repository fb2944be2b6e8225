//! The historian's two ports: one for nodes, in either protocol, and one for the rig.

use std::io;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::Listener;
use axum::{Json, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::Script;
use super::proto::historian_server::{self, HistorianServer};
use super::proto::outcome::Status;
use super::proto::{Event, Outcome, WriteRequest, WriteResponse};
use super::stub::{Answer, Batch, Stub};
use crate::{MIB, assets};

const LARGEST_BATCH_BYTES: usize = 64 * MIB;
const FAILURE_TEXT: &str = "the stub historian was told to fail";

/// Nodes connect to `nodes`, and have to present the rig's `historian-key`.
pub async fn serve(mut nodes: TcpListener, control: TcpListener) -> io::Result<()> {
    let stub = Arc::new(Stub::default());
    let routes = control_routes().with_state(Arc::clone(&stub));
    tokio::spawn(async move {
        loop {
            let (socket, _) = Listener::accept(&mut nodes).await;
            if !stub.turns_away() {
                tokio::spawn(
                    Connection { stub: Arc::clone(&stub), hang_up: CancellationToken::new() }.serve(socket),
                );
            }
        }
    });
    axum::serve(control, routes).await
}

fn control_routes() -> Router<Arc<Stub>> {
    type Shared = State<Arc<Stub>>;
    let follow = async |stub: Shared, Json(script): Json<Script>| {
        tracing::info!(?script, "new behaviour");
        Json(stub.follow(script))
    };
    Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/", get(async |stub: Shared| Json(stub.summary())).put(follow))
        .route("/deliveries", get(async |stub: Shared| Json(&stub.record.lock().deliveries).into_response()))
        .route("/calls", get(async |stub: Shared| Json(&stub.record.lock().calls).into_response()))
}

#[derive(Clone)]
struct Connection {
    stub: Arc<Stub>,
    hang_up: CancellationToken,
}

impl Connection {
    async fn serve(self, socket: TcpStream) {
        let grpc = HistorianServer::new(self.clone()).max_decoding_message_size(LARGEST_BATCH_BYTES);
        let routes = Router::new()
            .route_service("/historian.v1.Historian/Write", grpc)
            .fallback(post(write_json))
            .layer(DefaultBodyLimit::max(LARGEST_BATCH_BYTES))
            .with_state(self.clone());
        // Without it the connection is only slower.
        let _ = socket.set_nodelay(true);
        let http = auto::Builder::new(TokioExecutor::new());
        tokio::select! {
            _ = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)) => {}
            () = self.hang_up.cancelled() => {}
            () = self.stub.until_down() => {}
        }
    }

    /// The outcomes, or the HTTP status and gRPC code to fail with.
    async fn write(
        &self,
        protocol: &'static str,
        headers: &HeaderMap,
        events: Vec<Event>,
    ) -> Result<Vec<Status>, (u16, i32)> {
        let header =
            |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let has_key = header("authorization") == Some(format!("Bearer {}", assets::secret("historian-key")));
        match self.stub.receive(Batch { protocol, sender: header("x-localdb-node"), has_key, events }).await {
            Answer::Outcomes(outcomes) => Ok(outcomes),
            Answer::Failure { http_status, grpc_code } => Err((http_status, grpc_code)),
            Answer::HangUp => {
                // The server drops this call together with its connection.
                self.hang_up.cancel();
                std::future::pending().await
            }
        }
    }
}

/// A status in the `http` protocol, and the reason that goes with it.
fn describe(status: Status) -> (&'static str, &'static str) {
    match status {
        Status::Permanent => ("permanent", super::REJECTION),
        Status::Retry => ("retry", "the stub historian asks for a retry"),
        Status::Ack | Status::Unspecified => ("ack", ""),
    }
}

#[tonic::async_trait]
impl historian_server::Historian for Connection {
    async fn write(
        &self,
        request: tonic::Request<WriteRequest>,
    ) -> tonic::Result<tonic::Response<WriteResponse>> {
        let (metadata, _, batch) = request.into_parts();
        let statuses = Connection::write(self, "grpc", &metadata.into_headers(), batch.events).await;
        let statuses = statuses.map_err(|(_, code)| tonic::Status::new(code.into(), FAILURE_TEXT))?;
        let outcome =
            |status: Status| Outcome { status: status.into(), error: describe(status).1.to_owned() };
        Ok(WriteResponse { outcomes: statuses.into_iter().map(outcome).collect() }.into())
    }
}

#[derive(Deserialize)]
struct JsonEvent {
    id: String,
    event: Box<RawValue>,
}

async fn write_json(
    connection: State<Connection>,
    headers: HeaderMap,
    Json(batch): Json<Vec<JsonEvent>>,
) -> Response {
    let events =
        batch.into_iter().map(|item| Event { id: item.id, payload_json: item.event.get().to_owned() });
    match connection.write("http", &headers, events.collect()).await {
        Ok(statuses) => {
            let outcomes = statuses
                .into_iter()
                .map(describe)
                .map(|(status, error)| json!({"status": status, "error": error}));
            Json(json!({"outcomes": outcomes.collect::<Vec<_>>()})).into_response()
        }
        Err((status, _)) => {
            (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), FAILURE_TEXT)
                .into_response()
        }
    }
}
