use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use localdb_rig::{A1, A2, Behaviour, HISTORIAN, Node, Plan, Result, Rig};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::check::{Check, Control, Input, Mode};
use crate::evidence::deliveries::ONCE;
use crate::evidence::event::Event;
use crate::evidence::replica::Replica;
use crate::scenario::pair::{self, PAIR};
use crate::scenario::{legacy, traffic};
use crate::verdict::{Judgement, premise, require};

const ACCOUNTED_FOR: &str = "every row arrives, or is a dead letter on both nodes";
const NOTHING_ELSE: &str = "nothing arrives but the file's live rows, byte for byte";
const WELL_FORMED: &str = "no well-formed row becomes a dead letter";

pub struct LegacyFile;

/// The alarms are the operator's, so only their hashes are recorded.
#[derive(Serialize, Deserialize)]
pub struct Evidence {
    rows: Vec<Row>,
    arrived: Vec<Hashes>,
    dead_letters: [BTreeSet<String>; 2],
}

#[derive(Serialize, Deserialize)]
struct Row {
    hashes: Hashes,
    was_dead: bool,
}

#[derive(Serialize, Deserialize)]
struct Hashes {
    bytes: String,
    /// The same for two spellings of one event, which a node rightly keeps once.
    event: String,
    is_well_formed: bool,
}

impl Check for LegacyFile {
    const NAME: &str = "legacy_file";
    const PROMISE: &str =
        "Every row of your legacy queue is delivered once, or kept as a dead letter on both nodes.";
    const METHOD: &str = "Starts site-a-1 on a copy of the file, with its write-ahead log, and lets the pair drain. \
        Compares the file's rows with the historian's record and both nodes' dead letters, and counts the rows that \
        could not be sent. None of those may be a well-formed event, and one row at least must be.";
    const CONTROL: Control = Control {
        sabotage: "The historian acknowledges the alarms of a sample file, and forgets them.",
        breaks: ACCOUNTED_FOR,
    };
    const INPUT: Option<Input> = Some(Input::LegacyFile);

    type Evidence = Evidence;

    fn plan(_: Mode) -> Plan {
        Plan::new([A1, A2, HISTORIAN]).unset_all("central").stopped(A1).stopped(A2)
    }

    async fn scenario(rig: &Rig, mode: Mode) -> Result<Evidence> {
        let parts = rig.inputs().legacy_files.map_or_else(sample, Ok)?;
        if mode.is_control() {
            rig.historian().behave(Behaviour::AckAndForget).await?;
        }
        legacy::leave_parts(&rig.node(A1), &parts).await?;
        rig.start(PAIR).await?;
        legacy::migrated(&rig.node(A1)).await?;
        drained(&rig.node(A1)).await?;
        let copies = pair::settled(rig).await?;

        let rows = legacy::rows(&parts)?.into_iter();
        let dead =
            |copy: Replica| copy.dead_letters().iter().map(|letter| hashes(&letter.payload).event).collect();
        Ok(Evidence {
            rows: rows.map(|(payload, was_dead)| Row { hashes: hashes(&payload), was_dead }).collect(),
            arrived: rig.historian().deliveries().await?.iter().map(|sent| hashes(&sent.payload)).collect(),
            dead_letters: copies.0.map(dead),
        })
    }

    fn judge(Evidence { rows, arrived, dead_letters }: &Evidence) -> Judgement {
        let sent: BTreeSet<_> = arrived.iter().map(|hashes| &hashes.event).collect();
        let is_kept = |row: &Row| dead_letters.iter().all(|dead| dead.contains(&row.hashes.event));
        let lost = rows.iter().filter(|row| !sent.contains(&row.hashes.event) && !is_kept(row)).count();
        require!(lost == 0, ACCOUNTED_FOR, "{lost} of {} rows are nowhere", rows.len());

        let live = || rows.iter().filter(|row| !row.was_dead);
        let expected: BTreeSet<_> = live().map(|row| &row.hashes.bytes).collect();
        let distinct: BTreeSet<_> = arrived.iter().map(|hashes| &hashes.bytes).collect();
        require!(
            distinct.is_subset(&expected),
            NOTHING_ELSE,
            "{} others arrived",
            distinct.difference(&expected).count()
        );
        require!(sent.len() == arrived.len(), ONCE, "{} came again", arrived.len() - sent.len());

        // An event that the file has both live and dead may end as either.
        let dead_before: BTreeSet<_> =
            rows.iter().filter(|row| row.was_dead).map(|row| &row.hashes.event).collect();
        let unsent = || live().filter(|row| !sent.contains(&row.hashes.event));
        let wronged = unsent()
            .filter(|row| row.hashes.is_well_formed && !dead_before.contains(&row.hashes.event))
            .count();
        require!(wronged == 0, WELL_FORMED, "{wronged} of {} live rows did", live().count());
        let unsendable = unsent().count();
        premise!(!arrived.is_empty(), "none of the file's {} rows is a live, well-formed event", rows.len());
        let already_dead = rows.len() - live().count();
        Ok(format!(
            "{} rows: {} delivered once, {} repeats of those, {already_dead} dead already, {unsendable} newly dead",
            rows.len(),
            arrived.len(),
            (live().count() - unsendable).saturating_sub(arrived.len()),
        ))
    }
}

fn sample() -> anyhow::Result<Arc<legacy::Parts>> {
    let payloads: Vec<_> = traffic::alarms("pump", 50).iter().map(ToString::to_string).collect();
    Ok(Arc::new([("", legacy::queue_file(&payloads).context("cannot make a legacy file")?)].into()))
}

/// The queue may be of any length, so the deadline is on progress.
async fn drained(node: &Node) -> Result<()> {
    let mut pending = u64::MAX;
    while pending > 0 {
        pending = node
            .wait_until("its queue shrinks", |status| status.alarms.pending < pending)
            .await?
            .alarms
            .pending;
    }
    Ok(())
}

fn hashes(payload: &str) -> Hashes {
    let hash = |text: &str| hex::encode(&Sha256::digest(text)[..16]);
    let event = Event::read(payload);
    Hashes {
        bytes: hash(payload),
        event: hash(event.as_ref().map_or(payload, |event| &event.identity)),
        is_well_formed: event.is_some_and(|event| event.is_beyond_doubt),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::{broken, is_inconclusive};

    const RAISE: &str = r#"{"AlarmId":"é","TimestampUtc":"2026-05-01T10:00:00Z","Severity":5}"#;
    const RESPELLED: &str = r#"{"severity":"5", "User":null, "AlarmId":"\u00e9", "TimestampUtc":"2026-05-01T12:00:00.000+02:00"}"#;
    const CUT_OFF: &str = r#"{"AlarmId":"#;

    fn judge(arrived: &[&str], dead: &[&str]) -> Judgement {
        judge_file(&[RAISE, RESPELLED, CUT_OFF], arrived, dead)
    }

    fn judge_file(rows: &[&str], arrived: &[&str], dead: &[&str]) -> Judgement {
        let dead: BTreeSet<_> = dead.iter().map(|payload| hashes(payload).event).collect();
        LegacyFile::judge(&Evidence {
            rows: rows.iter().map(|payload| Row { hashes: hashes(payload), was_dead: false }).collect(),
            arrived: arrived.iter().copied().map(hashes).collect(),
            dead_letters: [dead.clone(), dead],
        })
    }

    #[test]
    fn two_spellings_are_one_event_and_a_row_that_does_not_parse_may_not_vanish() {
        let counted = "3 rows: 1 delivered once, 1 repeats of those, 0 dead already, 1 newly dead";
        assert_eq!(judge(&[RAISE], &[CUT_OFF]), Ok(counted.into()));
        assert_eq!(broken(judge(&[RAISE], &[])), ACCOUNTED_FOR);
        assert_eq!(broken(judge(&[RAISE, RAISE], &[CUT_OFF])), ONCE);
        assert_eq!(broken(judge(&[], &[RAISE, CUT_OFF])), WELL_FORMED);
        assert_eq!(broken(judge(&[RAISE, RESPELLED], &[CUT_OFF])), ONCE);
    }

    #[test]
    fn one_delivery_does_not_excuse_the_rest_and_a_file_with_nothing_to_send_proves_nothing() {
        let clear = RAISE.replace("10:00", "10:01");
        assert_eq!(broken(judge_file(&[RAISE, &clear], &[RAISE], &[&clear])), WELL_FORMED);
        assert!(is_inconclusive(judge_file(&[], &[], &[])));
        assert!(is_inconclusive(judge_file(&[CUT_OFF], &[], &[CUT_OFF])));
    }
}
