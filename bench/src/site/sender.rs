//! One sender of alarms with a connection of its own. Like PostgreSQL's client it has no pool, and so takes
//! little of the cores that it shares with the server.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, HOST};
use hyper_util::rt::TokioIo;
use localdb_rig::Receipt;
use serde::Deserialize;
use tokio::net::TcpStream;

use crate::workload::Row;

pub struct Sender {
    connection: SendRequest<String>,
    authorization: String,
}

#[derive(Deserialize)]
struct Reply {
    results: Vec<Receipt>,
}

impl Sender {
    pub async fn connect(address: SocketAddr, token: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self { connection, authorization: format!("Bearer {token}") })
    }

    /// Sends the rows' alarms in one request. Each has to be stored as new.
    pub async fn send(&mut self, rows: &[Row]) -> Result<()> {
        let lines: Vec<&str> = rows.iter().map(|row| row.payload_json.as_str()).collect();
        let request = hyper::Request::post("/v1/alarms")
            .header(HOST, "node")
            .header(AUTHORIZATION, &self.authorization);
        self.connection.ready().await?;
        let (head, body) = self.connection.send_request(request.body(lines.join("\n"))?).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "the node answered {}", String::from_utf8_lossy(&body));
        let Reply { results } = serde_json::from_slice(&body)?;
        let stored = results.iter().filter(|receipt| receipt.status == "stored").count();
        ensure!(stored == rows.len(), "{stored} of {} alarms were stored", rows.len());
        Ok(())
    }
}
