//! Clients for the plant historian, over gRPC or plain HTTP.
//!
//! Both reduce whatever happens on the wire to one of three things: an [`Outcome`] for each event,
//! a refusal of the batch as it is, or an outage. Anything in doubt is an outage, because that is
//! the only answer that can neither lose an event nor give up on one.

mod grpc;
mod http;
mod trust;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use ::http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;

pub use grpc::proto;
pub use proto::Event;

/// A longer reply is an outage.
pub const MAX_REPLY_BYTES: usize = 4_000_000;
const MAX_REASON_CHARS: usize = 500;

/// The historian's answer for one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    Retry(String),
    Permanent(String),
}

/// Why a batch got no outcomes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The historian will never take this batch as it is; it may take part of it.
    #[error("{0}")]
    Refused(String),
    /// Nothing is known about the events, not even that they were not stored.
    #[error("{0}")]
    Outage(String),
}

/// Exactly one outcome for each event, in order, or a failure of the whole batch.
pub type Reply = Result<Vec<Outcome>, Failure>;

/// Where the sink delivers to.
pub trait Historian: Send + Sync + 'static {
    fn write(&self, events: Vec<Event>) -> BoxFuture<'_, Reply>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Grpc,
    Http,
}

#[derive(Clone, Debug)]
pub struct HistorianOptions {
    pub protocol: Protocol,
    /// An `http://` or `https://` address.
    pub endpoint: Url,
    pub api_key: Option<SecretString>,
    /// A PEM file to trust in place of the system's certificates.
    pub ca_certificate: Option<PathBuf>,
    /// Covers a whole call, from connecting to the last byte of the reply.
    pub call_timeout: Duration,
    pub node_name: String,
}

impl HistorianOptions {
    /// Shared among a name's addresses, so that a silent one is passed over within the call. An attempt that
    /// outlived its call would also be left for the next call to fail on.
    fn connect_timeout(&self) -> Duration {
        self.call_timeout / 2
    }

    /// What a reply may echo and must not be shown, each with its stand-in. A webhook's path is often its secret.
    fn credentials(&self) -> Vec<(String, &'static str)> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let endpoint = &self.endpoint;
        let key = self.api_key.as_ref().map(|key| (key.expose_secret().to_owned(), "[api_key]"));
        let login = endpoint.password().map(decode).map(|password| {
            [BASE64_STANDARD.encode(format!("{}:{password}", decode(endpoint.username()))), password.into()]
        });
        let parts = endpoint.query().into_iter().chain(Some(endpoint.path()).filter(|path| *path != "/"));
        let parts =
            parts.map(String::from).chain(login.into_iter().flatten()).map(|part| (part, "[endpoint]"));
        key.into_iter().chain(parts).filter(|(secret, _)| !secret.is_empty()).collect()
    }
}

/// Options from which no client can be made.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{0} has a character that an HTTP header cannot carry")]
    Header(&'static str),
    #[error("cannot use the CA certificate {}: {problem}", path.display())]
    Certificate { path: PathBuf, problem: String },
    #[error("cannot set up the historian client: {0}")]
    Client(String),
}

/// A [`Historian`] on the network. It sets itself up and connects when first used, so a missing
/// certificate is an outage like any other, during which alarms are still stored.
pub struct Client {
    options: HistorianOptions,
    wire: OnceLock<Wire>,
}

enum Wire {
    Grpc(grpc::Client),
    Http(http::Client),
}

impl Client {
    pub fn new(options: HistorianOptions) -> Self {
        Self { options, wire: OnceLock::new() }
    }

    /// Finds what is wrong with the options, without connecting. Needs a Tokio runtime.
    pub fn check(&self) -> Result<(), SetupError> {
        self.wire().map(drop)
    }

    /// The endpoint's host and port. The rest of it may hold a credential.
    pub fn address(&self) -> String {
        let endpoint = &self.options.endpoint;
        format!(
            "{}:{}",
            endpoint.host_str().unwrap_or_default(),
            endpoint.port_or_known_default().unwrap_or_default()
        )
    }

    fn wire(&self) -> Result<&Wire, SetupError> {
        if let Some(wire) = self.wire.get() {
            return Ok(wire);
        }
        let options = &self.options;
        let (headers, roots) = (headers(options)?, trust::roots(options)?);
        let wire = match options.protocol {
            Protocol::Grpc => Wire::Grpc(grpc::Client::new(options, headers, roots)?),
            Protocol::Http => Wire::Http(http::Client::new(options, headers, roots)?),
        };
        Ok(self.wire.get_or_init(|| wire))
    }

    async fn call(&self, events: Vec<Event>) -> Reply {
        let wire = self.wire().map_err(|error| Failure::Outage(error.to_string()))?;
        let patience = self.options.call_timeout;
        let sent = events.len();
        let call = async {
            match wire {
                Wire::Grpc(client) => client.write(events).await,
                Wire::Http(client) => client.write(events).await,
            }
        };
        let outcomes = tokio::time::timeout(patience, call).await.map_err(|_| {
            Failure::Outage(format!("no answer within {}", humantime::format_duration(patience)))
        })??;
        if outcomes.len() != sent {
            return Err(Failure::Outage(format!("{} outcomes for {sent} events", outcomes.len())));
        }
        Ok(outcomes)
    }

    /// Makes the historian's words fit to store, replicate and log: one short line, with no echo
    /// of a credential.
    fn tidy(&self, reason: &str) -> String {
        let credentials = self.options.credentials().into_iter();
        let reason =
            credentials.fold(reason.to_owned(), |reason, (secret, name)| reason.replace(&secret, name));
        reason
            .trim()
            .chars()
            .take(MAX_REASON_CHARS)
            .map(|c| if crate::text::is_unprintable(c) { ' ' } else { c })
            .collect()
    }
}

impl Historian for Client {
    fn write(&self, events: Vec<Event>) -> BoxFuture<'_, Reply> {
        let tidy_outcome = |outcome| match outcome {
            Outcome::Ack => Outcome::Ack,
            Outcome::Retry(reason) => Outcome::Retry(self.tidy(&reason)),
            Outcome::Permanent(reason) => Outcome::Permanent(self.tidy(&reason)),
        };
        Box::pin(async move {
            match self.call(events).await {
                Ok(outcomes) => Ok(outcomes.into_iter().map(tidy_outcome).collect()),
                Err(Failure::Refused(reason)) => Err(Failure::Refused(self.tidy(&reason))),
                Err(Failure::Outage(reason)) => {
                    Err(Failure::Outage(self.tidy(&format!("{}: {reason}", self.address()))))
                }
            }
        })
    }
}

fn headers(options: &HistorianOptions) -> Result<HeaderMap, SetupError> {
    let mut headers = HeaderMap::new();
    let name =
        HeaderValue::try_from(&options.node_name).map_err(|_| SetupError::Header("the node's name"))?;
    headers.insert("x-localdb-node", name);
    if let Some(key) = &options.api_key {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.expose_secret()))
            .map_err(|_| SetupError::Header("the historian's api_key"))?;
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);
    }
    Ok(headers)
}
