//! Every check, once. The test list, the gate, the report and the docs all come from here.

use anyhow::{Result, anyhow};

use crate::alarms::*;
use crate::check::Entry;
use crate::faults::*;
use crate::operations::*;
use crate::replication::*;

pub static CHECKS: &[Entry] = &[
    Entry::of::<convergence::Convergence>(),
    Entry::of::<boot_from_cache::BootFromCache>(),
    Entry::of::<damaged_cache::DamagedCache>(),
    Entry::of::<retention_tombstones::RetentionTombstones>(),
    Entry::of::<oplog_rise_and_drain::OplogRiseAndDrain>(),
    Entry::of::<pair_restart::PairRestart>(),
    Entry::of::<rebuilt_peer::RebuiltPeer>(),
    Entry::of::<metrics::Metrics>(),
    Entry::of::<no_io_errors::NoIoErrors>(),
    Entry::of::<default_off::DefaultOff>(),
    Entry::of::<wrong_key::WrongKey>(),
    Entry::of::<alarm_buffer_replicates::AlarmBufferReplicates>(),
    Entry::of::<primary_only_drain::PrimaryOnlyDrain>(),
    Entry::of::<historian_outage::HistorianOutage>(),
    Entry::of::<failover_drain::FailoverDrain>(),
    Entry::of::<fan_out_dedup::FanOutDedup>(),
    Entry::of::<poison_event::PoisonEvent>(),
    Entry::of::<capacity::Capacity>(),
    Entry::of::<legacy_migration::LegacyMigration>(),
    Entry::of::<role_unknown::RoleUnknown>(),
    Entry::of::<unreplicated_drain::UnreplicatedDrain>(),
    Entry::of::<partition_heal::PartitionHeal>(),
    Entry::of::<long_absence::LongAbsence>(),
    Entry::of::<restored_backup::RestoredBackup>(),
    Entry::of::<cloned_node::ClonedNode>(),
    Entry::of::<snapshot_resync::SnapshotResync>(),
    Entry::of::<clock_skew::ClockSkew>(),
    Entry::of::<disk_full::DiskFull>(),
    Entry::of::<key_rotation::KeyRotation>(),
    Entry::of::<wire_privacy::WirePrivacy>(),
    Entry::of::<chaos::Chaos>(),
    Entry::of::<preflight::Preflight>(),
    Entry::of::<legacy_file::LegacyFile>(),
    Entry::of::<rolling_upgrade::RollingUpgrade>(),
];

pub fn find(name: &str) -> Result<&'static Entry> {
    CHECKS.iter().find(|check| check.name == name).ok_or_else(|| {
        let nearest =
            CHECKS.iter().map(|check| check.name).min_by_key(|known| strsim::levenshtein(known, name));
        anyhow!(
            "there is no check named {name:?}; the nearest is {}, and `localdb-gate list` shows them all",
            nearest.unwrap_or_default()
        )
    })
}

/// The named checks, each once and in the registry's order; all of them if none is named.
pub fn select(names: &[String]) -> Result<Vec<&'static Entry>> {
    for name in names {
        find(name)?;
    }
    Ok(CHECKS
        .iter()
        .filter(|check| names.is_empty() || names.iter().any(|name| name == check.name))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unique() {
        let names: std::collections::BTreeSet<_> = CHECKS.iter().map(|check| check.name).collect();
        assert_eq!(names.len(), CHECKS.len());
    }

    #[test]
    fn a_name_given_twice_does_not_count_twice() {
        assert_eq!(select(&["metrics".into(), "metrics".into()]).unwrap().len(), 1);
    }
}
