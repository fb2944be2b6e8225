//! Stores the small requests that arrive during one commit together in the next.
//!
//! The engine would share the commit too, but each caller would wait for it on a thread of its own, and
//! switching between those costs more than storing an alarm does.

use std::ops::Range;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::error::Result;
use super::insert::{NewRow, Receipt};
use super::intake::receipts;
use super::{AlarmSink, Event};

#[derive(Default)]
pub(super) struct Pool {
    waiting: Mutex<Requests>,
    /// Held while requests are stored, so that the next ones gather meanwhile.
    turn: Mutex<()>,
}

#[derive(Default)]
struct Requests {
    rows: Vec<NewRow>,
    callers: Vec<Caller>,
}

struct Caller {
    rows: Range<usize>,
    reply: oneshot::Sender<Result<Vec<Receipt>>>,
    _permit: Box<dyn Send>,
}

impl AlarmSink {
    /// [`enqueue`](Self::enqueue) for async callers with a few events each. `permit` is kept for as long as
    /// the events wait, which they do even if the caller has gone.
    pub async fn enqueue_pooled(
        &self,
        events: Vec<Event>,
        permit: impl Send + 'static,
    ) -> Result<Vec<Receipt>> {
        let (reply, answer) = oneshot::channel();
        let is_first = {
            let Requests { rows, callers } = &mut *self.shared.pool.waiting.lock();
            callers.push(Caller {
                rows: rows.len()..rows.len() + events.len(),
                reply,
                _permit: Box::new(permit),
            });
            rows.extend(events.into_iter().map(NewRow::from));
            callers.len() == 1
        };
        if is_first {
            let sink = self.clone();
            tokio::task::spawn_blocking(move || sink.store_waiting());
        }
        answer.await.expect("only a panic leaves a caller unanswered")
    }

    fn store_waiting(&self) {
        let pool = &self.shared.pool;
        let _turn = pool.turn.lock();
        let Requests { rows, callers } = std::mem::take(&mut *pool.waiting.lock());
        // What is refused as a whole may fit in part, so then each request gets its own answer.
        let together = (callers.len() > 1).then(|| self.store(&rows).ok()).flatten();
        for Caller { rows: range, reply, _permit } in callers {
            let own = &rows[range.clone()];
            let answer = match &together {
                Some((new, _)) => Ok(receipts(own, &new[range])),
                None => self.admit(own).map(|(new, _)| receipts(own, &new)),
            };
            reply.send(answer).ok();
        }
    }
}
