//! Evidence as a sound pair would leave it, for the judges' tests to spoil.

use localdb_rig::{A1, A2, Delivery, Health, Published, Reason, SITE_A, Service};

use super::boot::Boot;
use super::deliveries::Deliveries;
use super::replica::{BufferedAlarm, Copies, Replica, Version};

/// The origin of every row in these examples.
pub const EPOCH: &str = "00000000000000a1";

pub fn published(generation: i64) -> Published {
    Published {
        cluster_id: SITE_A.into(),
        deployment_id: format!("deployment-{generation}"),
        sha256: format!("{generation}").repeat(64),
        generation,
        size_bytes: 1024,
    }
}

pub fn boot(state: &str, published: &Published) -> Boot {
    let sha256 = Some(published.sha256.clone());
    Boot {
        state: state.into(),
        fell_back: false,
        health: if state == "current" { "healthy" } else { "degraded" }.into(),
        reported_sha256: sha256.clone(),
        served_sha256: sha256.clone(),
        file_sha256: sha256,
    }
}

pub fn version(generation: i64) -> Version {
    Version {
        table: "deployment_pointer".into(),
        key: vec![SITE_A.into(), generation.to_string()],
        hlc: generation,
        origin: EPOCH.into(),
        deleted: false,
    }
}

pub fn replica(node: Service, generations: &[i64]) -> Replica {
    let hashes = || generations.iter().map(|generation| (*generation, published(*generation).sha256));
    Replica {
        node,
        versions: generations.iter().copied().map(version).collect(),
        rows: [("deployment_pointer".into(), hashes().map(|(_, sha256)| sha256).collect())].into(),
        artifacts: hashes().collect(),
        pointers: hashes().collect(),
        alarms: Vec::new(),
    }
}

pub fn copies(generations: &[i64]) -> Copies {
    Copies([A1, A2].map(|node| replica(node, generations)))
}

/// Copies with these events of one alarm waiting in both.
pub fn buffering(sequences: &[u64]) -> Copies {
    let pending = |payload| BufferedAlarm { payload, dead: false, last_error: None };
    let alarms: Vec<_> = payloads(sequences).into_iter().map(pending).collect();
    Copies(copies(&[1]).0.map(|replica| Replica { alarms: alarms.clone(), ..replica }))
}

pub fn payloads(sequences: &[u64]) -> Vec<String> {
    sequences.iter().map(|sequence| format!(r#"{{"AlarmId":"pump","Sequence":{sequence}}}"#)).collect()
}

pub fn arrivals(sender: Service, sequences: &[u64]) -> Vec<Delivery> {
    let delivery = |payload: String| Delivery {
        at: jiff::Timestamp::UNIX_EPOCH,
        sender: sender.name().into(),
        protocol: "grpc".into(),
        id: payload.clone(),
        payload,
        acknowledged: true,
    };
    payloads(sequences).into_iter().map(delivery).collect()
}

pub fn deliveries(accepted: &[u64], arrived: &[u64]) -> Deliveries {
    Deliveries { accepted: payloads(accepted), arrived: arrivals(A1, arrived) }
}

/// Degraded for these reasons, or healthy with none.
pub fn health(codes: &[&str]) -> Health {
    let reason = |code: &&str| Reason {
        severity: "degraded".into(),
        code: (*code).into(),
        message: String::new(),
        advice: String::new(),
    };
    let status = if codes.is_empty() { "healthy" } else { "degraded" };
    Health { status: status.into(), reasons: codes.iter().map(reason).collect() }
}
