//! The node's state in one value, which `/v1/status`, health, metrics and the `status` command all show.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Driver, Parts};
use crate::concern::{Concern, Severity};
use crate::config::NodeRole;
use crate::deployment::DeploymentStatus;
use crate::sync::SyncStatus;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub cluster_id: String,
    pub version: String,
    /// The node's wall clock.
    pub time: Timestamp,
    /// What the node is configured to be.
    pub roles: Vec<NodeRole>,
    /// Its place in the pair now.
    pub role: Role,
    pub health: Health,
    pub sync: SyncStatus,
    pub deployment: DeploymentStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Primary,
    Secondary,
    Detached,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub status: HealthStatus,
    /// The gravest first.
    pub reasons: Vec<Concern>,
}

/// The number is the exit code of the `status` command, and the value of the health metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthStatus {
    Healthy = 0,
    Degraded = 1,
    Unhealthy = 2,
}

impl Health {
    pub fn new(mut reasons: Vec<Concern>) -> Self {
        reasons.sort_by_key(|reason| std::cmp::Reverse(reason.severity));
        let status = match reasons.first().map(|reason| reason.severity) {
            None => HealthStatus::Healthy,
            Some(Severity::Degraded) => HealthStatus::Degraded,
            Some(Severity::Unhealthy) => HealthStatus::Unhealthy,
        };
        Self { status, reasons }
    }
}

impl Parts {
    /// Takes the same time whatever the database holds, and never waits for it.
    pub fn status(&self) -> Status {
        let (node, driver) = (&self.config.node, self.driver.as_ref());
        Status {
            node: node.name.clone(),
            cluster_id: node.cluster_id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            time: Timestamp::now(),
            roles: node.roles.clone(),
            role: Role::Unknown,
            health: self.health(),
            sync: driver.map(|driver| driver.replicator.status()).unwrap_or_default(),
            deployment: driver.map(|driver| driver.deployments.status()).unwrap_or_default(),
        }
    }

    pub fn health(&self) -> Health {
        Health::new(self.driver.as_ref().map(Driver::concerns).unwrap_or_default())
    }

    /// Whether this node may send alarms. One that replicates may not while its role is unknown.
    pub fn may_drain(&self) -> bool {
        self.driver.is_some() && !self.config.local_db.is_paired()
    }
}

impl Driver {
    fn concerns(&self) -> Vec<Concern> {
        let mut concerns = self.replicator.concerns();
        concerns.extend(self.keys.concern());
        concerns.extend(self.deployments.concerns());
        concerns
    }
}
