//! The checks of replication and of the deployment cache.

pub mod boot_from_cache;
pub mod convergence;
pub mod damaged_cache;
pub mod default_off;
pub mod metrics;
pub mod no_io_errors;
pub mod oplog_rise_and_drain;
pub mod pair_restart;
pub mod rebuilt_peer;
pub mod retention_tombstones;
pub mod wrong_key;
