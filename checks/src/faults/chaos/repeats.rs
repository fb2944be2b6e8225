//! Which duplicates the faults of a run explain.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use localdb_rig::Delivery;

use super::history::{History, Window};
use super::schedule::Fault;
use crate::evidence::deliveries::label;
use crate::verdict::{Judgement, require};

pub const HAVE_A_CAUSE: &str = "every duplicate falls in a fault's window";
pub const ARE_RECENT: &str =
    "no alarm that the pair had settled comes again, unless an old file brought it back";
pub const ARE_FEW: &str = "a node repeats an acknowledged alarm no more often than the faults explain";

/// The nodes' counts are read one after another, so a pair seen at rest may have a last answer to replicate.
const REST_TOLERANCE: SignedDuration = SignedDuration::from_secs(2);

/// Returns how many deliveries were repeats.
pub fn are_explained(history: &History) -> Judgement<usize> {
    let (mut latest, mut acknowledged) = (BTreeMap::new(), BTreeMap::<_, usize>::new());
    for delivery @ Delivery { at, sender, payload, .. } in &history.deliveries {
        let previous = latest.insert(payload, *at);
        let again = || format!("{} came again from {sender} at {at}", label(payload));
        let Some(window) = excusing_window(history, *at) else {
            require!(previous.is_none(), HAVE_A_CAUSE, "{}", again());
            continue;
        };
        if let Some(previous) = previous {
            let was_owed =
                was_unsettled(history, window, previous) || was_brought_back(history, window, delivery);
            require!(was_owed, ARE_RECENT, "{}, after {previous}", again());
        }
        // What the historian stored and did not answer has to be sent again, however often.
        let times = acknowledged.entry((window.opened, sender, payload)).or_default();
        *times += usize::from(delivery.acknowledged);
        require!(*times <= most_per_sender(window), ARE_FEW, "{}, making {times} times", again());
    }
    Ok(history.deliveries.len() - latest.len())
}

/// The window that is open at this time, if it has a fault that can cause a duplicate.
pub fn excusing_window(history: &History, at: Timestamp) -> Option<&Window> {
    let mut open = history.windows.iter().filter(|window| (window.opened..=window.closed).contains(&at));
    open.find(|window| window.faults.iter().any(Fault::may_repeat_alarms))
}

/// Whether the pair had not been at rest between a delivery and the opening of this window.
fn was_unsettled(history: &History, window: &Window, delivered: Timestamp) -> bool {
    let mut rests =
        history.windows.iter().map(|earlier| earlier.closed).filter(|closed| *closed <= window.opened);
    rests.all(|rest| delivered >= rest - REST_TOLERANCE)
}

fn was_brought_back(history: &History, window: &Window, delivery: &Delivery) -> bool {
    let mut losses = history.losses.iter().filter(|loss| (window.opened..=delivery.at).contains(&loss.at));
    losses.any(|loss| loss.brought_back.contains(&delivery.payload))
}

/// Once, and once more for each fault. While answers keep getting lost, a node waits a second or more between tries.
fn most_per_sender(window: &Window) -> usize {
    let causes = window.faults.iter().filter(|fault| fault.may_repeat_alarms()).count();
    let seconds = window.closed.duration_since(window.opened).as_secs().unsigned_abs() as usize;
    1 + causes + if window.faults.iter().any(Fault::keeps_losing_acknowledgements) { seconds } else { 0 }
}
