//! What the historian does with a batch, whichever protocol brought it.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::proto::Event;
use super::proto::outcome::Status;
use super::{Behaviour, Call, Delivery, Script, Summary};

const KEY_REFUSED: Answer =
    Answer::Failure { http_status: 401, grpc_code: tonic::Code::Unauthenticated as i32 };

pub(super) struct Batch {
    pub protocol: &'static str,
    pub sender: Option<String>,
    pub has_key: bool,
    pub events: Vec<Event>,
}

pub(super) enum Answer {
    Outcomes(Vec<Status>),
    Failure { http_status: u16, grpc_code: i32 },
    HangUp,
}

#[derive(Default)]
pub(super) struct Stub {
    pub record: Mutex<Record>,
    /// Fires when the script is replaced.
    changes: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct Record {
    pub deliveries: Vec<Delivery>,
    pub calls: Vec<Call>,
    ids: HashSet<String>,
    script: Script,
    bites: usize,
}

struct Decision {
    answer: Answer,
    /// By event. Empty if nothing is stored.
    stored: Vec<bool>,
    wait: Duration,
    label: &'static str,
    bitten: bool,
}

impl Stub {
    /// Returns the script as adopted, before any call has used up part of it.
    pub fn follow(&self, script: Script) -> Script {
        let mut record = self.record.lock();
        record.script = script;
        record.bites = 0;
        self.changes.send_replace(());
        record.script.clone()
    }

    pub fn summary(&self) -> Summary {
        let record = self.record.lock();
        let (deliveries, distinct_ids) = (record.deliveries.len(), record.ids.len());
        Summary { script: record.script.clone(), deliveries, distinct_ids, bites: record.bites }
    }

    /// Whether to drop a new connection, which is then recorded.
    pub fn turns_away(&self) -> bool {
        let mut record = self.record.lock();
        let down = record.is_down();
        if down {
            record.add_call(None, &[], "down", true);
        }
        down
    }

    pub async fn until_down(&self) {
        // The stub, which this borrows, keeps the channel open.
        let mut changes = self.changes.subscribe();
        while !self.record.lock().is_down() && changes.changed().await.is_ok() {}
    }

    pub async fn receive(&self, batch: Batch) -> Answer {
        let (decision, stored, mut changes) = {
            let mut record = self.record.lock();
            let decision = record.decide(&batch);
            record.add_call(batch.sender.clone(), &batch.events, decision.label, decision.bitten);
            let stored = record.store(batch, &decision.stored);
            (decision, stored, self.changes.subscribe())
        };
        if !decision.wait.is_zero() && tokio::time::timeout(decision.wait, changes.changed()).await.is_ok() {
            return Answer::HangUp;
        }
        if matches!(decision.answer, Answer::Outcomes(_)) {
            self.record.lock().deliveries[stored]
                .iter_mut()
                .for_each(|delivery| delivery.acknowledged = true);
        }
        decision.answer
    }
}

impl Record {
    fn is_down(&self) -> bool {
        self.script.first.is_empty() && self.script.then == Behaviour::Down
    }

    fn decide(&mut self, batch: &Batch) -> Decision {
        let count = batch.events.len();
        let has = |text: &str| {
            batch.events.iter().map(|event| event.payload_json.contains(text)).collect::<Vec<_>>()
        };
        let normal = Decision::single_out(vec![false; count], Status::Ack);
        if !batch.has_key {
            return Decision { bitten: false, ..Decision::unstored(KEY_REFUSED, "refused key") };
        }

        let mut scripted = (!self.script.first.is_empty()).then(|| self.script.first.remove(0));
        match scripted.as_mut().unwrap_or(&mut self.script.then) {
            Behaviour::Normal => normal,
            Behaviour::Down => Decision::unstored(Answer::HangUp, "down"),
            Behaviour::Slow(wait) => Decision { wait: *wait, bitten: true, ..normal },
            Behaviour::RefuseKey => Decision::unstored(KEY_REFUSED, "refused key"),
            Behaviour::Reject { containing } => Decision::single_out(has(containing), Status::Permanent),
            Behaviour::Retry { containing } => Decision::single_out(has(containing), Status::Retry),
            Behaviour::FailBatch { containing, .. } if !has(containing).contains(&true) => normal,
            &mut (Behaviour::Fail { http_status, grpc_code }
            | Behaviour::FailBatch { http_status, grpc_code, .. }) => {
                Decision::unstored(Answer::Failure { http_status, grpc_code }, "failed")
            }
            Behaviour::AnswerShort => {
                Decision::unstored(Answer::Outcomes(vec![Status::Ack; count.saturating_sub(1)]), "short")
            }
            Behaviour::AcceptThenHangUp => {
                Decision { answer: Answer::HangUp, label: "hung up", bitten: true, ..normal }
            }
            Behaviour::AcceptThenHang { events: 0 } => {
                Decision { wait: Duration::MAX, ..Decision::unstored(Answer::HangUp, "hung") }
            }
            Behaviour::AcceptThenHang { events } => {
                *events = events.saturating_sub(count);
                normal
            }
            Behaviour::AckAndForget => Decision::unstored(normal.answer, "answered"),
        }
    }

    fn add_call(&mut self, sender: Option<String>, events: &[Event], answer: &str, bitten: bool) {
        let ids = events.iter().map(|event| event.id.clone()).collect();
        let answer = answer.to_owned();
        self.calls.push(Call { at: Timestamp::now(), sender, events: events.len(), ids, answer, bitten });
        self.bites += usize::from(bitten);
    }

    /// Returns the positions of the new deliveries.
    fn store(&mut self, batch: Batch, stored: &[bool]) -> Range<usize> {
        let (first, at) = (self.deliveries.len(), Timestamp::now());
        for (event, _) in batch.events.into_iter().zip(stored).filter(|(_, stored)| **stored) {
            self.ids.insert(event.id.clone());
            self.deliveries.push(Delivery {
                at,
                sender: batch.sender.clone().unwrap_or_default(),
                protocol: batch.protocol.to_owned(),
                id: event.id,
                payload: event.payload_json,
                acknowledged: false,
            });
        }
        first..self.deliveries.len()
    }
}

impl Decision {
    fn unstored(answer: Answer, label: &'static str) -> Self {
        Self { answer, stored: Vec::new(), wait: Duration::ZERO, label, bitten: true }
    }

    /// Gives the chosen events this status, and stores and acknowledges the rest.
    fn single_out(chosen: Vec<bool>, status: Status) -> Self {
        Self {
            answer: Answer::Outcomes(
                chosen.iter().map(|&is| if is { status } else { Status::Ack }).collect(),
            ),
            stored: chosen.iter().map(|is| !is).collect(),
            wait: Duration::ZERO,
            label: "answered",
            bitten: chosen.contains(&true),
        }
    }
}
