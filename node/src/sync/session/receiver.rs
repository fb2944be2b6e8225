//! Asks for one round after another, and applies each.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{Session, retry_delay};
use crate::engine::{self, IncomingRound, Outcome, RoundHeader};
use crate::sync::message::{Message, Pull, Resume};
use crate::sync::transport::CallError;

pub enum Part {
    Header { header: RoundHeader, offset: u64 },
    Frame(Bytes),
}

struct Received {
    /// `None` if the call ended before the round had arrived.
    outcome: engine::Result<Option<Outcome>>,
    is_full: bool,
    started: Instant,
}

const OUT_OF_TURN_REASON: &str = "its parts came out of turn";
const OUT_OF_TURN: engine::Error = engine::Error::Malformed(OUT_OF_TURN_REASON);

/// Returns only when the call has to end.
pub async fn run(session: &Arc<Session>, mut parts: mpsc::Receiver<Part>) -> CallError {
    let context = &session.context;
    loop {
        session.until(Session::rounds_may_move).await;
        let mut partial = session.memory.incoming.clone().lock_owned().await;
        let resume =
            partial.as_ref().map(|round| Resume { round: round.header().id, offset: round.received_bytes() });
        session.outbox.send(Message::Pull(Pull { request: session.memory.link.request(), resume })).await;

        let shared = session.clone();
        let received;
        (received, parts) =
            context.blocking(move || (receive(&shared, &mut partial, &mut parts), parts)).await;
        let Some(Received { outcome, is_full, started }) = received else {
            return CallError::Lost(OUT_OF_TURN.to_string());
        };

        let failure = outcome.as_ref().err().map(|error| format!("cannot apply a round: {error}"));
        context.note_failure(|condition| &mut condition.call.apply_failure, failure);
        let needs_full_round = match outcome {
            Ok(Some(Outcome::Applied { .. })) => {
                session.progress.send_modify(|progress| progress.full_rounds_applied += u64::from(is_full));
                false
            }
            Ok(Some(Outcome::BaseMissing)) => true,
            Ok(Some(Outcome::Outdated) | None) => is_full,
            // A round that is only malformed inside keeps the call, so that both nodes can say so.
            Err(engine::Error::Malformed(OUT_OF_TURN_REASON)) => {
                return CallError::Lost(OUT_OF_TURN.to_string());
            }
            Err(_) => {
                sleep(retry_delay(started.elapsed())).await;
                is_full
            }
        };
        if needs_full_round {
            session.outbox.send(Message::SendFullRound).await;
        }
    }
}

/// Waits for the next round on the thread that applies it, so that no thread has to be found once it is there.
fn receive(
    session: &Session,
    partial: &mut Option<IncomingRound>,
    parts: &mut mpsc::Receiver<Part>,
) -> Option<Received> {
    let Part::Header { header, offset } = session.block_on(parts.recv())?? else { return None };
    let (started, is_full) = (Instant::now(), header.is_full());
    session.context.note(|condition| &mut condition.call.receiving_full_round, is_full);
    let collected = collect(session, partial, (header, offset), parts);
    let outcome = collected.and_then(|round| round.map(|round| apply(session, round)).transpose());
    session.context.note(|condition| &mut condition.call.receiving_full_round, false);
    Some(Received { outcome, is_full, started })
}

/// Takes in a round's frames. If the call ends first, what has arrived is left in `partial`.
fn collect(
    session: &Session,
    partial: &mut Option<IncomingRound>,
    (header, offset): (RoundHeader, u64),
    parts: &mut mpsc::Receiver<Part>,
) -> engine::Result<Option<IncomingRound>> {
    let mut missing = header.bytes.checked_sub(offset).ok_or(OUT_OF_TURN)?;
    let mut round = Ok(match partial.take() {
        Some(round) if *round.header() == header && round.received_bytes() == offset => round,
        _ if offset == 0 => session.memory.link.receive(header),
        _ => return Err(OUT_OF_TURN),
    });
    while missing > 0 {
        let frame = match parts.blocking_recv() {
            Some(Part::Frame(frame)) => frame,
            Some(Part::Header { .. }) => return Err(OUT_OF_TURN),
            None => {
                *partial = round.ok();
                return Ok(None);
            }
        };
        missing = missing.checked_sub(frame.len() as u64).ok_or(OUT_OF_TURN)?;
        session.context.count(|counters| counters.bytes_received += frame.len() as u64);
        // If the spool fails, the rest is read and dropped: a full disk must not cost the heartbeats too.
        round = round.and_then(|mut round| round.append(&frame).map(|()| round));
    }
    round.map(Some)
}

fn apply(session: &Session, incoming: IncomingRound) -> engine::Result<Outcome> {
    let round = incoming.finish()?;
    let header = round.header();
    session.context.note(|condition| &mut condition.applying_full_round, header.is_full());
    let outcome = session.memory.link.apply(&round);
    session.context.note(|condition| &mut condition.applying_full_round, false);
    let outcome = outcome?;
    if let Outcome::Applied { rows_changed } = outcome {
        session.context.count(|counters| {
            counters.rounds_applied += 1;
            counters.full_rounds_applied += u64::from(header.is_full());
            counters.rows_applied += rows_changed;
        });
        if header.is_full() {
            tracing::info!(records = header.entries, rows_changed, "sync: applied a full round");
        }
    }
    Ok(outcome)
}
