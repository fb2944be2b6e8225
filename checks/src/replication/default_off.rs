use localdb_rig::{Artifact, B1, B2, Plan, Published, Result, Rig, SITE_B, SQL, Service};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::boot::Boot;
use crate::evidence::replica::Replica;
use crate::scenario::sabotage::{self, SYNC_PORT};
use crate::scenario::traffic::SMALL;
use crate::verdict::{Judgement, premise, require};

const NO_LISTENER: &str = "an unconfigured node has no sync listener";
const NO_PEER: &str = "an unconfigured node has no peer";
const SHARES_NOTHING: &str = "unconfigured nodes share nothing";
const BOOTS: &str = "an unconfigured node boots from its own cache";

const HTTP_PORT: u16 = 9000;
const CURL_REFUSED: i64 = 7;

pub struct DefaultOff;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    published: Published,
    booted: Boot,
    neighbour: Replica,
    exposures: [Exposure; 2],
}

#[derive(Clone, Serialize, Deserialize)]
struct Exposure {
    node: Service,
    http_port_curl_code: i64,
    sync_port_curl_code: i64,
    listening: Option<String>,
    peer: Option<String>,
    connected: bool,
}

impl Check for DefaultOff {
    const NAME: &str = "default_off";
    const PROMISE: &str = "With no replication settings, site-b has no sync listener and no peer, shares nothing, \
        and still boots from its own cache.";
    const METHOD: &str = "Lets site-b-1 alone cache a deployment, stops SQL and restarts that node. Reads the status \
        of both, knocks on their HTTP and sync ports from the sidecar, and looks in the file of site-b-2.";
    const CONTROL: Control =
        Control { sabotage: "site-b-2 is given a sync port and a key.", breaks: NO_LISTENER };

    type Evidence = Evidence;

    fn plan(mode: Mode) -> Plan {
        let plan = Plan::new([B1, B2, SQL]).unset(B2, "central");
        match mode {
            Mode::Check => plan,
            Mode::Control => sabotage::listen(plan, B2),
        }
    }

    async fn scenario(rig: &Rig, _: Mode) -> Result<Evidence> {
        let node = rig.node(B1);
        let published = rig.central().publish(SITE_B, Artifact::random(SMALL)).await?;
        node.wait_until_cached(&published).await?;

        rig.stop([SQL]).await?;
        node.restart().await?;
        let booted = Boot::of(&node).await?;
        let exposures = [exposure(rig, B1).await?, exposure(rig, B2).await?];
        Ok(Evidence { published, booted, exposures, neighbour: Replica::of(&rig.node(B2)).await? })
    }

    fn judge(Evidence { published, booted, neighbour, exposures }: &Evidence) -> Judgement {
        for Exposure { node, http_port_curl_code, sync_port_curl_code, listening, peer, connected } in
            exposures
        {
            premise!(*http_port_curl_code == 0, "the sidecar cannot reach {node} at all");
            require!(
                *sync_port_curl_code == CURL_REFUSED,
                NO_LISTENER,
                "{node} did not refuse port {SYNC_PORT}"
            );
            require!(listening.is_none(), NO_LISTENER, "{node} listens on {listening:?}");
            require!(peer.is_none() && !connected, NO_PEER, "{node} reports the peer {peer:?}");
        }
        let shared = neighbour.versions.len() + neighbour.row_count();
        require!(shared == 0, SHARES_NOTHING, "the file of {} is not empty", neighbour.node);
        booted.runs(published, "running_from_cache", BOOTS)?;
        Ok(format!(
            "port {SYNC_PORT} refused, no peer, no row shared; booted {:.12} from its cache",
            published.sha256
        ))
    }
}

async fn exposure(rig: &Rig, node: Service) -> Result<Exposure> {
    let sync = rig.node(node).status().await?.sync;
    Ok(Exposure {
        node,
        http_port_curl_code: rig.curl(&format!("http://{node}:{HTTP_PORT}/healthz")).await?.code,
        sync_port_curl_code: rig.curl(&format!("http://{node}:{SYNC_PORT}/")).await?.code,
        listening: sync.listening,
        peer: sync.peer,
        connected: sync.connected,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{boot, published, replica};
    use crate::verdict::{broken, is_inconclusive};

    const CLOSED: Exposure = Exposure {
        node: B2,
        http_port_curl_code: 0,
        sync_port_curl_code: CURL_REFUSED,
        listening: None,
        peer: None,
        connected: false,
    };

    fn judge(exposure: Exposure, shared: &[i64]) -> Judgement {
        let booted = boot("running_from_cache", &published(1));
        let (neighbour, exposures) = (replica(B2, shared), [CLOSED, exposure]);
        DefaultOff::judge(&Evidence { published: published(1), booted, neighbour, exposures })
    }

    #[test]
    fn a_closed_port_counts_only_on_a_node_that_can_be_reached() {
        assert!(judge(CLOSED, &[]).is_ok());
        assert!(is_inconclusive(judge(Exposure { http_port_curl_code: CURL_REFUSED, ..CLOSED }, &[])));
    }

    #[test]
    fn a_peer_or_a_shared_row_fails() {
        assert_eq!(broken(judge(Exposure { connected: true, ..CLOSED }, &[])), NO_PEER);
        assert_eq!(broken(judge(CLOSED, &[1])), SHARES_NOTHING);
    }
}
