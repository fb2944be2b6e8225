//! Whether central SQL and the historian answer.

use super::{Finding, Verdict};
use crate::config::Config;
use crate::deployment::Central;
use crate::historian::{Failure, Historian};
use crate::node;
use crate::text::explain;

pub async fn central(config: &Config) -> Finding {
    let Some(url) = &config.central.url else { return not_configured() };
    let newest = async { Central::connect(url, &config.node.cluster_id).await?.list(1).await };
    match newest.await.as_deref() {
        Ok([]) => (Verdict::Go, "it answers, and has no deployment for this cluster yet".into()),
        Ok([current, ..]) => {
            (Verdict::Go, format!("it answers with generation {}", current.deployment.generation))
        }
        Err(error) => (Verdict::NoGo, explain(&**error)),
    }
}

/// An empty batch tries the address, the certificate and the credential, and stores nothing.
pub async fn historian(config: &Config) -> Finding {
    let Some(client) = node::historian(config) else { return not_configured() };
    match client.write(Vec::new()).await {
        Ok(_) => (Verdict::Go, "it accepted an empty batch".into()),
        Err(Failure::Refused(reason)) => {
            (Verdict::Go, format!("it answers, and refuses an empty batch: {reason}"))
        }
        Err(Failure::Outage(reason)) => (Verdict::NoGo, reason),
    }
}

fn not_configured() -> Finding {
    (Verdict::Go, "not configured".into())
}
