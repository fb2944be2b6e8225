//! A node's HTTP routes.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::CLIENT;
use crate::{Artifact, DeploymentStatus, Error, EventKind, Health, Node, Result, Status};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// What became of alarms given to a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Intake {
    Accepted(Vec<Receipt>),
    /// Status 0 means that the node was stopped, and nothing was sent.
    Refused {
        status: u16,
        body: String,
    },
    /// No whole answer came. The node may have stored them.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: String,
    /// `stored` or `duplicate`.
    pub status: String,
}

#[derive(Deserialize)]
struct Receipts {
    results: Vec<Receipt>,
}

impl Node {
    pub async fn status(&self) -> Result<Status> {
        self.parse(self.get("/v1/status").await?)
    }

    pub async fn health(&self) -> Result<Health> {
        self.parse(self.get("/health/ready").await?)
    }

    pub async fn deployment(&self) -> Result<DeploymentStatus> {
        Ok(self.status().await?.deployment)
    }

    /// The running artifact, if there is one.
    pub async fn artifact(&self) -> Result<Option<Artifact>> {
        let fetch = async |request: RequestBuilder| {
            let response = request.send().await?;
            if matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::SERVICE_UNAVAILABLE) {
                return Ok(None);
            }
            Ok(Some(Vec::from(response.error_for_status()?.bytes().await?).into()))
        };
        fetch(self.request(Method::GET, "/v1/deployment/artifact")?).await.map_err(|error| self.silent(error))
    }

    /// `/metrics` as a scraper inside the network sees it.
    pub async fn metrics(&self) -> Result<String> {
        let output = self.rig.curl(&format!("http://{}:9000/metrics", self.service)).await?;
        if output.code == 0 { Ok(output.stdout) } else { Err(self.problem(output.stderr.trim())) }
    }

    pub async fn send_alarms(&self, events: &[Value]) -> Result<Intake> {
        let began = Timestamp::now();
        let request = self.request(Method::POST, "/v1/alarms")?.json(events);
        let halted = self.rig.state().halted.contains(&self.service);
        let intake = if halted {
            Intake::Refused { status: 0, body: "the node is stopped".to_owned() }
        } else {
            match self.exchange(request).await {
                Ok(reply) if reply.status / 100 == 2 => {
                    Intake::Accepted(self.parse::<Receipts>(reply)?.results)
                }
                Ok(Reply { status, body }) => Intake::Refused { status, body },
                Err(error) => Intake::Unknown(error.to_string()),
            }
        };
        let error = match &intake {
            Intake::Accepted(_) => None,
            Intake::Refused { status, body } => Some(format!("refused ({status}): {body}")),
            Intake::Unknown(why) => Some(format!("may have happened: {why}")),
        };
        let action = format!("send {} alarms", events.len());
        self.rig.remember(began, EventKind::Operation, action, &[self.service], error);
        Ok(intake)
    }

    /// Delivers a role snapshot, as a supervisor does in external mode.
    pub async fn set_role(&self, role: &str, ttl: Duration) -> Result<()> {
        let snapshot = json!({"role": role, "ttl": humantime::format_duration(ttl).to_string()});
        self.expect_success(self.put("/v1/redundancy", &snapshot).await?).map(drop)
    }

    /// The bearer token for `/v1`.
    pub fn token(&self) -> Result<String> {
        self.with_settings(|settings| settings.token())
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.exchange(self.request(Method::GET, path)?).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Result<Reply> {
        self.submit(Method::PUT, path, body).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        self.submit(Method::POST, path, body).await
    }

    async fn submit(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        let action = format!("{method} {path} {body}");
        self.record(EventKind::Operation, action, self.exchange(self.request(method, path)?.json(body))).await
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        Ok(CLIENT.request(method, self.rig.url(self.service, path)?).bearer_auth(self.token()?))
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let response = request.send().await.map_err(|error| self.silent(error))?;
        let status = response.status().as_u16();
        Ok(Reply { status, body: response.text().await.map_err(|error| self.silent(error))? })
    }

    fn expect_success(&self, reply: Reply) -> Result<Reply> {
        if reply.status / 100 == 2 { Ok(reply) } else { Err(self.problem(format!("{reply:?}"))) }
    }

    fn parse<T: DeserializeOwned>(&self, reply: Reply) -> Result<T> {
        serde_json::from_str(&reply.body).map_err(|error| self.problem(format!("{error} in {reply:?}")))
    }

    fn silent(&self, error: reqwest::Error) -> Error {
        self.problem(format!("{:#}", anyhow::Error::from(error)))
    }

    fn problem(&self, problem: impl Display) -> Error {
        Error::Node { node: self.service, problem: problem.to_string() }
    }
}
