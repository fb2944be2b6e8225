//! `/metrics`. Every series is read from the node's status, so all exist from the start and a scrape costs little.

use std::fmt;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::{ApiError, Shared};
use crate::alarms::{AlarmStatus, DrainState};
use crate::deployment::{DeploymentState, DeploymentStatus};
use crate::node::Status;
use crate::sync::SyncStatus;
use crate::text::serde_name;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn scrape(State(parts): Shared) -> Result<impl IntoResponse, ApiError> {
    let mut registry = Registry::with_prefix("localdb");
    registry.register_collector(Box::new(parts.read_status().await));
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(|_| {
        ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "cannot encode the metrics")
    })?;
    Ok(([(header::CONTENT_TYPE, OPENMETRICS)], body))
}

impl Collector for Status {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let series = &mut Series(encoder);
        series.one_of("build_info", "The node's version", "version", [(self.version.clone(), true)])?;
        series.gauge("health", "0 healthy, 1 degraded, 2 unhealthy", self.health.status as i64)?;
        sync(series, &self.sync)?;
        alarms(series, &self.alarms)?;
        deployment(series, &self.deployment)
    }
}

fn sync(series: &mut Series, sync: &SyncStatus) -> fmt::Result {
    series.flag("sync_paired", "The node listens for a peer or dials one", sync.paired)?;
    series.flag("sync_connected", "The peer is connected", sync.connected)?;
    series.flag("sync_paused", "No round can move", sync.paused.is_some())?;
    series.flag("sync_resyncing", "One of the nodes needs a full round", sync.resyncing)?;
    series.count("sync_backlog", "Local changes that the peer is not known to hold", sync.backlog)?;
    series.count(
        "sync_diverged_tables",
        "Tables that the audit found different",
        sync.diverged_tables.len() as u64,
    )?;
    series.count("oplog_entries", "Entries in the oplog", sync.oplog_entries)?;
    series.count("parked_rows", "Rows from the peer that could not be applied", sync.parked_rows)?;
    series.count("quarantined_rows", "Copies of rows removed with no tombstone", sync.quarantined_rows)?;
    let skew_seconds = sync.clock_skew_ms.unwrap_or(0) as f64 / 1000.0;
    series.gauge("clock_skew_seconds", "The peer's clock less ours; 0 when unknown", skew_seconds)?;
    let counters = &sync.counters;
    series.counters([
        ("sync_connections", "Connections made with the peer", counters.connections),
        ("sync_auth_failures", "Connections that failed over the key", counters.auth_failures),
        ("sync_rounds_sent", "Rounds sent", counters.rounds_sent),
        ("sync_rounds_applied", "Rounds applied", counters.rounds_applied),
        ("sync_full_rounds_sent", "Full rounds sent", counters.full_rounds_sent),
        ("sync_full_rounds_applied", "Full rounds applied", counters.full_rounds_applied),
        ("sync_rounds_resumed", "Rounds resumed after a cut connection", counters.rounds_resumed),
        ("sync_rows_sent", "Rows sent", counters.rows_sent),
        ("sync_rows_applied", "Rows applied", counters.rows_applied),
        ("sync_bytes_sent", "Bytes sent", counters.bytes_sent),
        ("sync_bytes_received", "Bytes received", counters.bytes_received),
        ("sync_audits", "Comparisons of the two copies", counters.audits),
        ("sync_audit_mismatches", "Comparisons that found a difference", counters.audit_mismatches),
        ("sync_tombstones_pruned", "Tombstones pruned", counters.tombstones_pruned),
    ])
}

fn alarms(series: &mut Series, alarms: &AlarmStatus) -> fmt::Result {
    let open = matches!(alarms.drain_state, DrainState::Idle | DrainState::Draining | DrainState::BackingOff);
    series.flag("alarms_gate_open", "This node is the one that sends alarms", open)?;
    series.count("alarms_pending", "Alarms waiting for the historian", alarms.pending)?;
    series.count("alarms_dead", "Dead letters", alarms.dead)?;
    series.count("alarms_capacity", "The most pending alarms that intake allows", alarms.capacity)?;
    let oldest = alarms.oldest_age_seconds.unwrap_or(0);
    series.count("alarms_oldest_age_seconds", "How long the oldest pending alarm has waited", oldest)?;
    series.count(
        "alarms_backoff_seconds",
        "The length of the drain's present wait",
        alarms.backoff_seconds,
    )?;
    let counters = &alarms.counters;
    series.counters([
        ("alarms_stored", "Alarms that intake stored", counters.stored),
        ("alarms_duplicates", "Alarms that intake already knew", counters.duplicates),
        ("alarms_refused", "Valid alarms that intake would not store", counters.refused),
        ("alarms_delivered", "Alarms that the historian acknowledged", counters.delivered),
        ("alarms_dead_lettered", "Alarms that the drain gave up on", counters.dead_lettered),
        ("alarms_failed_calls", "Calls to the historian that got nowhere", counters.failed_calls),
        ("alarms_evicted", "Alarms dropped from the full queue, ever", alarms.evicted),
    ])
}

fn deployment(series: &mut Series, deployment: &DeploymentStatus) -> fmt::Result {
    let states = DeploymentState::ALL.map(|state| (serde_name(&state), state == deployment.state));
    series.one_of("deployment_state", "1 for the deployment's present state", "state", states)?;
    series.gauge(
        "deployment_generation",
        "The running generation; 0 for none",
        deployment.generation.unwrap_or(0),
    )?;
    let cached = deployment.cached_generations.len() as u64;
    series.count("deployment_cached_generations", "Generations in the cache", cached)?;
    series.flag("deployment_fell_back", "A newer cached generation did not verify", deployment.fell_back)?;
    series.flag("deployment_central_connected", "Central SQL answers", deployment.central_connected)?;
    let counters = &deployment.counters;
    series.counters([
        ("deployment_applies", "Artifacts applied", counters.applies),
        ("deployment_apply_failures", "Applies that failed or timed out", counters.apply_failures),
        ("deployment_cache_boots", "Artifacts applied without central's word", counters.cache_boots),
        ("deployment_store_failures", "Failed attempts to store an artifact", counters.store_failures),
    ])
}

struct Series<'a>(DescriptorEncoder<'a>);

impl Series<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn count(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.gauge(name, help, i64::try_from(value).unwrap_or(i64::MAX))
    }

    fn flag(&mut self, name: &str, help: &str, value: bool) -> fmt::Result {
        self.gauge(name, help, i64::from(value))
    }

    fn counters<const N: usize>(&mut self, counters: [(&str, &str, u64); N]) -> fmt::Result {
        counters.into_iter().try_for_each(|(name, help, value)| {
            ConstCounter::new(value).encode(self.0.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)
        })
    }

    /// A gauge for each value of a label. The values must be the node's own words, never text from outside.
    fn one_of<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: [(String, bool); N],
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (value, is_set) in values {
            family.encode_family(&[(label, value)])?.encode_gauge(&i64::from(is_set))?;
        }
        Ok(())
    }
}
