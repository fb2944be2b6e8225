//! Each section's defaults and valid ranges.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use url::Url;

use super::settings::{Result, Settings};
use super::{
    CentralConfig, Config, HistorianConfig, HistorianProtocol, HttpConfig, LocalDbConfig, NodeConfig,
    NodeRole, RedundancyConfig, RedundancyMode, SyncKeys,
};
use crate::alarms::SinkOptions;
use crate::deployment::CentralUrl;
use crate::engine;
use crate::text::printable;

const MAX_NAME_BYTES: usize = 255;
const MAX_BATCH_ROWS: u64 = 1_000_000;
const MAX_ROWS: u64 = 1_000_000_000_000;
const MIN_FAILOVER: Duration = Duration::from_millis(100);

pub fn config(settings: &Settings, file: &Path) -> Result<Config> {
    let config = Config {
        file: file.into(),
        node: node(settings)?,
        http: http(settings)?,
        local_db: local_db(settings)?,
        central: central(settings)?,
        redundancy: redundancy(settings)?,
        alarm_historian: alarm_historian(settings)?,
    };
    if let Some(artifact) = &config.central.artifact_path
        && [&config.local_db.path, &config.file].contains(&artifact)
    {
        return Err(
            "central.artifact_path: each deployment replaces this file, so it must be one of its own".into(),
        );
    }
    if config.node.is_driver()
        && config.local_db.sync_listen().is_some_and(|sync| overlap(sync, config.http.listen))
    {
        return Err("local_db.sync_listen_port: http.listen has that port, and each needs its own".into());
    }
    Ok(config)
}

/// Whether listening on one address takes the other. `0.0.0.0` covers IPv4, and `::` both families.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers = |a: IpAddr, b: IpAddr| a == b || a.is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() == b.port() && (covers(a.ip(), b.ip()) || covers(b.ip(), a.ip()))
}

fn node(settings: &Settings) -> Result<NodeConfig> {
    let host_name = || gethostname::gethostname().to_string_lossy().into_owned();
    let roles = settings.choices("node.roles")?.unwrap_or(vec![NodeRole::Driver]);
    if roles.is_empty() {
        return Err("node.roles: expected driver, admin or both".into());
    }
    Ok(NodeConfig {
        name: settings.parse("node.name", name)?.unwrap_or_else(host_name),
        cluster_id: settings
            .parse("node.cluster_id", name)?
            .ok_or("node.cluster_id: it is required, and the same on both nodes of a pair")?,
        roles,
    })
}

fn name(text: &str) -> Result<String> {
    if text.len() > MAX_NAME_BYTES || printable(text) != text {
        return Err(format!("expected one line of at most {MAX_NAME_BYTES} bytes"));
    }
    Ok(text.into())
}

fn http(settings: &Settings) -> Result<HttpConfig> {
    let listen = settings.parse("http.listen", |text| {
        let address = text.replace("localhost:", "127.0.0.1:").parse();
        address
            .map_err(|_| "expected an IP address and a port, such as 127.0.0.1:9000 or \"[::1]:9000\"".into())
    })?;
    let token = settings.parse("http.token", |text| match text.contains(char::is_control) {
        true => Err("expected one line of text".into()),
        false => Ok(text.into()),
    })?;
    Ok(HttpConfig { listen: listen.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, 9000))), token })
}

fn local_db(settings: &Settings) -> Result<LocalDbConfig> {
    let address = settings.parse("local_db.sync_listen_address", |text| {
        let address = text.trim_matches(['[', ']']).replace("localhost", "127.0.0.1").parse();
        address.map_err(|_| "expected an IP address with no port, such as 0.0.0.0 or \"::\"".into())
    })?;
    let default = engine::Options::default();
    Ok(LocalDbConfig {
        path: settings.path("local_db.path")?.unwrap_or_else(|| settings.resolve("data/otopcua-localdb.db")),
        sync_listen_address: address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
        sync_listen_port: settings.number("local_db.sync_listen_port", 0..=65535)?.unwrap_or(0) as u16,
        peer_address: settings
            .parse("local_db.peer_address", |text| text.parse().map_err(|error| format!("{error}")))?,
        keys: sync_keys(settings),
        transport: settings.choice("local_db.transport")?.unwrap_or_default(),
        max_batch_size: settings.number("local_db.max_batch_size", 1..=MAX_BATCH_ROWS)?.unwrap_or(500)
            as usize,
        max_oplog_entries: settings
            .number("local_db.max_oplog_entries", 1..=MAX_ROWS)?
            .unwrap_or(default.max_oplog_entries),
        tombstone_retention: settings
            .duration("local_db.tombstone_retention")?
            .unwrap_or(default.tombstone_retention),
    })
}

pub fn sync_keys(settings: &Settings) -> SyncKeys {
    let mut unreadable = Vec::new();
    let [api_key, also_accept_api_key] = ["local_db.api_key", "local_db.also_accept_api_key"]
        .map(|key| settings.secret(key).map_err(|problem| unreadable.push(problem)).unwrap_or_default());
    SyncKeys { api_key, also_accept_api_key, unreadable }
}

fn central(settings: &Settings) -> Result<CentralConfig> {
    Ok(CentralConfig {
        url: settings.parse("central.url", |text| CentralUrl::parse(text, |path| settings.resolve(path)))?,
        artifact_path: settings.path("central.artifact_path")?,
        apply_command: settings.command("central.apply_command")?,
        apply_timeout: settings.duration("central.apply_timeout")?.unwrap_or(Duration::from_secs(60)),
    })
}

fn redundancy(settings: &Settings) -> Result<RedundancyConfig> {
    let failover_after = settings.duration("redundancy.failover_after")?.unwrap_or(Duration::from_secs(5));
    if failover_after < MIN_FAILOVER {
        return Err(format!("redundancy.failover_after: expected at least {MIN_FAILOVER:?}"));
    }
    Ok(RedundancyConfig {
        mode: settings.choice("redundancy.mode")?.unwrap_or(RedundancyMode::Auto),
        preferred: settings.flag("redundancy.preferred")?.unwrap_or(false),
        failover_after,
    })
}

fn alarm_historian(settings: &Settings) -> Result<HistorianConfig> {
    let enabled = settings.flag("alarm_historian.enabled")?.unwrap_or(false);
    let protocol = settings.choice("alarm_historian.protocol")?.unwrap_or(HistorianProtocol::Grpc);
    let api_key = settings.secret("alarm_historian.api_key")?;
    let endpoint =
        settings.parse("alarm_historian.endpoint", |text| endpoint(text, protocol, api_key.is_some()))?;
    if enabled && endpoint.is_none() {
        return Err("alarm_historian.endpoint: it is required when alarm_historian.enabled is true".into());
    }
    Ok(HistorianConfig {
        enabled,
        protocol,
        endpoint,
        api_key,
        ca_certificate: settings.path("alarm_historian.ca_certificate")?,
        call_timeout: settings.duration("alarm_historian.call_timeout")?.unwrap_or(Duration::from_secs(30)),
        sink: sink(settings)?,
    })
}

fn sink(settings: &Settings) -> Result<SinkOptions> {
    let default = SinkOptions::default();
    let small = |key| Ok::<_, String>(settings.number(key, 1..=u32::MAX.into())?.map(|number| number as u32));
    let batch_size = settings.number("alarm_historian.batch_size", 1..=MAX_BATCH_ROWS)?;
    Ok(SinkOptions {
        batch_size: batch_size.map_or(default.batch_size, |size| size as usize),
        drain_interval: settings
            .duration("alarm_historian.drain_interval")?
            .unwrap_or(default.drain_interval),
        max_events_per_second: small("alarm_historian.max_events_per_second")?,
        max_attempts: small("alarm_historian.max_attempts")?.unwrap_or(default.max_attempts),
        capacity: settings.number("alarm_historian.capacity", 1..=MAX_ROWS)?.unwrap_or(default.capacity),
        when_full: settings.choice("alarm_historian.when_full")?.unwrap_or(default.when_full),
        disk_reserve: default.disk_reserve,
        dead_letter_retention: settings.duration("alarm_historian.dead_letter_retention")?,
        legacy_database: settings.path("alarm_historian.legacy_database")?,
    })
}

/// Refuses the parts of a URL that the client would drop, or send in place of the key.
fn endpoint(text: &str, protocol: HistorianProtocol, has_key: bool) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("expected a URL that starts with https:// or http://")?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    if protocol == HistorianProtocol::Grpc && (has_user || url.path() != "/" || url.query().is_some()) {
        return Err("gRPC takes only a host and a port; for an HTTP receiver, set protocol to http".into());
    }
    if has_user && has_key {
        return Err("a user and password here would be sent in place of api_key; give only one".into());
    }
    Ok(url)
}
