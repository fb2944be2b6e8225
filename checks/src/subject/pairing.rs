//! What two configurations have to agree on. The rig's swaps would hide these faults, so they are found first.

use std::net::IpAddr;

use super::configuration::Configuration;
use super::keys::ROLES;

/// Why nodes with these configurations would not work as a pair.
pub fn fault(configurations: &[Configuration]) -> Option<String> {
    let is_driver =
        |file: &&Configuration| file.get(ROLES).is_none_or(|roles| roles.to_lowercase().contains("driver"));
    if let Some(file) = configurations.iter().find(|file| !is_driver(file)) {
        return Some(format!(
            "{}: {ROLES} lacks driver, so the node has no database to replicate",
            file.name
        ));
    }
    if let [only] = configurations
        && is_paired(only)
        && !reaches(only, only)
    {
        return Some(format!(
            "two nodes with {} would never connect; give the other node's file too, with a second --config",
            only.name
        ));
    }
    let [first, second] = configurations else { return None };
    let both = format!("{} and {}", first.name, second.name);

    let literals = |key| first.literal(key).zip(second.literal(key));
    if literals("node.cluster_id").is_some_and(|(ours, theirs)| ours != theirs) {
        return Some(format!("{both} differ in node.cluster_id, so the nodes would refuse each other"));
    }
    if !is_paired(first) && !is_paired(second) {
        return None;
    }
    if !(reaches(first, second) || reaches(second, first)) {
        return Some(format!(
            "{both} would never connect: one needs local_db.peer_address, and the other local_db.sync_listen_port \
             on an address that is not loopback"
        ));
    }
    for (key, default) in [("local_db.transport", "tls"), ("redundancy.mode", "auto")] {
        if !first.get(key).unwrap_or(default).eq_ignore_ascii_case(second.get(key).unwrap_or(default)) {
            return Some(format!("{both} differ in {key}, which must be the same on both nodes"));
        }
    }
    let rotating = may_accept_key_of(first, second) && may_accept_key_of(second, first);
    let keys_differ = literals("local_db.api_key").is_some_and(|(ours, theirs)| ours != theirs);
    (keys_differ && !rotating)
        .then(|| format!("{both} differ in local_db.api_key, so the nodes would refuse each other"))
}

/// A second key that is known only at the plant may be the right one.
fn may_accept_key_of(node: &Configuration, peer: &Configuration) -> bool {
    const SECOND: &str = "local_db.also_accept_api_key";
    node.get(SECOND).is_some()
        && node.literal(SECOND).is_none_or(|key| Some(key) == peer.literal("local_db.api_key"))
}

pub fn gaps(configurations: &[Configuration]) -> Vec<String> {
    let mut gaps = Vec::new();
    if let [only] = configurations {
        gaps.push(format!(
            "The other node's configuration: both nodes ran with the tuning of {}.",
            only.name
        ));
    }
    for file in configurations {
        let name = &file.name;
        if !is_paired(file) {
            gaps.push(format!(
                "Replication is off in {name}. The rig turned it on, with its own addresses and key."
            ));
        } else if !(listens(file) && dials(file)) {
            gaps.push(format!(
                "Connecting in one direction only, as {name} does. In the rig both nodes listen and dial."
            ));
        }
    }
    if let [first, second] = configurations
        && first.literal("node.name").is_some_and(|name| second.literal("node.name") == Some(name))
    {
        gaps.push(format!(
            "Two nodes with one node.name, as {} and {} have it. They can pair, but status, logs and the historian \
             cannot tell them apart.",
            first.name, second.name
        ));
    }
    let ends = configurations.iter().zip(configurations.iter().rev());
    for (dialler, listener) in ends.filter(|(dialler, listener)| dials(dialler) && listens(listener)) {
        let port = listener.literal("local_db.sync_listen_port").and_then(|port| port.parse::<u16>().ok());
        let ports_differ = peer(dialler).zip(port).is_some_and(|((_, dialled), port)| dialled != port);
        if ports_differ || !reaches(dialler, listener) {
            gaps.push(format!(
                "Reaching the peer: local_db.peer_address in {} is not the port or address on which {} listens, so \
                 that call fails unless something forwards it.",
                dialler.name, listener.name
            ));
        }
    }
    gaps
}

/// False if it plainly cannot. A value that is known only at the plant gets the benefit of the doubt.
fn reaches(dialler: &Configuration, listener: &Configuration) -> bool {
    let is_hidden = listener.literal("local_db.sync_listen_address").is_some_and(is_loopback);
    let is_remote = peer(dialler).is_some_and(|(host, _)| !is_loopback(host));
    dials(dialler) && listens(listener) && !(is_hidden && is_remote)
}

fn peer(file: &Configuration) -> Option<(&str, u16)> {
    let address = file.literal("local_db.peer_address")?;
    let (host, port) = address.rsplit("://").next()?.trim_end_matches('/').rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn is_paired(file: &Configuration) -> bool {
    listens(file) || dials(file)
}

fn listens(file: &Configuration) -> bool {
    file.get("local_db.sync_listen_port").is_some_and(|port| port.parse() != Ok(0))
}

fn dials(file: &Configuration) -> bool {
    file.get("local_db.peer_address").is_some()
}
