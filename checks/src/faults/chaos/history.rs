//! What a run records, which is all that its judge sees. Times are the host's, never a node's.

use std::collections::BTreeSet;

use jiff::Timestamp;
use localdb_rig::{Delivery, Service};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::schedule::Fault;
use crate::evidence::replica::Copies;

#[derive(Serialize, Deserialize)]
pub struct History {
    pub settings: Settings,
    pub windows: Vec<Window>,
    pub losses: Vec<FileLoss>,
    pub sends: Vec<Send>,
    pub publications: Vec<Publication>,
    pub sightings: Vec<Sighting>,
    pub deliveries: Vec<Delivery>,
    /// Why the pair did not come to rest after a healing, if it did not. The run ended there.
    pub stuck: Option<String>,
    /// When central was stopped for the last restart of both nodes.
    pub central_stopped: Option<Timestamp>,
    pub copies: Copies,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Refused(String),
    /// No answer came, so it may have happened.
    Maybe(String),
}

/// One request to one node's intake.
#[derive(Serialize, Deserialize)]
pub struct Send {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub node: Service,
    pub payloads: Vec<String>,
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
pub struct Publication {
    pub sha256: String,
    /// Known if it is done.
    pub generation: Option<i64>,
    pub outcome: Outcome,
}

/// From an episode's first fault until the pair was seen at rest after the healing.
#[derive(Serialize, Deserialize)]
pub struct Window {
    pub opened: Timestamp,
    pub closed: Timestamp,
    pub faults: Vec<Fault>,
}

/// A data folder that the rig replaced.
#[derive(Serialize, Deserialize)]
pub struct FileLoss {
    /// While the node was stopped.
    pub at: Timestamp,
    pub node: Service,
    /// Alarms that were in the folder, and neither in its replacement nor in the peer's file.
    pub only_copies: BTreeSet<String>,
    /// Alarms in the replacement. An old one does not know that they have been delivered since.
    pub brought_back: BTreeSet<String>,
    /// The highest generation in the replacement.
    pub cached_after: Option<i64>,
}

/// A change in what a node says that it runs.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub at: Timestamp,
    pub node: Service,
    pub deployed: Deployed,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployed {
    /// New at each start of the node.
    pub epoch: String,
    pub generation: Option<i64>,
    pub sha256: Option<String>,
    pub highest_cached: Option<i64>,
}
