//! Lays an operator's tuning under a check's plan.
//!
//! A scenario has deadlines and a fixed load, so some sound values would make a sound node fail it. Such a
//! value is moved to the nearest one that the scenario can judge, and the report says so.

use std::time::Duration;

use localdb_rig::{A1, A2, B1, B2, Plan};

use super::configuration::{Configuration, value};
use super::keys::{APPLY_COMMAND, RIG_APPLY_COMMAND, TUNING, YES};

/// The node's defaults that are outside a limit.
const DEFAULTS: [(&str, &str); 2] =
    [("alarm_historian.enabled", "false"), ("local_db.max_batch_size", "500")];

const SEND_NO_ALARMS: [&str; 9] = [
    "convergence",
    "boot_from_cache",
    "damaged_cache",
    "retention_tombstones",
    "oplog_rise_and_drain",
    "pair_restart",
    "rebuilt_peer",
    "metrics",
    "default_off",
];

#[derive(Clone, Copy)]
enum Scope {
    Every,
    Alarms,
    Only(&'static str),
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(&'static str),
    AtMost(&'static str),
    /// The first of these spellings.
    Exactly(&'static [&'static str]),
}

struct Limit(&'static str, Bound, Scope, &'static str);

use Bound::{AtLeast, AtMost, Exactly};
use Scope::{Alarms, Every, Only};

/// The first one that a value breaks applies.
#[rustfmt::skip]
const LIMITS: &[Limit] = &[
    Limit("alarm_historian.enabled", Exactly(&YES), Alarms, "they need the sink"),
    Limit("redundancy.mode", Exactly(&["auto"]), Every, "the rig has no supervisor; role_unknown plays one"),
    Limit("redundancy.failover_after", AtLeast("3s"), Alarms, "copying a node's file pauses it"),
    Limit("redundancy.failover_after", AtMost("20s"), Alarms, "a takeover has to fit in a wait"),
    Limit("redundancy.failover_after", AtLeast("1s"), Every, "copying a node's file pauses it"),
    Limit("redundancy.failover_after", AtMost("60s"), Every, "reconnecting has to fit in a wait"),
    Limit("local_db.transport", Exactly(&["tls"]), Only("wire_privacy"), "with h2c, anyone on the network can read the key and the data"),
    Limit("local_db.max_batch_size", AtMost("16"), Only("snapshot_resync"), "a frame has to fit between two cuts of its link"),
    Limit("local_db.tombstone_retention", AtLeast("1h"), Every, "tombstones are compared"),
    Limit("local_db.max_oplog_entries", AtLeast("100"), Only("oplog_rise_and_drain"), "the backlog has to rise"),
    Limit("central.apply_timeout", AtLeast("10s"), Every, "many rigs share this machine"),
    Limit("alarm_historian.capacity", AtLeast("20000"), Alarms, "their load has to fit in the queue"),
    Limit("alarm_historian.when_full", Exactly(&["refuse"]), Only("capacity"), "it tries evict_oldest on site-b"),
    Limit("alarm_historian.batch_size", AtMost("100"), Only("failover_drain"), "the kill comes between two batches"),
    Limit("alarm_historian.max_events_per_second", AtLeast("200"), Alarms, "their load has to drain within a wait"),
    Limit("alarm_historian.call_timeout", AtLeast("10s"), Alarms, "a call that a pause outlasts is rightly repeated"),
    Limit("alarm_historian.call_timeout", AtMost("60s"), Alarms, "a hung call has to end within a wait"),
    Limit("alarm_historian.drain_interval", AtMost("20s"), Alarms, "an idle poll has to fit in a wait"),
    Limit("alarm_historian.max_attempts", AtLeast("10"), Only("chaos"), "a deferred alarm has to outlast the fault"),
    Limit("alarm_historian.dead_letter_retention", AtLeast("1h"), Alarms, "dead letters are compared"),
];

impl Limit {
    /// The operator's value and the one to use in its place, if theirs is out of bounds.
    fn replaces<'a>(&self, file: &'a Configuration) -> Option<(&'a str, &'static str)> {
        let Self(key, bound, ..) = *self;
        let default = DEFAULTS.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        let theirs = file.get(key).or(default)?;
        let ours = match bound {
            AtLeast(least) => (size(theirs)? < size(least)?).then_some(least),
            AtMost(most) => (size(theirs)? > size(most)?).then_some(most),
            Exactly(words) => (!words.contains(&theirs.to_lowercase().as_str())).then_some(words[0]),
        };
        Some((theirs, ours?))
    }
}

/// A count, or a duration.
fn size(text: &str) -> Option<u128> {
    text.replace('_', "")
        .parse()
        .ok()
        .or_else(|| humantime::parse_duration(text).ok().as_ref().map(Duration::as_nanos))
}

/// Adds to `overrides` each value that had to be moved. What the plan itself decides is there already.
pub fn lay_under(mut plan: Plan, check: &str, files: &[Configuration], overrides: &mut Vec<String>) -> Plan {
    let applies = |scope| match scope {
        Every => true,
        Alarms => !SEND_NO_ALARMS.contains(&check),
        Only(name) => name == check,
    };
    for (node, file) in [A1, A2, B1, B2].into_iter().zip(files.iter().cycle()) {
        if !plan.has(node) {
            continue;
        }
        for &key in TUNING {
            if plan.decides(node, key) {
                continue;
            }
            let mut limits = LIMITS.iter().filter(|limit| limit.0 == key && applies(limit.2));
            let moved = limits.find_map(|limit| limit.replaces(file));
            overrides.extend(
                moved.map(|(theirs, ours)| format!("{node}: set {key} to {ours}, in place of {theirs}")),
            );
            plan = match moved.map(|(_, ours)| ours).or(file.get(key)).filter(|text| !text.is_empty()) {
                Some(text) => plan.set(node, key, value(key, text)),
                // Their default, and not the rig's tuning.
                None => plan.unset(node, key),
            };
        }
        if file.get(APPLY_COMMAND).is_some() && !plan.decides(node, APPLY_COMMAND) {
            plan = plan.set(node, APPLY_COMMAND, RIG_APPLY_COMMAND);
        }
    }
    plan
}

pub fn gaps(files: &[Configuration]) -> Vec<String> {
    let mut gaps = Vec::new();
    for (limit @ Limit(key, _, scope, reason), file) in
        LIMITS.iter().flat_map(|limit| files.iter().map(move |file| (limit, file)))
    {
        let Some((theirs, ours)) = limit.replaces(file) else { continue };
        let checks = match scope {
            Every => "every check that does not set it",
            Alarms => "the checks that send alarms",
            Only(name) => name,
        };
        let gap = format!("{key}: {theirs} was replaced by {ours} in {checks} ({reason}).");
        if !gaps.contains(&gap) {
            gaps.push(gap);
        }
    }
    gaps
}
