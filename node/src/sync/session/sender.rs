//! Answers each of the peer's requests with one round.

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{Session, retry_delay};
use crate::engine::{self, Extent, Round};
use crate::sync::message::{Message, Pull, Resume};

/// The last round made, kept until the peer's next request shows that it is done with it.
pub struct HeldRound {
    round: Round,
    /// False while no call has lasted long enough to take its header.
    offered: bool,
}

/// What one try at answering a request leaves to the next.
struct Attempt {
    extent: Extent,
    /// When the waiting was over and the work began.
    started: Instant,
}

pub async fn run(session: &Arc<Session>, mut pulls: mpsc::Receiver<Pull>) {
    let mut sent_full_round = false;
    while let Some(pull) = pulls.recv().await {
        session.progress.send_modify(|progress| progress.full_rounds_delivered += u64::from(sent_full_round));
        let mut attempt = Attempt { extent: Extent::Needed, started: Instant::now() };
        sent_full_round = loop {
            attempt.started = Instant::now();
            let (shared, pull) = (session.clone(), pull.clone());
            let answered;
            (answered, attempt) =
                session.context.blocking(move || (answer(&shared, &pull, &mut attempt), attempt)).await;
            let failure = answered.as_ref().err().map(|error| format!("cannot serve a round: {error}"));
            session.context.note_failure(|condition| &mut condition.call.serve_failure, failure);
            match answered {
                Ok(Some(was_full)) => break was_full,
                Ok(None) => return,
                Err(_) => sleep(retry_delay(attempt.started.elapsed())).await,
            }
        };
    }
}

/// Waits for news and sends it. Says whether that took a full round, or `None` if the call ended first.
///
/// It waits on the thread that then reads the round, so that a commit wakes one thread and not two in turn.
fn answer(session: &Session, pull: &Pull, attempt: &mut Attempt) -> engine::Result<Option<bool>> {
    let link = &session.memory.link;
    link.hear(&pull.request)?;
    session.progress.send_modify(|_| ());

    let Some(mut held) = session.block_on(session.memory.outgoing.lock()) else { return Ok(None) };
    let resume_at = held.as_ref().and_then(|held| held.offset_for(pull.resume));
    if resume_at.is_none() {
        *held = None;
        let Some(extent) = session.block_on(news(session, attempt.extent)) else { return Ok(None) };
        attempt.extent = extent;
    }

    attempt.started = Instant::now();
    let mut round = match held.take() {
        Some(earlier) => earlier,
        None => HeldRound { round: link.serve(attempt.extent)?, offered: false },
    };
    let is_full = round.round.header().is_full();
    match round.send(session, resume_at.unwrap_or(0)) {
        Ok(()) => *held = Some(round),
        // Half of it is on the wire, and only a new call can put that right.
        Err(error) => {
            tracing::error!(%error, "sync: cannot read the round being sent");
            session.ended.cancel();
        }
    }
    Ok(Some(is_full))
}

/// Waits until there is a round to send, and says how much it has to hold.
async fn news(session: &Session, at_least: Extent) -> Extent {
    session.until(Session::rounds_may_move).await;
    // A request for a full round is looked at first, and is not lost to a try that fails.
    if session.full_round_wanted.notified().now_or_never().is_some() || at_least == Extent::Full {
        return Extent::Full;
    }
    // With nothing left to send, whatever failed before is over.
    if !session.memory.link.has_news() {
        session.context.note(|condition| &mut condition.call.serve_failure, None);
    }
    tokio::select! {
        () = session.full_round_wanted.notified() => Extent::Full,
        () = session.until(|session| session.memory.link.has_news() && session.rounds_may_move()) => Extent::Needed,
    }
}

impl HeldRound {
    /// Where to go on from, if this round still answers the request. One that was never offered does: to make
    /// it again would starve a link that is cut more often than a round takes to make.
    fn offset_for(&self, resume: Option<Resume>) -> Option<u64> {
        let header = self.round.header();
        match resume {
            Some(Resume { round, offset }) if round == header.id && offset <= header.bytes => Some(offset),
            _ => (!self.offered).then_some(0),
        }
    }

    fn send(&mut self, session: &Session, offset: u64) -> engine::Result<()> {
        let (context, header) = (&session.context, self.round.header());
        let mut frames = self.round.frames(offset, context.options.max_batch_size);
        // The header leaves with the first frame, which for most rounds is the only one.
        let opening = Message::RoundHeader { header: header.clone(), offset };
        if !send_frame(session, Some(opening), frames.next().transpose()?) {
            return Ok(());
        }
        if std::mem::replace(&mut self.offered, true) {
            context.count(|counters| counters.rounds_resumed += 1);
        } else {
            context.count(|counters| {
                counters.rounds_sent += 1;
                counters.full_rounds_sent += u64::from(header.is_full());
                counters.rows_sent += header.entries;
            });
            if header.is_full() {
                tracing::info!(records = header.entries, bytes = header.bytes, "sync: sending a full round");
            }
        }
        for frame in frames {
            if !send_frame(session, None, Some(frame?)) {
                break;
            }
        }
        Ok(())
    }
}

/// False once the call has ended.
fn send_frame(session: &Session, header: Option<Message>, frame: Option<Vec<u8>>) -> bool {
    let bytes = frame.as_ref().map_or(0, Vec::len) as u64;
    let frame = frame.map(|frame| Message::Frame(frame.into()));
    let sent = session.outbox.send_bulk(header.into_iter().chain(frame).collect());
    session.context.count(|counters| counters.bytes_sent += if sent { bytes } else { 0 });
    sent
}
