//! The deployment cache: runs what central SQL says, and keeps it so that the site can boot without central.
//!
//! Central gives each activation a *generation*, which only rises. The node applies the highest, and only then
//! stores it, so whatever is in the cache has worked on one of the pair. Rows are keyed by generation, so a node
//! that lags cannot overwrite a newer deployment.
//!
//! Two tasks do the work. One watches central. The other, the keeper, is the only one that applies or stores.

mod apply;
mod artifact;
pub mod cache;
mod central;
mod keeper;
mod options;
mod status;

use serde::Serialize;
use tokio::sync::watch;

pub use self::artifact::{Artifact, CHUNK_BYTES, MAX_ARTIFACT_BYTES};
use self::central::Answer;
pub use self::central::{Activation, CENTRAL_SCHEMA, Central, CentralUrl};
use self::keeper::Keeper;
pub use self::options::{ApplyCommand, CentralConfig};
pub use self::status::{DeploymentCounters, DeploymentState, DeploymentStatus};
use crate::concern::Concern;
use crate::engine::LocalDb;
use crate::task::blocking;

/// What names one activation of an artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Deployment {
    pub generation: i64,
    pub deployment_id: String,
    pub revision_hash: String,
}

/// A view of the deployment cache. No call waits or does I/O.
#[derive(Clone)]
pub struct Deployments(watch::Receiver<Report>);

#[derive(Default)]
struct Report {
    status: DeploymentStatus,
    concerns: Vec<Concern>,
    running: Option<(Deployment, Artifact)>,
}

impl Deployments {
    /// The view, and the work behind it. The caller spawns the work, and may drop it at any point.
    pub fn new(db: LocalDb, cluster_id: String, config: CentralConfig) -> (Self, impl Future<Output = ()>) {
        let status = DeploymentStatus { state: DeploymentState::Starting, ..DeploymentStatus::default() };
        let (reports, view) = watch::channel(Report { status, ..Report::default() });
        let url = config.url.clone();
        let (answers, heard) =
            watch::channel(if url.is_some() { Answer::Pending } else { Answer::NotConfigured });
        let keeper = Keeper::new(db, &cluster_id, config, heard, reports);
        let work = async move {
            let watcher = async {
                if let Some(url) = &url {
                    central::watch(url, &cluster_id, &answers).await;
                }
            };
            tokio::join!(watcher, keeper.run());
        };
        (Self(view), work)
    }

    pub fn status(&self) -> DeploymentStatus {
        self.0.borrow().status.clone()
    }

    pub fn concerns(&self) -> Vec<Concern> {
        self.0.borrow().concerns.clone()
    }

    pub fn running(&self) -> Option<(Deployment, Artifact)> {
        self.0.borrow().running.clone()
    }
}
