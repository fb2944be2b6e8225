//! Judges a [`History`]. A broken clause outranks too little traffic.

use std::collections::BTreeSet;

use localdb_rig::Service;

use super::history::{Deployed, History, Outcome, Send, Sighting};
use super::repeats;
use crate::evidence::deliveries::label;
use crate::scenario::pair::PAIR;
use crate::verdict::{Judgement, Objection, premise, require};

pub const RECOVERS: &str = "the pair comes to rest by itself after each healing";
pub const NONE_LOST: &str = "every accepted alarm arrives, unless the rig destroyed its only copy";
pub const NONE_INVENTED: &str = "nothing arrives that was never sent or was refused";
/// Broken when both halves are, which lets one control show that the judge sees each.
pub const NONE_LOST_OR_REPEATED: &str = "alarms are neither lost nor repeated without cause";
pub const NO_ROLLBACK: &str = "no node goes back a generation unless its file did";
pub const RUNS_WHAT_WAS_PUBLISHED: &str = "each node runs only what was published, and in the end the latest";

pub const FEWEST_ALARMS: usize = 100;

pub fn judge(history: &History) -> Judgement {
    let History { settings, windows, sends, publications, deliveries, stuck, copies, .. } = history;
    require!(stuck.is_none(), RECOVERS, "{}", stuck.as_deref().unwrap_or_default());

    let arrived: BTreeSet<_> = deliveries.iter().map(|delivery| delivery.payload.as_str()).collect();
    let (destroyed, repeats) = match (none_lost(history, &arrived), repeats::are_explained(history)) {
        (
            Err(Objection::Broken { observed: lost, .. }),
            Err(Objection::Broken { observed: repeated, .. }),
        ) => {
            return Err(Objection::Broken {
                clause: NONE_LOST_OR_REPEATED,
                observed: format!("{lost}; {repeated}"),
            });
        }
        (destroyed, repeats) => (destroyed?, repeats?),
    };
    none_invented(history, &arrived)?;
    for node in PAIR {
        no_rollback(history, node)?;
        runs_what_was_published(history, node)?;
    }
    copies.are_identical()?;

    let faults: usize = windows.iter().map(|window| window.faults.len()).sum();
    let deployments = publications.iter().filter(|publication| publication.outcome == Outcome::Done).count();
    let in_calm =
        deliveries.iter().filter(|delivery| repeats::excusing_window(history, delivery.at).is_none()).count();
    premise!(
        arrived.len() >= FEWEST_ALARMS,
        "only {} alarms arrived, of the {FEWEST_ALARMS} needed",
        arrived.len()
    );
    premise!(deployments >= 2, "only {deployments} deployments were published, of the 2 needed");
    premise!(faults > 0, "there was no fault");
    premise!(in_calm > 0, "every alarm arrived in a fault's window, where a duplicate may pass");
    for node in PAIR {
        premise!(booted_from_cache(history, node), "{node} was not seen to start without central");
    }

    let accepted = payloads(sends.iter().filter(|send| send.outcome == Outcome::Done)).len();
    let count = |wanted: fn(&Outcome) -> bool| sends.iter().filter(|send| wanted(&send.outcome)).count();
    Ok(format!(
        "seed {}, {faults} faults. Alarms: {accepted} accepted, {} arrived, {destroyed} destroyed by the rig, \
         {repeats} repeated under a fault. Requests: {} refused, {} unanswered. {deployments} deployments, equal copies",
        settings.seed,
        arrived.len(),
        count(|outcome| matches!(outcome, Outcome::Refused(_))),
        count(|outcome| matches!(outcome, Outcome::Maybe(_))),
    ))
}

/// Returns how many accepted alarms the rig destroyed.
fn none_lost(history: &History, arrived: &BTreeSet<&str>) -> Judgement<usize> {
    // A request is stored whole or not at all, so one arrival shows that an unanswered request was stored.
    let was_stored = |send: &&Send| match send.outcome {
        Outcome::Done => true,
        Outcome::Maybe(_) => send.payloads.iter().any(|payload| arrived.contains(payload.as_str())),
        Outcome::Refused(_) => false,
    };
    let missing = &payloads(history.sends.iter().filter(was_stored)) - arrived;
    let destroyed = history.losses.iter().flat_map(|loss| &loss.only_copies).map(String::as_str).collect();
    let lost = Vec::from_iter(&missing - &destroyed);
    require!(lost.is_empty(), NONE_LOST, "{} never arrived, such as {}", lost.len(), label(lost[0]));
    Ok(missing.len())
}

fn none_invented(history: &History, arrived: &BTreeSet<&str>) -> Judgement<()> {
    let unrefused = history.sends.iter().filter(|send| !matches!(send.outcome, Outcome::Refused(_)));
    let invented = Vec::from_iter(arrived - &payloads(unrefused));
    require!(
        invented.is_empty(),
        NONE_INVENTED,
        "{} such alarms arrived, as did {}",
        invented.len(),
        invented[0]
    );
    Ok(())
}

fn payloads<'h>(sends: impl Iterator<Item = &'h Send>) -> BTreeSet<&'h str> {
    sends.flat_map(|send| &send.payloads).map(String::as_str).collect()
}

/// With central at hand a node fetches the latest, which would hide a cache that had gone back.
fn booted_from_cache(history: &History, node: Service) -> bool {
    let Some(stopped) = history.central_stopped else { return false };
    let before = sightings(history, node).filter(|sighting| sighting.at < stopped).last();
    let ends = before.zip(sightings(history, node).last());
    ends.is_some_and(|(before, last)| before.deployed.epoch != last.deployed.epoch)
}

/// A running node never goes back. One that starts runs at least what it had both run and cached before,
/// or, if the rig replaced its file, the highest generation in the replacement. Running nothing is lowest.
fn no_rollback(history: &History, node: Service) -> Judgement<()> {
    let mut losses = history.losses.iter().filter(|loss| loss.node == node).peekable();
    let (mut in_file, mut previous) = (None, None::<&Deployed>);
    for Sighting { at, deployed, .. } in sightings(history, node) {
        while let Some(loss) = losses.next_if(|loss| loss.at < *at) {
            in_file = loss.cached_after;
        }
        let in_memory = previous.filter(|last| last.epoch == deployed.epoch).and_then(|last| last.generation);
        let least = in_file.max(in_memory);
        require!(
            deployed.generation >= least,
            NO_ROLLBACK,
            "{node} ran {:?} at {at}, after {least:?}",
            deployed.generation
        );
        in_file = in_file.max(deployed.generation.min(deployed.highest_cached));
        previous = Some(deployed);
    }
    Ok(())
}

fn runs_what_was_published(history: &History, node: Service) -> Judgement<()> {
    let mut last = None;
    for Sighting { at, deployed: Deployed { generation, sha256, .. }, .. } in sightings(history, node) {
        let is_known = history.publications.iter().any(|publication| {
            Some(&publication.sha256) == sha256.as_ref()
                && (publication.generation.is_none() || publication.generation == *generation)
        });
        require!(
            is_known || generation.is_none(),
            RUNS_WHAT_WAS_PUBLISHED,
            "{node} ran {generation:?} with the hash {sha256:?} at {at}"
        );
        last = *generation;
    }
    let latest = history.publications.iter().filter_map(|publication| publication.generation).max();
    require!(last >= latest, RUNS_WHAT_WAS_PUBLISHED, "{node} ended on {last:?}, not {latest:?}");
    Ok(())
}

fn sightings(history: &History, node: Service) -> impl Iterator<Item = &Sighting> {
    history.sightings.iter().filter(move |sighting| sighting.node == node)
}
