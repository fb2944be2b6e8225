use localdb_rig::{A1, A2, Plan, Published, Result, Rig, SQL};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::sabotage::{self, KEY_SETTING, RIGHT_KEY};
use crate::scenario::traffic::{self, SMALL};
use crate::verdict::{Judgement, premise, require};

const NOTHING_CROSSES: &str = "nothing replicates without the right key";
const SAYS_WHY: &str = "the node runs on, degraded, and status says why";

pub struct WrongKey;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Key {
    Wrong,
    Missing,
    Right,
}

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    published: Published,
    refused: Vec<Attempt>,
    with_right_key: Attempt,
}

#[derive(Clone, Serialize, Deserialize)]
struct Attempt {
    transport: String,
    key: Key,
    copies: Copies,
    health: String,
    last_error: String,
}

impl Check for WrongKey {
    const NAME: &str = "wrong_key";
    const PROMISE: &str = "A wrong or missing key replicates nothing, under TLS and h2c. The node runs on, and status says why.";
    const METHOD: &str = "Caches a deployment on site-a-1. Under each transport, starts site-a-2 with a wrong key \
        and then with none, and looks at its status and its file. Last, the right key must replicate, which shows \
        that nothing else stood in the way.";
    const CONTROL: Control =
        Control { sabotage: "The missing key under h2c is quietly the right one.", breaks: NOTHING_CROSSES };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL]).unset(A2, "central").stopped(A2)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let published = traffic::deploy(rig, A1, SMALL).await?;
        let last_key = if mode.is_control() { Key::Right } else { Key::Missing };
        let mut refused = Vec::new();
        for (transport, key) in
            [("tls", Key::Wrong), ("tls", Key::Missing), ("h2c", Key::Wrong), ("h2c", last_key)]
        {
            refused.push(attempt(rig, transport, key).await?);
        }
        Ok(Evidence { published, refused, with_right_key: attempt(rig, "h2c", Key::Right).await? })
    }

    fn judge(Evidence { published, refused, with_right_key }: &Evidence) -> Judgement {
        for Attempt { transport, key, copies, health, last_error } in refused {
            let rows = copies.0[1].row_count();
            require!(rows == 0, NOTHING_CROSSES, "{rows} rows crossed under {transport}");
            let cause = if matches!(key, Key::Missing) { "api_key" } else { "key mismatch" };
            let says_why = health == "degraded" && last_error.contains(cause);
            require!(says_why, SAYS_WHY, "{key:?} key under {transport}: {health}, with {last_error:?}");
        }
        let link_works = with_right_key.copies.both_hold(published, NOTHING_CROSSES).is_ok();
        premise!(link_works, "the right key replicated nothing either");
        Ok(format!(
            "0 rows in {} attempts, each with its reason; {} rows with the right key",
            refused.len(),
            with_right_key.copies.0[1].row_count()
        ))
    }
}

/// Restarts the pair, so that no status has an error from an earlier attempt.
async fn attempt(rig: &Rig, transport: &str, key: Key) -> Result<Attempt> {
    let stranger = rig.node(A2);
    rig.stop(PAIR).await?;
    for node in rig.nodes() {
        node.set("local_db.transport", transport).await?;
    }
    match key {
        Key::Wrong => sabotage::give_wrong_key(&stranger).await?,
        Key::Missing => stranger.unset(KEY_SETTING).await?,
        Key::Right => stranger.set(KEY_SETTING, RIGHT_KEY).await?,
    }
    rig.start(PAIR).await?;

    rig.node(A1)
        .wait_until("it has dialled", |status| status.sync.connected || status.sync.last_error.is_some())
        .await?;
    let status = stranger
        .wait_until("it connects or blames the key", |status| {
            status.sync.connected || pair::cannot_sync(&status.sync)
        })
        .await?;
    let copies = pair::settled(rig).await?;
    let (health, last_error) = (status.health.status, status.sync.last_error.unwrap_or_default());
    Ok(Attempt { transport: transport.into(), key, copies, health, last_error })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{copies, published};
    use crate::verdict::{broken, is_inconclusive};

    fn judge(key: Key, last_error: &str, crossed_with_right_key: &[i64]) -> Judgement {
        let (transport, health, last_error) = ("tls".into(), "degraded".into(), last_error.into());
        let refused = Attempt { transport, key, copies: copies(&[]), health, last_error };
        let with_right_key = Attempt { copies: copies(crossed_with_right_key), ..refused.clone() };
        WrongKey::judge(&Evidence { published: published(1), refused: vec![refused], with_right_key })
    }

    #[test]
    fn the_reason_must_fit_the_key_and_the_link_must_work() {
        assert!(judge(Key::Wrong, "key mismatch", &[1]).is_ok());
        assert_eq!(broken(judge(Key::Missing, "key mismatch", &[1])), SAYS_WHY);
        assert!(is_inconclusive(judge(Key::Wrong, "key mismatch", &[])));
    }
}
