//! A historian that answers by a rule and remembers every call. Events go by their labels.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use futures::future::BoxFuture;
use localdb_node::historian::{self, Event, Failure, Outcome, Reply};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{eventually, unused_address};

type Rule = Box<dyn FnMut(&[String]) -> Reply + Send>;

#[derive(Clone)]
pub struct Historian {
    rule: Arc<Mutex<Rule>>,
    calls: Arc<Mutex<Vec<Call>>>,
    holding: watch::Sender<bool>,
}

struct Call {
    sender: String,
    labels: Vec<String>,
    reply: Reply,
}

impl Historian {
    /// Accepts everything.
    pub fn new() -> Self {
        let rule: Rule = Box::new(|labels| Ok(vec![Outcome::Ack; labels.len()]));
        Self { rule: Arc::new(Mutex::new(rule)), calls: Arc::default(), holding: watch::Sender::new(false) }
    }

    pub fn answer(&self, rule: impl FnMut(&[String]) -> Reply + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    pub fn accept_all(&self) {
        self.answer_for("", Outcome::Ack);
    }

    pub fn go_down(&self) {
        self.fail_batches_with("", Failure::Outage("connection refused".into()));
    }

    /// Gives `outcome` to the events whose labels start with `prefix`, and accepts the others.
    pub fn answer_for(&self, prefix: &'static str, outcome: Outcome) {
        let one =
            move |label: &String| if label.starts_with(prefix) { outcome.clone() } else { Outcome::Ack };
        self.answer(move |labels| Ok(labels.iter().map(&one).collect()));
    }

    /// Fails every batch that has such an event in it.
    pub fn fail_batches_with(&self, prefix: &'static str, failure: Failure) {
        self.answer(move |labels| match labels.iter().any(|label| label.starts_with(prefix)) {
            true => Err(failure.clone()),
            false => Ok(vec![Outcome::Ack; labels.len()]),
        });
    }

    /// While it holds, calls are recorded and their replies kept back.
    pub fn hold_replies(&self, holding: bool) {
        self.holding.send_replace(holding);
    }

    pub fn calls(&self) -> Vec<Vec<String>> {
        self.calls.lock().iter().map(|call| call.labels.clone()).collect()
    }

    /// Who sent what was accepted, in order.
    pub fn deliveries(&self) -> Vec<(String, String)> {
        let accepted = |call: &Call| {
            let outcomes = call.labels.iter().zip(call.reply.iter().flatten());
            let acked = outcomes.filter(|(_, outcome)| **outcome == Outcome::Ack);
            acked.map(|(label, _)| (call.sender.clone(), label.clone())).collect::<Vec<_>>()
        };
        self.calls.lock().iter().flat_map(accepted).collect()
    }

    pub fn accepted(&self) -> Vec<String> {
        self.deliveries().into_iter().map(|(_, label)| label).collect()
    }

    pub async fn wait_for(&self, events: usize) -> Vec<String> {
        eventually(|| self.accepted(), |accepted| accepted.len() >= events).await
    }

    /// Serves the HTTP protocol for the rest of the test, and returns the endpoint.
    pub async fn serve(&self) -> String {
        let historian = self.clone();
        let write = async move |headers: HeaderMap, Json(batch): Json<Vec<Value>>| {
            let sender = headers["x-localdb-node"].to_str().unwrap();
            let reply =
                historian.call(sender, batch.iter().map(|entry| label(&entry["event"])).collect()).await;
            let outcome = |outcome| match outcome {
                Outcome::Ack => json!({ "status": "ack" }),
                Outcome::Retry(error) => json!({ "status": "retry", "error": error }),
                Outcome::Permanent(error) => json!({ "status": "permanent", "error": error }),
            };
            match reply {
                Ok(outcomes) => {
                    Ok(Json(json!({ "outcomes": Vec::from_iter(outcomes.into_iter().map(outcome)) })))
                }
                Err(Failure::Refused(reason)) => Err((StatusCode::BAD_REQUEST, reason)),
                Err(Failure::Outage(reason)) => Err((StatusCode::SERVICE_UNAVAILABLE, reason)),
            }
        };
        let address = unused_address();
        let listener = TcpListener::bind(address).await.unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(write)).into_future());
        format!("http://{address}/alarms")
    }

    async fn call(&self, sender: &str, labels: Vec<String>) -> Reply {
        let reply = self.rule.lock()(&labels);
        self.calls.lock().push(Call { sender: sender.into(), labels, reply: reply.clone() });
        self.holding.subscribe().wait_for(|holding| !holding).await.unwrap();
        reply
    }
}

impl historian::Historian for Historian {
    fn write(&self, events: Vec<Event>) -> BoxFuture<'_, Reply> {
        let labels = events.iter().map(|event| label(&serde_json::from_str(&event.payload_json).unwrap()));
        Box::pin(self.call("", labels.collect()))
    }
}

fn label(event: &Value) -> String {
    event["Message"].as_str().unwrap().into()
}
