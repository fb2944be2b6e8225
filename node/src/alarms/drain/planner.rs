//! Decides what to send next and what an answer means. No database, socket or clock.
//!
//! A failed call does not say whether the historian is down or one event upsets it, and only the
//! second may cost the event an attempt. So an event is charged only on evidence: it is told to
//! retry in a reply that accepts others, or it fails on its own both before and directly after a
//! call that is accepted.
//!
//! After three failed calls, single events of other alarms go as *probes*. An accepted probe starts
//! a *hunt*: failing batches are halved with no pause, and an event that fails alone has its alarm
//! put on the *bench*. The queue flows past the bench, and each accepted call is followed by a trial
//! of one benched alarm.
//!
//! An event that is refused alone dies, but a long run of those with no accepted call is an outage:
//! a proxy can answer 400 to everything.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::select::Queued;
use crate::historian::{Failure, Outcome, Reply};

const LADDER_SECONDS: [u64; 5] = [1, 2, 5, 15, 60];
const OUTAGES_BEFORE_PROBING: usize = 3;
/// Events that may die of a refusal with no accepted call between.
const REFUSALS_BEFORE_OUTAGE: usize = 32;
/// Enough to halve the largest batch down to one event.
const HALVINGS: usize = 20;

/// The wait after so many failures in a row.
pub fn ladder(failures: usize) -> Duration {
    Duration::from_secs(LADDER_SECONDS[failures.clamp(1, LADDER_SECONDS.len()) - 1])
}

#[derive(Clone, Debug)]
pub enum Plan {
    /// The oldest events, but for those of the benched alarms.
    Oldest { limit: usize, benched: HashSet<String> },
    /// The first event of one alarm, if possible outside `tried` and then outside `suspects`.
    Probe { number: usize, tried: HashSet<String>, suspects: HashSet<String>, benched: HashSet<String> },
    /// The first event of each of these benched alarms.
    Trial(HashSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    Dead(String),
    /// Spends an attempt.
    Charged(String),
    Unchanged,
}

impl Fate {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Dead(reason) | Self::Charged(reason) => Some(reason),
            Self::Delivered | Self::Unchanged => None,
        }
    }
}

pub struct Verdict {
    /// One for each event of the batch.
    pub fates: Vec<Fate>,
    /// Why the call got nowhere.
    pub failure: Option<String>,
    /// How long to send nothing at all.
    pub backoff: Option<Duration>,
}

struct Benched {
    alarm_id: String,
    /// The historian named this event in its reply, so it can share a trial without spoiling it.
    answered: bool,
}

pub struct Planner {
    batch_size: usize,
    /// Halves when a batch has to be split, and doubles when one is accepted.
    limit: usize,
    /// Failed calls in a row that made the whole drain back off.
    outages: usize,
    /// The call before this one was accepted, with no idle time since.
    just_accepted: bool,
    /// How many more failures the hunt may take with no accepted call between; 0 outside a hunt.
    hunt_budget: usize,
    /// The ids and alarms of the last batch that caused a backoff.
    suspects: Vec<(String, String)>,
    probed: HashSet<String>,
    bench: VecDeque<Benched>,
    failed_trials: usize,
    /// Events refused alone since the last accepted call.
    refusals: usize,
}

impl Planner {
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            limit: batch_size,
            outages: 0,
            just_accepted: false,
            hunt_budget: 0,
            suspects: Vec::new(),
            probed: HashSet::new(),
            bench: VecDeque::new(),
            failed_trials: 0,
            refusals: 0,
        }
    }

    pub fn reset(&mut self) {
        *self = Self { refusals: self.refusals, ..Self::new(self.batch_size) };
    }

    pub fn plan(&self) -> Plan {
        if let Some(trial) = self.trial().filter(|_| self.just_accepted) {
            return trial;
        }
        let benched = self.bench.iter().map(|benched| benched.alarm_id.clone()).collect();
        match self.outages.checked_sub(OUTAGES_BEFORE_PROBING) {
            None => Plan::Oldest { limit: self.limit, benched },
            Some(number) => {
                let suspects = self.suspects.iter().map(|(_, alarm_id)| alarm_id.clone()).collect();
                Plan::Probe { number, tried: self.probed.clone(), suspects, benched }
            }
        }
    }

    /// The next trial, if any alarm is benched.
    pub fn trial(&self) -> Option<Plan> {
        let together = if self.bench.front()?.answered { self.batch_size } else { 1 };
        let alarms = self.bench.iter().filter(|benched| benched.answered || together == 1).take(together);
        Some(Plan::Trial(alarms.map(|benched| benched.alarm_id.clone()).collect()))
    }

    /// How long a trial waits when no accepted call prompts it.
    pub fn trial_wait(&self) -> Option<Duration> {
        (!self.bench.is_empty()).then(|| ladder(self.failed_trials + 1))
    }

    pub fn found_nothing(&mut self, plan: &Plan) {
        match plan {
            Plan::Trial(alarms) => self.bench.retain(|benched| !alarms.contains(&benched.alarm_id)),
            _ => (self.just_accepted, self.hunt_budget) = (false, 0),
        }
    }

    pub fn judge(&mut self, plan: &Plan, batch: &[Queued], reply: Reply) -> Verdict {
        let after_accept = std::mem::take(&mut self.just_accepted);
        // Alarms that fail their trial with no charge rejoin at the back.
        if let Plan::Trial(alarms) = plan {
            self.bench.retain(|benched| !alarms.contains(&benched.alarm_id));
        }
        let (outcomes, answered) = match reply {
            Ok(outcomes) => (outcomes, true),
            Err(Failure::Outage(reason)) => (vec![Outcome::Retry(reason); batch.len()], false),
            Err(Failure::Refused(reason)) if batch.len() == 1 => match self.believes_refusal(plan, &batch[0])
            {
                true => (vec![Outcome::Permanent(reason)], true),
                false => (vec![Outcome::Retry(reason)], false),
            },
            Err(Failure::Refused(_)) => {
                self.limit = batch.len() / 2;
                return Verdict { fates: vec![Fate::Unchanged; batch.len()], failure: None, backoff: None };
            }
        };

        let failed: Vec<(&Queued, &String)> = std::iter::zip(batch, &outcomes)
            .filter_map(|(event, outcome)| match outcome {
                Outcome::Retry(reason) => Some((event, reason)),
                _ => None,
            })
            .collect();
        let (mut charge, mut failure, mut backoff) = (true, None, None);
        if outcomes.contains(&Outcome::Ack) {
            self.accepted(plan);
        } else if let Some((_, reason)) = failed.first() {
            let events: Vec<&Queued> = failed.iter().map(|(event, _)| *event).collect();
            let singled_out = answered || batch.len() == 1;
            charge =
                after_accept && singled_out && events.iter().all(|event| self.failed_before(plan, event));
            if !charge {
                failure = Some(if answered { retry_reason(reason) } else { reason.to_string() });
                backoff = self.failed(plan, &events, answered, after_accept);
            }
        }

        let fate = |outcome| match outcome {
            Outcome::Ack => Fate::Delivered,
            Outcome::Permanent(reason) if reason.is_empty() => Fate::Dead("rejected by the historian".into()),
            Outcome::Permanent(reason) => Fate::Dead(reason),
            Outcome::Retry(reason) if charge && answered => Fate::Charged(retry_reason(&reason)),
            Outcome::Retry(reason) if charge => Fate::Charged(reason),
            Outcome::Retry(_) => Fate::Unchanged,
        };
        Verdict { fates: outcomes.into_iter().map(fate).collect(), failure, backoff }
    }

    /// Past the limit, one event still dies each time that every alarm has had its turn. Otherwise a long
    /// run of bad events would block its alarm for good where there is no other to show the historian works.
    fn believes_refusal(&mut self, plan: &Plan, event: &Queued) -> bool {
        let all_were_tried = match plan {
            Plan::Oldest { .. } => false,
            Plan::Probe { .. } => self.probed.contains(&event.alarm_id),
            Plan::Trial(_) => self.failed_trials > self.bench.len() + LADDER_SECONDS.len(),
        };
        if all_were_tried {
            self.probed.clear();
            self.failed_trials = 0;
        }
        self.refusals += 1;
        self.refusals <= REFUSALS_BEFORE_OUTAGE || all_were_tried
    }

    fn failed_before(&self, plan: &Plan, event: &Queued) -> bool {
        matches!(plan, Plan::Trial(_))
            || event.attempts > 0
            || self.suspects.iter().any(|(id, _)| *id == event.id)
    }

    fn accepted(&mut self, plan: &Plan) {
        let hunting = match plan {
            Plan::Probe { .. } => true,
            Plan::Oldest { .. } => self.hunt_budget > 0 && self.limit < self.batch_size,
            Plan::Trial(_) => self.hunt_budget > 0,
        };
        self.hunt_budget = if hunting { 2 * self.batch_size + HALVINGS } else { 0 };
        self.limit = self.batch_size.min(self.limit * 2);
        (self.just_accepted, self.outages, self.failed_trials, self.refusals) = (true, 0, 0, 0);
        self.probed.clear();
    }

    /// Handles a failure that proves nothing. Returns the backoff, if it is taken for an outage.
    fn failed(
        &mut self,
        plan: &Plan,
        events: &[&Queued],
        answered: bool,
        after_accept: bool,
    ) -> Option<Duration> {
        if let Plan::Trial(_) = plan {
            self.failed_trials += 1;
            self.put_on_bench(events, answered);
            return None;
        }
        if self.hunt_budget > 0 {
            if answered || events.len() == 1 {
                self.hunt_budget = self.hunt_budget.saturating_sub(events.len());
                self.put_on_bench(events, answered);
            } else {
                self.hunt_budget -= 1;
                self.limit = events.len() / 2;
            }
            return None;
        }
        // An event that was charged before is the likelier cause, and must not hold up the others.
        // A queue full of them, as a legacy file may bring, must not be raced through in an outage.
        let offenders: Vec<&Queued> = events.iter().copied().filter(|event| event.attempts > 0).collect();
        if self.outages == 0 && !offenders.is_empty() && (after_accept || events.len() < self.limit) {
            self.put_on_bench(&offenders, answered);
            return None;
        }

        if let Plan::Probe { .. } = plan {
            for event in events {
                // A second try of one alarm means that all have had their turn.
                if self.probed.contains(&event.alarm_id) {
                    self.probed.clear();
                }
                self.probed.insert(event.alarm_id.clone());
            }
        } else {
            self.suspects = events.iter().map(|event| (event.id.clone(), event.alarm_id.clone())).collect();
        }
        self.outages += 1;
        Some(ladder(self.outages))
    }

    fn put_on_bench(&mut self, events: &[&Queued], answered: bool) {
        let mut seen = HashSet::new();
        let alarms = events.iter().map(|event| &event.alarm_id).filter(|alarm_id| seen.insert(*alarm_id));
        self.bench.extend(alarms.map(|alarm_id| Benched { alarm_id: alarm_id.clone(), answered }));
    }
}

fn retry_reason(reason: &str) -> String {
    match reason {
        "" => "the historian asked for a retry".into(),
        reason => format!("the historian asked for a retry: {reason}"),
    }
}
