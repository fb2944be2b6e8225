//! The HTTP API, and the limits on its clients.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};
use localdb_node::concern::Concern;
use localdb_node::deployment::DeploymentState;
use localdb_node::http::{ErrorBody, Limits, Payload, Server};
use localdb_node::node::{Health, HealthStatus};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::harness::{Historian, Machine, PATIENCE, event_json, eventually};

#[tokio::test]
async fn v1_needs_the_token_and_nothing_else_does() {
    let mut machine = Machine::new("a");
    machine.set("http.token", "right").start().await;
    let status = async |path: &str, authorization: &str| {
        let request = machine.request_without_token(Method::GET, path);
        let request =
            if authorization.is_empty() { request } else { request.header("authorization", authorization) };
        request.send().await.unwrap().status()
    };

    for authorization in
        ["", "Bearer", "Bearer wrong", "Bearer righ", "Bearer right2", "Basic right", "right"]
    {
        for path in ["/v1/status", "/v1/deployment/artifact", "/v1/unknown"] {
            assert_eq!(status(path, authorization).await, 401, "{path} with {authorization:?}");
        }
    }
    assert_eq!(status("/v1/status", "bearer right").await, 200);
    for path in ["/healthz", "/health/ready", "/health/active", "/metrics"] {
        assert_eq!(status(path, "").await, 200, "{path}");
    }
    assert_eq!(machine.read("data/http-token"), None);
}

#[tokio::test]
async fn every_refusal_is_json() {
    let mut machine = Machine::new("a");
    machine.start().await;

    for (request, status, code) in [
        (machine.request_without_token(Method::GET, "/v1/status"), 401, "unauthorized"),
        (machine.request(Method::GET, "/v1/unknown"), 404, "not_found"),
        (machine.request(Method::GET, "/unknown"), 404, "not_found"),
        (machine.request(Method::GET, "/v1/deployment/artifact"), 404, "no_deployment"),
        (machine.request(Method::POST, "/v1/status"), 405, "method_not_allowed"),
        (machine.request(Method::POST, "/metrics"), 405, "method_not_allowed"),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.json::<ErrorBody>().await.unwrap().code, code);
    }
}

#[test]
fn health_is_as_bad_as_its_gravest_reason() {
    let health = Health::new(vec![Concern::degraded("lesser", "", ""), Concern::unhealthy("graver", "", "")]);
    assert_eq!((health.status, health.reasons[0].code.as_str()), (HealthStatus::Unhealthy, "graver"));
}

#[tokio::test]
async fn every_series_exists_from_the_start_and_is_in_the_manual() {
    let mut machine = Machine::new("a");
    machine.start().await.wait_for_state(DeploymentState::None).await;
    let scrape = async |machine: &Machine| machine.get("/metrics").await.text().await.unwrap();
    let series = |text: &str| -> Vec<String> {
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.rsplit_once(' ').unwrap().0.into())
            .collect()
    };
    let idle = scrape(&machine).await;

    machine.store(41, b"configuration");
    machine.stop().await.start().await.wait_for_state(DeploymentState::RunningFromCache).await;
    let booted = scrape(&machine).await;

    assert_eq!(series(&idle), series(&booted));
    for line in [
        "localdb_health 1",
        "localdb_sync_connected 0",
        "localdb_sync_rows_sent_total 0",
        "localdb_deployment_generation 41",
        "localdb_deployment_state{state=\"running_from_cache\"} 1",
        "localdb_deployment_cache_boots_total 1",
        "# EOF",
    ] {
        assert!(booted.lines().any(|found| found == line), "{line} is not in {booted}");
    }
    for name in series(&idle).iter().map(|series| series.split('{').next().unwrap()) {
        assert!(
            include_str!("../../../docs/http-api.md").contains(&format!("`{name}")),
            "{name} is undocumented"
        );
    }
}

async fn serve(limits: Limits) -> Server {
    let endless = || futures::stream::repeat_with(|| std::io::Result::Ok(vec![0u8; 65536]));
    let routes = Router::new()
        .route("/", post(async |Payload(body)| format!("got {}", body.len())))
        .route("/endless", get(move || async move { Body::from_stream(endless()) }));
    Server::start(TcpListener::bind("127.0.0.1:0").await.unwrap(), routes, limits).unwrap()
}

/// Sends `request`, and returns what the server says before it closes the connection.
async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = Vec::new();
    let _ = timeout(PATIENCE, stream.read_to_end(&mut answer)).await.expect("the server kept the connection");
    String::from_utf8(answer).unwrap()
}

fn posting(rest: &str) -> String {
    format!("POST / HTTP/1.1\r\nhost: node\r\nconnection: close\r\n{rest}")
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length() {
    let server = serve(Limits { body_bytes: 4, ..Limits::default() }).await;

    for (rest, expected) in [
        ("content-length: 4\r\n\r\nfour", "got 4"),
        ("content-length: 99999999999\r\n\r\n", "body_too_large"),
        ("transfer-encoding: chunked\r\n\r\n3\r\none\r\n3\r\ntwo\r\n", "body_too_large"),
    ] {
        let answer = exchange(server.address(), &posting(rest)).await;
        assert!(answer.contains(expected), "{answer}");
    }
}

#[tokio::test]
async fn a_client_that_sends_its_whole_body_before_it_reads_still_gets_the_refusal() {
    let server = serve(Limits::default()).await;
    let rest = format!("content-length: {}\r\n\r\n{}", 17 << 20, "x".repeat(17 << 20));

    for request in [posting(&rest), posting(&rest).replace("connection: close\r\n", "")] {
        assert!(exchange(server.address(), &request).await.contains("body_too_large"));
    }
}

#[tokio::test]
async fn a_client_that_shuts_its_sending_side_after_the_request_is_answered() {
    let mut machine = Machine::new("a");
    machine.set("http.token", "right").deliver_to(&Historian::new()).await.start().await;
    let (event, mut answer) = (event_json("a"), String::new());
    let head =
        format!("POST /v1/alarms HTTP/1.1\r\nauthorization: Bearer right\r\ncontent-length: {}", event.len());
    let mut stream = TcpStream::connect(machine.node().http_address()).await.unwrap();

    stream.write_all(format!("{head}\r\n\r\n{event}").as_bytes()).await.unwrap();
    stream.shutdown().await.unwrap();

    timeout(PATIENCE, stream.read_to_string(&mut answer)).await.unwrap().unwrap();
    assert!(answer.contains(r#""status":"stored""#), "{answer:?}");
}

#[tokio::test]
async fn a_head_with_too_many_bytes_or_fields_is_431() {
    let server = serve(Limits::default()).await;
    let long = |kib: usize| format!("x: {}\r\n", "y".repeat(kib << 10));

    for (fields, status) in
        [(long(63), 200), (long(64), 431), ("x: y\r\n".repeat(98), 200), ("x: y\r\n".repeat(99), 431)]
    {
        let answer = exchange(server.address(), &posting(&format!("{fields}\r\n"))).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{} bytes: {answer}", fields.len());
    }
}

#[tokio::test]
async fn a_client_that_stalls_is_dropped() {
    let brief = Duration::from_millis(200);
    let server = serve(Limits { client_timeout: brief, ..Limits::default() }).await;
    assert_eq!(exchange(server.address(), "").await, "");
    exchange(server.address(), "POST / HTTP/1.1\r\nhost: idle-afterwards\r\n\r\n").await;
    assert!(!exchange(server.address(), "POST / HTTP/1.1\r\nhost:").await.contains("200"));

    let server = serve(Limits { body_timeout: brief, ..Limits::default() }).await;
    assert!(
        exchange(server.address(), &posting("content-length: 9\r\n\r\nhalf")).await.contains("body_too_slow")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_past_the_limit_is_told_so_until_a_client_that_stopped_reading_is_dropped() {
    let server =
        serve(Limits { connections: 1, client_timeout: Duration::from_secs(5), ..Limits::default() }).await;
    let mut hog = TcpStream::connect(server.address()).await.unwrap();
    hog.write_all(b"GET /endless HTTP/1.1\r\nhost: node\r\n\r\n").await.unwrap();
    let request = posting("content-length: 0\r\n\r\n");
    let ask = || {
        tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(exchange(server.address(), &request))
        })
    };

    assert!(ask().contains("too_many_connections"));
    eventually(ask, |answer| answer.contains("got 0")).await;
}
