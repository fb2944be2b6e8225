//! Connects a [`LocalDb`](crate::engine::LocalDb) to its peer over gRPC.
//!
//! Either node may dial, or both; one call stays. On it the two sides are alike: each keeps one request
//! waiting on the other, so a commit leaves at once. Heartbeats travel beside the rounds and never wait for
//! the database. The layers above pass each other small [announcements](Replicator::announce), which sync
//! does not read.
//!
//! `transport` makes authenticated calls, `handshake` decides whether to keep one, and `session` runs it.

mod address;
mod context;
mod handshake;
mod keys;
mod message;
mod options;
pub mod probe;
mod replicator;
mod session;
mod status;
mod transport;
mod upkeep;
mod wire;

pub use address::{AddressError, PeerAddress};
pub use keys::{Keys, generate_key};
pub use options::{SyncOptions, Transport};
pub use replicator::{Replicator, StartError};
pub use session::audit::{TableComparison, VerifyError};
pub use status::{Announcement, PeerView, Reception, SyncCounters, SyncStatus};

pub use crate::engine::Epoch;

/// The generated `localdb_sync.v1` service and messages.
pub mod proto {
    tonic::include_proto!("localdb_sync.v1");
}
