use localdb_rig::{A1, Node, Plan, Published, Result, Rig, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::boot::Boot;
use crate::evidence::replica::Replica;
use crate::scenario::sabotage;
use crate::scenario::traffic::{self, SMALL};
use crate::verdict::{Judgement, require};

const FALLS_BACK: &str = "a damaged generation gives way to the older one";
const STALE: &str = "with no good generation the node is stale and runs nothing";
const WHOLE: &str = "nothing partial is applied";

pub struct DamagedCache;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    older: Published,
    newer_damaged: Boot,
    both_damaged: Boot,
}

impl Check for DamagedCache {
    const NAME: &str = "damaged_cache";
    const PROMISE: &str = "A damaged chunk makes the node fall back to the older generation. With none good it is \
        `stale`, and nothing partial is applied.";
    const METHOD: &str = "Caches two generations on a node whose peer is away, and stops SQL. Overwrites a chunk of \
        the newer one in the stopped node's file and boots it, then does the same to the older one.";
    const CONTROL: Control = Control {
        sabotage: "The pointer's SHA-256 is forged to match the damaged chunks, so that the node trusts them.",
        breaks: FALLS_BACK,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, SQL])
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let node = rig.node(A1);
        let older = traffic::deploy(rig, A1, SMALL).await?;
        let newer = traffic::deploy(rig, A1, SMALL).await?;

        rig.stop([SQL, A1]).await?;
        sabotage::damage_chunk(&node, &newer).await?;
        if mode.is_control() {
            forge_pointer(&node, newer.generation).await?;
        }
        node.start().await?;
        let newer_damaged = Boot::of(&node).await?;

        node.stop().await?;
        sabotage::damage_chunk(&node, &older).await?;
        node.start().await?;
        Ok(Evidence { older, newer_damaged, both_damaged: Boot::of(&node).await? })
    }

    fn judge(Evidence { older, newer_damaged, both_damaged }: &Evidence) -> Judgement {
        newer_damaged.runs(older, "running_from_cache", FALLS_BACK)?;
        require!(newer_damaged.fell_back, FALLS_BACK, "status does not say that it fell back");

        let Boot { state, reported_sha256, served_sha256, file_sha256, .. } = both_damaged;
        require!(state == "stale", STALE, "the state is {state}");
        require!(reported_sha256.is_none() && served_sha256.is_none(), STALE, "it still offers an artifact");
        // The file of the last good boot may stay.
        require!(file_sha256.iter().all(|file| *file == older.sha256), WHOLE, "it wrote {file_sha256:?}");
        Ok(format!("fell back to {:.12}; stale once that was damaged too", older.sha256))
    }
}

async fn forge_pointer(node: &Node, generation: i64) -> Result<()> {
    let damaged_sha256 = Replica::of(node).await?.artifacts.remove(&generation);
    let forge = "UPDATE deployment_pointer SET artifact_sha256 = ?1 WHERE generation = ?2";
    node.edit_database(move |file| file.execute(forge, (damaged_sha256, generation)).map(drop)).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{boot, published};
    use crate::verdict::broken;

    fn judge(both_damaged: Boot) -> Judgement {
        let newer_damaged = Boot { fell_back: true, ..boot("running_from_cache", &published(1)) };
        DamagedCache::judge(&Evidence { older: published(1), newer_damaged, both_damaged })
    }

    #[test]
    fn a_stale_node_offers_nothing_and_writes_nothing_new() {
        let stale = Boot { reported_sha256: None, served_sha256: None, ..boot("stale", &published(1)) };
        assert!(judge(stale.clone()).is_ok());
        assert_eq!(broken(judge(boot("stale", &published(1)))), STALE);
        assert_eq!(broken(judge(Boot { file_sha256: Some("half of it".into()), ..stale })), WHOLE);
    }
}
