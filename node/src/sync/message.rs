//! What the two nodes say to each other. `proto/localdb_sync.proto` explains each message.

use std::time::Duration;

use bytes::Bytes;

use super::proto::{Goodbye, Heartbeat, Probe, Unseen};
use crate::engine::{Digest, Epoch, Request, RoundHeader, Schema, Vector};

pub const PROTOCOL_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Hello(Hello),
    Goodbye(Goodbye),
    Heartbeat(Heartbeat),
    Schema(Schema),
    Announcement(Notice),
    Pull(Pull),
    RoundHeader {
        header: RoundHeader,
        offset: u64,
    },
    Frame(Bytes),
    SendFullRound,
    AuditQuestion {
        id: u64,
        seen: Vector,
    },
    /// With no digest, the copies cannot be compared just now.
    AuditAnswer {
        id: u64,
        digest: Option<Digest>,
    },
    AuditVerdict {
        diverged_tables: Vec<String>,
    },
    AuditNow,
    Probe(Probe),
    Unseen(Unseen),
    /// A kind from a newer build.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    pub protocol_version: u32,
    pub cluster_id: String,
    pub node_name: String,
    pub epoch: Epoch,
    pub wall_clock_micros: i64,
    pub schema: Schema,
    pub request: Request,
    pub beat: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub topic: String,
    pub payload: Bytes,
    pub seen: Vector,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub request: Request,
    pub resume: Option<Resume>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resume {
    pub round: u64,
    pub offset: u64,
}
