//! One `localdb-node`, driven as an operator would: by its configuration, its commands and HTTP.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use localdb_rig::Status;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::HTTP;
use super::process::{Process, program, run};
use super::sender::Sender;
use crate::machine::unused_address;
use crate::meter::until;
use crate::workload::{ROWS_PER_TRANSACTION, Row};

pub struct Node {
    process: Option<Process>,
    address: SocketAddr,
    token: String,
    folder: TempDir,
}

impl Node {
    /// What `settings` leaves out keeps its default.
    pub fn new(name: &str, mut settings: Value) -> Result<Self> {
        let (address, token) = (unused_address()?, localdb_node::sync::generate_key());
        settings["node"] = json!({"name": name, "cluster_id": "bench"});
        settings["http"] = json!({"listen": address, "token": token});
        let node = Self { process: None, address, token, folder: TempDir::new()? };
        fs::write(node.path("node.yaml"), settings.to_string())?;
        Ok(node)
    }

    /// A file in the folder of its configuration.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns once it answers.
    pub async fn start(&mut self) -> Result<()> {
        let log = self.path("log");
        let mut process = Process(self.command(&["run"])?.stderr(File::create(&log)?).spawn()?);
        until("the node to start", async || {
            ensure!(process.0.try_wait()?.is_none(), "the node ended: {}", fs::read_to_string(&log)?);
            Ok(self.get("/healthz").await.is_ok())
        })
        .await?;
        self.process = Some(process);
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.take().map_or(Ok(()), Process::terminate)
    }

    /// Stops it, and removes its database.
    pub fn wipe(&mut self) -> Result<()> {
        self.stop()?;
        Ok(fs::remove_dir_all(self.path("data"))?)
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("the node is not running")
    }

    /// Runs a command, and returns what it printed.
    pub fn cli(&self, arguments: &[&str]) -> Result<String> {
        run(&mut self.command(arguments)?)
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        send(self.request(Method::GET, path)).await
    }

    pub async fn status(&self) -> Result<Status> {
        Ok(self.get("/v1/status").await?.json().await?)
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Result<()> {
        until(what, async || Ok(holds(&self.status().await?))).await
    }

    pub async fn until_pending(&self, count: usize) -> Result<()> {
        self.until(&format!("{count} pending alarms"), |status| status.alarms.pending == count as u64).await
    }

    pub async fn make_primary(&self) -> Result<()> {
        let role = json!({"role": "primary", "ttl": "10m"});
        send(self.request(Method::PUT, "/v1/redundancy").json(&role)).await.map(drop)
    }

    pub async fn sender(&self) -> Result<Sender> {
        Sender::connect(self.address, &self.token).await
    }

    pub async fn send_alarms_in_batches(&self, rows: &[Row]) -> Result<()> {
        let mut sender = self.sender().await?;
        for batch in rows.chunks(ROWS_PER_TRANSACTION) {
            sender.send(batch).await?;
        }
        Ok(())
    }

    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = program("localdb-node")?;
        command.current_dir(&self.folder).args(["--config", "node.yaml"]).args(arguments);
        Ok(command)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        HTTP.request(method, format!("http://{}{path}", self.address)).bearer_auth(&self.token)
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    ensure!(response.status().is_success(), "the node answered {}", response.text().await?);
    Ok(response)
}
