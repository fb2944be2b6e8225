//! A call that passes the real port, TLS and key check, exchanges hellos, and starts no sync.
//!
//! It opens with a `Probe` in place of a hello, so a running node answers it before the question of the seat
//! arises. Each side then counts the rows that the other has not seen.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::address::PeerAddress;
use super::context::Context;
use super::handshake::hello;
use super::message::{Hello, Message, PROTOCOL_VERSION};
use super::options::SyncOptions;
use super::proto::{self, Goodbye};
use super::status::MAX_CLOCK_SKEW;
use super::transport::{self, Call, CallError, Outbox};
use crate::engine::offline::Unseen;
use crate::engine::{LocalDb, Schema};
use crate::task::blocking;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// Counting reads every record, and the call is silent meanwhile.
const FAILOVER_WHILE_COUNTING: Duration = Duration::from_secs(75);

/// What a probe learnt of the other side.
#[derive(Debug)]
pub struct Findings {
    pub node_name: String,
    pub cluster_id: String,
    /// This side's, and the other's.
    pub protocol_versions: (u32, u32),
    /// Unknown if the other side is a running node that dialled.
    pub build: Option<String>,
    /// The peer that a running node is connected to.
    pub connected_to: Option<String>,
    pub schema: Schema,
    /// Its wall clock less this one.
    pub clock_skew_ms: i64,
    pub to_send: Option<Vec<Unseen>>,
    pub to_receive: Option<Vec<Unseen>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("nobody called")]
    NobodyCalled,
    #[error("{}", CallError::KeyMismatch)]
    KeyMismatch,
    #[error("{0}")]
    Path(String),
}

impl Findings {
    pub fn is_skewed(&self) -> bool {
        u128::from(self.clock_skew_ms.unsigned_abs()) > MAX_CLOCK_SKEW.as_millis()
    }
}

impl From<CallError> for ProbeError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::KeyMismatch => Self::KeyMismatch,
            other => Self::Path(other.to_string()),
        }
    }
}

/// Probes a running node, or a [`listen`].
pub async fn dial(db: LocalDb, options: SyncOptions, address: &PeerAddress) -> Result<Findings, ProbeError> {
    let context = idle_context(db, options);
    let greeted = async {
        let mut call = transport::dial(address, &context.options, context.options.keys.clone()).await?;
        greet(&context, &call.outbox).await;
        let Message::Probe(probe) = call.inbox.next().await? else { return Err(out_of_turn()) };
        let theirs = next_hello(&mut call).await?;
        Ok((call, probe, theirs))
    };
    let no_answer = |_| ProbeError::Path(format!("cannot reach {address}: no answer"));
    let (mut call, probe, theirs) = timeout(CONNECT_PATIENCE, greeted).await.map_err(no_answer)??;
    let findings = compare(&context, &mut call, probe, theirs).await;
    call.hang_up(all_is_well()).await;
    Ok(findings)
}

/// Waits for one [`dial`], or for the call of a running node, which is turned away and dials again.
///
/// A refusal does not end the wait, since anybody can cause one. The last is reported if nothing better comes.
pub async fn listen(
    db: LocalDb,
    options: SyncOptions,
    listener: TcpListener,
    wait: Duration,
) -> Result<Findings, ProbeError> {
    let context = idle_context(db, options);
    let (_keys, keys) = watch::channel(context.options.keys.clone());
    let mut calls = transport::listen(listener, &context.options, keys);
    let (deadline, mut failure) = (Instant::now() + wait, ProbeError::NobodyCalled);
    while let Ok(Some(arrival)) = timeout_at(deadline, calls.next()).await {
        let heard = async {
            let mut call = arrival?;
            match call.inbox.next().await? {
                Message::Probe(probe) => respond(&context, call, probe).await,
                Message::Hello(theirs) => {
                    let mut findings = findings(&context, &theirs);
                    call.hang_up(all_is_well()).await;
                    findings.to_send = count(&context, &theirs).await;
                    Ok(findings)
                }
                _ => Err(out_of_turn()),
            }
        };
        match heard.await {
            Ok(findings) => return Ok(findings),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// A running node's side of a probe. Nothing of it shows in the node's status.
pub(super) async fn answer(context: &Context, call: Call, probe: proto::Probe) -> CallError {
    if let Ok(findings) = respond(context, call, probe).await {
        tracing::info!(from = findings.node_name, "sync: answered a preflight");
    }
    CallError::Redundant
}

async fn respond(context: &Context, mut call: Call, probe: proto::Probe) -> Result<Findings, CallError> {
    let theirs = next_hello(&mut call).await?;
    greet(context, &call.outbox).await;
    let findings = compare(context, &mut call, probe, theirs).await;
    // The caller's goodbye says that it has everything.
    call.inbox.next().await.ok();
    Ok(findings)
}

async fn greet(context: &Context, outbox: &Outbox) {
    let connected_to = {
        let peer = context.peer.borrow();
        peer.name.clone().filter(|_| peer.connected)
    };
    let probe = proto::Probe { build: env!("CARGO_PKG_VERSION").to_owned(), connected_to };
    outbox.send(Message::Probe(probe)).await;
    outbox.send(Message::Hello(hello(context))).await;
}

async fn compare(context: &Context, call: &mut Call, probe: proto::Probe, theirs: Hello) -> Findings {
    let findings = findings(context, &theirs);
    let sending = async {
        let unseen = count(context, &theirs).await;
        let encode = |Unseen { table, rows, deletes }| proto::unseen::Table { name: table, rows, deletes };
        let tables = unseen.clone().into_iter().flatten().map(encode).collect();
        call.outbox.send(Message::Unseen(proto::Unseen { counted: unseen.is_some(), tables })).await;
        unseen
    };
    let (to_send, received) = tokio::join!(sending, call.inbox.next());
    let decode = |proto::unseen::Table { name, rows, deletes }| Unseen { table: name, rows, deletes };
    let to_receive = match received {
        Ok(Message::Unseen(unseen)) if unseen.counted => {
            Some(unseen.tables.into_iter().map(decode).collect())
        }
        _ => None,
    };
    Findings { build: Some(probe.build), connected_to: probe.connected_to, to_send, to_receive, ..findings }
}

async fn count(context: &Context, theirs: &Hello) -> Option<Vec<Unseen>> {
    let (db, seen) = (context.db.clone(), theirs.request.seen.clone());
    let counted = blocking(move || db.unseen_by(&seen)).await;
    counted.inspect_err(|error| tracing::warn!("sync: cannot count rows for a preflight: {error}")).ok()
}

/// Call it as soon as the hello has come, because it reads the clock.
fn findings(context: &Context, theirs: &Hello) -> Findings {
    let now_micros = context.db.options().clock.now().as_microsecond();
    Findings {
        node_name: theirs.node_name.clone(),
        cluster_id: theirs.cluster_id.clone(),
        protocol_versions: (PROTOCOL_VERSION, theirs.protocol_version),
        build: None,
        connected_to: None,
        schema: theirs.schema.clone(),
        clock_skew_ms: theirs.wall_clock_micros.saturating_sub(now_micros) / 1000,
        to_send: None,
        to_receive: None,
    }
}

/// A context with no tasks, so nothing dials, listens or writes.
fn idle_context(db: LocalDb, options: SyncOptions) -> Arc<Context> {
    Context::new(db, SyncOptions { failover_after: FAILOVER_WHILE_COUNTING, ..options }, None)
}

async fn next_hello(call: &mut Call) -> Result<Hello, CallError> {
    match call.inbox.next().await? {
        Message::Hello(hello) => Ok(hello),
        _ => Err(out_of_turn()),
    }
}

fn out_of_turn() -> CallError {
    CallError::Lost("the other side does not follow the protocol of a preflight".to_owned())
}

fn all_is_well() -> Goodbye {
    Goodbye { reason: String::new(), redundant: true }
}
