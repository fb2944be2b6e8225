//! Answers each of the peer's requests with one round.

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{Session, retry_delay};
use crate::engine::{self, Extent, Round};
use crate::sync::message::{Message, Pull, Resume};
use crate::task::blocking;

/// The last round made, kept until the peer's next request shows that it is done with it.
pub struct HeldRound {
    round: Round,
    /// False while no call has lasted long enough to take its header.
    offered: bool,
}

pub async fn run(session: &Arc<Session>, mut pulls: mpsc::Receiver<Pull>) {
    let mut sent_full_round = false;
    while let Some(pull) = pulls.recv().await {
        session.progress.send_modify(|progress| progress.full_rounds_delivered += u64::from(sent_full_round));
        let mut extent = Extent::Needed;
        sent_full_round = loop {
            let mut started = Instant::now();
            let answered = answer(session, &pull, &mut extent, &mut started).await;
            let failure = answered.as_ref().err().map(|error| format!("cannot serve a round: {error}"));
            session.context.note_failure(|condition| &mut condition.call.serve_failure, failure);
            match answered {
                Ok(was_full) => break was_full,
                Err(_) => sleep(retry_delay(started.elapsed())).await,
            }
        };
    }
}

/// Waits for news and sends it. Says whether that took a full round.
async fn answer(
    session: &Arc<Session>,
    pull: &Pull,
    extent: &mut Extent,
    started: &mut Instant,
) -> engine::Result<bool> {
    let (link, request) = (session.memory.link.clone(), pull.request.clone());
    blocking(move || link.hear(&request)).await?;
    session.progress.send_modify(|_| ());

    let mut held = session.memory.outgoing.clone().lock_owned().await;
    let resume_at = held.as_ref().and_then(|held| held.offset_for(pull.resume));
    if resume_at.is_none() {
        *held = None;
        session.until(Session::rounds_may_move).await;
        let has_news = session.until(|session| session.memory.link.has_news() && session.rounds_may_move());
        // A request for a full round is looked at first, and is not lost to a try that fails.
        if session.full_round_wanted.notified().now_or_never().is_some() {
            *extent = Extent::Full;
        } else if *extent == Extent::Needed {
            // With nothing left to send, whatever failed before is over.
            if !session.memory.link.has_news() {
                session.context.note(|condition| &mut condition.call.serve_failure, None);
            }
            tokio::select! {
                () = session.full_round_wanted.notified() => *extent = Extent::Full,
                () = has_news => {}
            }
        }
    }

    *started = Instant::now();
    let (session, extent) = (session.clone(), *extent);
    blocking(move || {
        let mut round = match held.take() {
            Some(earlier) => earlier,
            None => HeldRound { round: session.memory.link.serve(extent)?, offered: false },
        };
        let is_full = round.round.header().is_full();
        match round.send(&session, resume_at.unwrap_or(0)) {
            Ok(()) => *held = Some(round),
            // Half of it is on the wire, and only a new call can put that right.
            Err(error) => {
                tracing::error!(%error, "sync: cannot read the round being sent");
                session.ended.cancel();
            }
        }
        Ok(is_full)
    })
    .await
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
        if !session.outbox.send_bulk(Message::RoundHeader { header: header.clone(), offset }) {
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
        for frame in self.round.frames(offset, context.options.max_batch_size) {
            let frame = frame?;
            let bytes = frame.len() as u64;
            if !session.outbox.send_bulk(Message::Frame(frame.into())) {
                break;
            }
            context.count(|counters| counters.bytes_sent += bytes);
        }
        Ok(())
    }
}
