//! The checks of the alarm sink and the Primary gate.

pub mod alarm_buffer_replicates;
pub mod capacity;
pub mod failover_drain;
pub mod fan_out_dedup;
pub mod historian_outage;
pub mod legacy_migration;
pub mod poison_event;
pub mod primary_only_drain;
pub mod role_unknown;
pub mod unreplicated_drain;
