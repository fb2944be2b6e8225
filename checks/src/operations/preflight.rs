use std::collections::BTreeSet;

use localdb_rig::{
    A1, A2, Backup, DATABASE_FILE, Error, HISTORIAN, Node, PATIENCE, Plan, Result, Rig, SQL, wait_until,
};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Control, Mode};
use crate::evidence::replica::Replica;
use crate::scenario::sabotage::{self, KEY_SETTING, RIGHT_KEY, SYNC_PORT};
use crate::scenario::traffic::{self, SMALL, alarms};
use crate::verdict::{Judgement, premise, require};

const GO: &str = "a sound pair is GO on every line about the peer, and exits 0";
const WRONG_KEY: &str = "a wrong key is NO-GO";
const SKEW: &str = "a skewed clock is NO-GO";
const CHANGES_NOTHING: &str = "preflight changes no file, syncs no row and sends no alarm";

const PEER_LINES: [&str; 6] = ["path", "key", "cluster", "versions", "schema", "clock"];
const SKEW_SECONDS: i64 = 600;

pub struct Preflight;

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    wrong_key: Answer,
    sound: Answer,
    skewed: Answer,
    changed_files: BTreeSet<String>,
    logs_remained: bool,
    alarms_waiting: usize,
    alarms_on_peer: usize,
    alarms_sent: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Answer {
    #[serde(default)]
    exit_code: i64,
    lines: Vec<Line>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Line {
    check: String,
    verdict: String,
    detail: String,
}

impl Answer {
    fn on(&self, check: &str) -> &str {
        self.lines.iter().find(|line| line.check == check).map_or("missing", |line| &line.verdict)
    }
}

impl Check for Preflight {
    const NAME: &str = "preflight";
    const PROMISE: &str = "`localdb-node preflight` passes a sound pair, catches a wrong key and a skewed clock, and changes nothing.";
    const METHOD: &str = "Two nodes with replication off are killed, so that their write-ahead logs remain, site-a-1 with \
        alarms in its queue. With configurations that would pair them, site-a-2 runs `preflight --listen` and site-a-1 \
        dials it: with a wrong key, with the right one, and, with site-a-2 running again, with its clock 10 minutes \
        ahead. Compares every file of each dead node with what it was, and looks for the alarms at the peer and the \
        historian.";
    const CONTROL: Control = Control {
        sabotage: "A stray file is left in the data folder of the node that listened.",
        breaks: CHANGES_NOTHING,
    };

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, SQL, HISTORIAN])
            .set_all("local_db.sync_listen_port", 0)
            .unset_all("local_db.peer_address")
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let (dialler, listener) = (rig.node(A1), rig.node(A2));
        traffic::deploy(rig, A1, SMALL).await?;
        traffic::hold_deliveries(rig).await?;
        traffic::give(&dialler, &alarms("pump", 20)).await?;
        rig.kill([A1, A2]).await?;
        rig.historian().heal().await?;
        let before = [dialler.backup().await?, listener.backup().await?];

        listener.set("local_db.sync_listen_port", SYNC_PORT).await?;
        dialler.set("local_db.peer_address", "gateway:8101").await?;
        sabotage::give_wrong_key(&dialler).await?;
        // A listener waits on after a wrong key, and ends at the right one.
        let (wrong_key, sound) = while_listening(&listener, async {
            let wrong_key = dial(&dialler).await?;
            dialler.set(KEY_SETTING, RIGHT_KEY).await?;
            Ok((wrong_key, dial(&dialler).await?))
        })
        .await?;
        if mode.is_control() {
            listener.write_file("stray", b"left behind").await?;
        }
        let mut changed_files = changes(&listener, &before[1]).await?;

        listener.set("local_db.sync_listen_port", 0).await?;
        listener.start().await?;
        listener.set("local_db.sync_listen_port", SYNC_PORT).await?;
        dialler.skew_clock(SKEW_SECONDS).await?;
        let skewed = while_listening(&listener, dial(&dialler)).await?;
        changed_files.extend(changes(&dialler, &before[0]).await?);

        let has_log =
            |folder: &Backup| folder.file(&format!("{DATABASE_FILE}-wal")).is_some_and(|log| !log.is_empty());
        let evidence = Evidence {
            wrong_key,
            sound,
            skewed,
            changed_files,
            logs_remained: before.iter().all(has_log),
            alarms_waiting: Replica::of(&dialler).await?.alarms.len(),
            alarms_on_peer: Replica::of(&listener).await?.alarms.len(),
            alarms_sent: rig.historian().deliveries().await?.len(),
        };
        // Only a running node can confirm that its clock was skewed.
        dialler.start().await?;
        Ok(evidence)
    }

    fn judge(evidence: &Evidence) -> Judgement {
        let Evidence {
            wrong_key,
            sound,
            skewed,
            changed_files,
            logs_remained,
            alarms_waiting,
            alarms_on_peer,
            alarms_sent,
        } = evidence;
        for check in PEER_LINES {
            require!(sound.on(check) == "go", GO, "{check} is {}", sound.on(check));
        }
        require!(sound.exit_code == 0, GO, "the exit code is {}, with {:?}", sound.exit_code, sound.lines);
        for (answer, check, clause) in [(wrong_key, "key", WRONG_KEY), (skewed, "clock", SKEW)] {
            let (verdict, code) = (answer.on(check), answer.exit_code);
            require!((verdict, code) == ("no_go", 1), clause, "{check} is {verdict}, with exit code {code}");
        }
        require!(changed_files.is_empty(), CHANGES_NOTHING, "these files differ: {changed_files:?}");
        require!(*alarms_on_peer == 0, CHANGES_NOTHING, "{alarms_on_peer} alarms reached the peer");
        require!(*alarms_sent == 0, CHANGES_NOTHING, "{alarms_sent} alarms reached the historian");
        premise!(*logs_remained, "a node left no write-ahead log to disturb");
        premise!(*alarms_waiting > 0, "there was no alarm to send or sync");
        Ok(format!(
            "GO when sound; NO-GO for a wrong key and for {SKEW_SECONDS} s of skew; no file changed, and \
             {alarms_waiting} waiting alarms stayed where they were"
        ))
    }
}

async fn while_listening<T>(listener: &Node, dials: impl Future<Output = Result<T>>) -> Result<T> {
    Ok(tokio::try_join!(listener.cli(&["preflight", "--listen", "--wait", "80s"]), dials)?.1)
}

/// Tries until the listener is there to say something about the key.
async fn dial(node: &Node) -> Result<Answer> {
    let attempt = || async {
        let output = node.cli(&["--json", "preflight"]).await?;
        let answer: Answer = serde_json::from_str(&output.stdout).map_err(|_| Error::Node {
            node: node.service(),
            problem: format!("preflight printed no JSON: {}", output.stderr.trim()),
        })?;
        Ok(Answer { exit_code: output.code, ..answer })
    };
    wait_until("preflight reaches the listener", PATIENCE, attempt, |answer| answer.on("key") != "not_proven")
        .await
}

async fn changes(node: &Node, before: &Backup) -> Result<BTreeSet<String>> {
    let after = node.backup().await?;
    let names = before.file_names().into_iter().chain(after.file_names());
    let changed = names.filter(|name| before.file(name) != after.file(name));
    Ok(changed.map(|name| format!("{name} of {}", node.name())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::broken;

    fn answer(no_go: &str, exit_code: i64) -> Answer {
        let line = |check: &str| {
            let verdict = if check == no_go { "no_go" } else { "go" };
            Line { check: check.into(), verdict: verdict.into(), detail: String::new() }
        };
        Answer { exit_code, lines: PEER_LINES.map(line).into() }
    }

    fn sound() -> Evidence {
        Evidence {
            wrong_key: answer("key", 1),
            sound: answer("", 0),
            skewed: answer("clock", 1),
            changed_files: BTreeSet::new(),
            logs_remained: true,
            alarms_waiting: 20,
            alarms_on_peer: 0,
            alarms_sent: 0,
        }
    }

    #[test]
    fn it_must_say_no_by_its_exit_code_too_and_leave_not_even_a_shm_file() {
        let judge = |evidence| Preflight::judge(&evidence);
        assert!(judge(sound()).is_ok());
        assert_eq!(broken(judge(Evidence { sound: answer("", 1), ..sound() })), GO);
        assert!(crate::verdict::is_inconclusive(judge(Evidence { logs_remained: false, ..sound() })));
        assert_eq!(broken(judge(Evidence { sound: answer("schema", 1), ..sound() })), GO);
        assert_eq!(broken(judge(Evidence { wrong_key: answer("key", 0), ..sound() })), WRONG_KEY);
        assert_eq!(
            broken(judge(Evidence { changed_files: ["localdb.db-shm".into()].into(), ..sound() })),
            CHANGES_NOTHING
        );
        assert_eq!(broken(judge(Evidence { alarms_on_peer: 1, ..sound() })), CHANGES_NOTHING);
    }
}
