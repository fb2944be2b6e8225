//! Runs LocalDb nodes in containers, breaks things around them, and collects what they did.
//!
//! A [`Plan`] picks services from `docker-compose.yml` and starts them as a [`Rig`], on networks and volumes
//! of its own. The rig knows a node only as a black box: image, configuration, HTTP, logs and copied files.
//!
//! ```no_run
//! use localdb_rig::{A1, A2, Artifact, MIB, Plan, SITE_A, SQL};
//!
//! # async fn example() -> localdb_rig::Result<()> {
//! let rig = Plan::new([A1, A2, SQL]).start().await?;
//! rig.link(A2, SQL).black_hole().await?;
//! let published = rig.central().publish(SITE_A, Artifact::random(3 * MIB)).await?;
//! rig.node(A2).wait_until_cached(&published).await?;
//! rig.down().await
//! # }
//! ```

pub mod alarms;
mod assets;
mod central;
mod docker;
mod error;
pub mod gateway;
pub mod historian;
mod history;
mod http;
mod images;
mod inputs;
mod launch;
mod lifecycle;
mod node;
mod plan;
mod rig;
mod sealed;
mod service;
mod text;
mod topology;
mod wait;

pub use alarms::alarm;
pub use central::{Artifact, Central, Published};
pub use docker::{
    Output, RunState, engine_available, engine_version, on_interrupt, reason_to_ignore_live_tests,
    remove_abandoned_rigs,
};
pub use error::{Error, Result};
pub use gateway::{Impairment, Link, LinkState, LinkStats};
pub use historian::{Behaviour, Call, Delivery, Historian};
pub use history::{Event, EventKind};
pub use images::{Images, NodeSource};
pub use inputs::Inputs;
pub use node::{
    AlarmStatus, Backup, DATA_DIR, DATABASE_FILE, DeploymentStatus, Health, Intake, Node, Reason, Receipt,
    Reply, Sample, Status, SyncStatus, holds_a_secret,
};
pub use plan::Plan;
pub use rig::Rig;
pub use service::{A1, A2, B1, B2, HISTORIAN, SITE_A, SITE_B, SQL, Service};
pub use text::printable;
pub use wait::{PATIENCE, wait_until};

pub const MIB: usize = 1 << 20;
