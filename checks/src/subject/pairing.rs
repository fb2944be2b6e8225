//! What two configurations have to agree on. The rig's swaps would hide these faults, so they are found first.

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
    let [first, second] = configurations else { return None };
    let both = format!("{} and {}", first.name, second.name);

    let literals = |key| first.literal(key).zip(second.literal(key));
    if literals("node.cluster_id").is_some_and(|(ours, theirs)| ours != theirs) {
        return Some(format!("{both} differ in node.cluster_id, so the nodes would refuse each other"));
    }
    if !is_paired(first) && !is_paired(second) {
        return None;
    }
    if !(dials(first) && listens(second) || dials(second) && listens(first)) {
        return Some(format!(
            "{both} would never connect: one needs local_db.peer_address, and the other local_db.sync_listen_port"
        ));
    }
    for (key, default) in [("local_db.transport", "tls"), ("redundancy.mode", "auto")] {
        if !first.get(key).unwrap_or(default).eq_ignore_ascii_case(second.get(key).unwrap_or(default)) {
            return Some(format!("{both} differ in {key}, which must be the same on both nodes"));
        }
    }
    let rotating = configurations.iter().any(|file| file.get("local_db.also_accept_api_key").is_some());
    let keys_differ = literals("local_db.api_key").is_some_and(|(ours, theirs)| ours != theirs);
    (keys_differ && !rotating)
        .then(|| format!("{both} differ in local_db.api_key, so the nodes would refuse each other"))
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
    gaps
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
