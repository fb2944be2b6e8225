//! Builds the sink and the gate from the configuration.

use std::sync::Arc;

use crate::alarms::{AlarmSink, SinkOptions};
use crate::config::Config;
use crate::engine::LocalDb;
use crate::gate::{GateOptions, Latch};
use crate::historian::{Client, Historian, HistorianOptions};

/// Blocks while it migrates the legacy file.
pub fn open(db: LocalDb, config: &Config, latch: Latch) -> AlarmSink {
    let sink = &config.alarm_historian;
    let options = SinkOptions {
        batch_size: sink.batch_size,
        drain_interval: sink.drain_interval,
        max_events_per_second: sink.max_events_per_second,
        max_attempts: sink.max_attempts,
        capacity: sink.capacity,
        when_full: sink.when_full,
        disk_reserve: None,
        dead_letter_retention: sink.dead_letter_retention,
        legacy_database: sink.legacy_database.clone(),
    };
    let historian = historian(config).map(|client| Arc::new(client) as Arc<dyn Historian>);
    AlarmSink::open(db, options, latch, historian)
}

/// `None` while the sink is disabled.
pub fn historian(config: &Config) -> Option<Client> {
    let sink = Some(&config.alarm_historian).filter(|sink| sink.enabled)?;
    Some(Client::new(HistorianOptions {
        protocol: sink.protocol,
        endpoint: sink.endpoint.clone()?,
        api_key: sink.api_key.clone(),
        ca_certificate: sink.ca_certificate.clone(),
        call_timeout: sink.call_timeout,
        node_name: config.node.name.clone(),
    }))
}

pub fn gate_options(config: &Config) -> GateOptions {
    GateOptions {
        node_name: config.node.name.clone(),
        mode: config.redundancy.mode,
        preferred: config.redundancy.preferred,
        failover_after: config.redundancy.failover_after,
        sink_enabled: config.alarm_historian.enabled,
    }
}
