use localdb_rig::{A1, A2, Output, PATIENCE, Plan, Published, Result, Rig, SQL, wait_until};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Copies;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::sabotage::{self, KEY_SETTING, RIGHT_KEY, SYNC_PORT};
use crate::scenario::traffic::{self, SMALL, alarms};
use crate::verdict::{Judgement, premise, require};

const NOTHING_CROSSES: &str = "nothing replicates without the right key";
const SAYS_WHY: &str = "the node runs on, degraded, and status says why";
const REFUSES_A_KNOCK: &str = "a call that shows no key is refused";

/// Enough for each node that dials to have begun a call, seen it end and begun another.
const CALLS_TO_SEE: u64 = 4;
/// PERMISSION_DENIED and UNAUTHENTICATED.
const REFUSALS: [&str; 2] = ["grpc-status: 7", "grpc-status: 16"];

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
    knock: Output,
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
        and then with none, gives it alarms, and lets the nodes call each other. Neither file may have a row of the \
        other. Last, the right key must replicate both ways, which shows that nothing else stood in the way, and a \
        bare gRPC call with no key must be refused.";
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
        let with_right_key = attempt(rig, "h2c", Key::Right).await?;
        let knock = rig.knock(&format!("http://{A1}:{SYNC_PORT}/localdb_sync.v1.LocalDbSync/Sync")).await?;
        Ok(Evidence { published, refused, with_right_key, knock })
    }

    fn judge(Evidence { published, refused, with_right_key, knock }: &Evidence) -> Judgement {
        for Attempt { transport, key, copies, health, last_error } in refused {
            let [keeper, stranger] = &copies.0;
            let (rows, alarms) = (stranger.row_count() - stranger.alarms.len(), keeper.alarms.len());
            require!(rows == 0, NOTHING_CROSSES, "{rows} rows crossed to {A2} under {transport}");
            require!(alarms == 0, NOTHING_CROSSES, "{alarms} alarms crossed to {A1} under {transport}");
            premise!(!stranger.alarms.is_empty(), "{A2} had no alarm that could cross");
            let cause = if matches!(key, Key::Missing) { "api_key" } else { "key mismatch" };
            let says_why = health == "degraded" && last_error.contains(cause);
            require!(says_why, SAYS_WHY, "{key:?} key under {transport}: {health}, with {last_error:?}");
        }
        let link_works = with_right_key.copies.both_hold(published, NOTHING_CROSSES).is_ok()
            && !with_right_key.copies.0[0].alarms.is_empty();
        premise!(link_works, "the right key did not replicate both ways either");
        premise!(
            knock.stdout.starts_with("HTTP/2"),
            "the call with no key got no answer: {}",
            knock.stderr.trim()
        );
        let is_refused = knock.stdout.lines().any(|header| REFUSALS.contains(&header.trim()));
        require!(is_refused, REFUSES_A_KNOCK, "the answer was {:?}", knock.stdout);
        Ok(format!(
            "0 rows either way in {} attempts, each with its reason; {} rows with the right key",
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

    traffic::give(&stranger, &alarms(&format!("{transport}-{key:?}"), 5)).await?;

    // Only calls from now on count: an earlier one may have found the other node still starting.
    let link = rig.link(A1, A2);
    let before = link.stats().await?.connections;
    let calls =
        || async { Ok((link.stats().await?.connections - before, stranger.status().await?.sync.connected)) };
    let have_met = |&(calls, connected): &(u64, bool)| connected || calls >= CALLS_TO_SEE;
    wait_until("the nodes have called each other", PATIENCE, calls, have_met).await?;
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
    use crate::evidence::examples::{buffering, copies, published, replica};
    use crate::evidence::replica::Replica;
    use crate::verdict::{broken, is_inconclusive};

    fn judge(spoil: impl FnOnce(&mut Evidence)) -> Judgement {
        let [_, Replica { alarms, .. }] = buffering(&[1]).0;
        let rows = [("alarm_sf_events".into(), ["digest".into()].into())].into();
        let apart = Copies([replica(A1, &[1]), Replica { alarms, rows, ..replica(A2, &[]) }]);
        let (transport, health, last_error) = ("tls".into(), "degraded".into(), "key mismatch".into());
        let refused = Attempt { transport, key: Key::Wrong, copies: apart, health, last_error };
        let with_right_key = Attempt { copies: buffering(&[1]), ..refused.clone() };
        let knock =
            Output { code: 0, stdout: "HTTP/2 200\r\ngrpc-status: 7\r\n".into(), stderr: String::new() };
        let mut evidence =
            Evidence { published: published(1), refused: vec![refused], with_right_key, knock };
        spoil(&mut evidence);
        WrongKey::judge(&evidence)
    }

    #[test]
    fn the_reason_must_fit_the_key_and_the_link_must_work_both_ways() {
        assert!(judge(|_| ()).is_ok());
        assert_eq!(broken(judge(|it| it.refused[0].key = Key::Missing)), SAYS_WHY);
        assert!(is_inconclusive(judge(|it| it.with_right_key.copies = copies(&[1]))));
    }

    #[test]
    fn nothing_may_be_taken_from_a_stranger_and_no_bare_call_let_in() {
        assert_eq!(
            broken(judge(|it| it.refused[0].copies.0[0] = buffering(&[1]).0[0].clone())),
            NOTHING_CROSSES
        );
        assert_eq!(broken(judge(|it| it.knock.stdout = "HTTP/2 200\r\n".into())), REFUSES_A_KNOCK);
        assert!(is_inconclusive(judge(|it| it.knock.stdout.clear())));
    }
}
