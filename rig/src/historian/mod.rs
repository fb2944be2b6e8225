//! The stub historian: it speaks both protocols on one port, records what it is sent, and misbehaves on request.

mod handle;
mod server;
mod stub;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::handle::Historian;
pub use self::server::serve;

/// The reason that the stub gives with a permanent failure.
pub const REJECTION: &str = "rejected by the stub historian";

/// The messages and service of `proto/historian.proto`.
pub mod proto {
    tonic::include_proto!("historian.v1");
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Behaviour {
    #[default]
    Normal,
    /// Drops every connection.
    Down,
    /// Stores at once and answers this much later, or never if the behaviour changes first.
    Slow(Duration),
    /// 401 or UNAUTHENTICATED, as a call with the wrong key always gets.
    RefuseKey,
    /// A permanent failure for each event whose payload has this text.
    Reject {
        containing: String,
    },
    /// "Retry" for each event whose payload has this text.
    Retry {
        containing: String,
    },
    Fail {
        http_status: u16,
        grpc_code: i32,
    },
    /// Fails each batch that has an event with this text.
    FailBatch {
        containing: String,
        http_status: u16,
        grpc_code: i32,
    },
    /// Stores nothing, and gives one outcome too few.
    AnswerShort,
    /// Stores, and drops the connection instead of answering.
    AcceptThenHangUp,
    /// Takes whole batches until it has this many more events. Later calls hang, unstored.
    AcceptThenHang {
        events: usize,
    },
    /// Acknowledges what it does not store: a sabotage for controls.
    AckAndForget,
}

/// One behaviour for each of the next calls, and one for all after them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub first: Vec<Behaviour>,
    pub then: Behaviour,
}

/// An event that the historian stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub at: Timestamp,
    pub sender: String,
    /// `grpc` or `http`.
    pub protocol: String,
    pub id: String,
    pub payload: String,
    /// Whether the historian went on to answer the call.
    pub acknowledged: bool,
}

/// A call, or a connection that was turned away.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub at: Timestamp,
    pub sender: Option<String>,
    pub events: usize,
    pub ids: Vec<String>,
    /// `answered`, `down`, `refused key`, `failed`, `short`, `hung up` or `hung`.
    pub answer: String,
    /// Whether a misbehaviour changed what happened to it.
    pub bitten: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// What is left of it.
    pub script: Script,
    pub deliveries: usize,
    pub distinct_ids: usize,
    /// Calls bitten since the script was set.
    pub bites: usize,
}
