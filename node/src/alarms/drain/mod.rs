//! Sends the queue to the historian, one batch at a time: select, send, judge, settle.

mod planner;
mod select;
mod settle;
mod spared;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::planner::{Fate, Plan, Planner, Verdict};
use self::select::{Queued, Selection, StalledHead};
use self::settle::Settlement;
use self::spared::Spared;
use super::error::{Result, SinkError};
use super::{AlarmSink, DrainState, SinkOptions, time};
use crate::engine::LocalDb;
use crate::gate::Pass;
use crate::historian::{Event, Historian};
use crate::task::blocking;

/// How long an answer that cannot be written holds up a change of Primary, which would repeat its batch.
const SETTLE_PATIENCE: Duration = Duration::from_secs(3);

/// What one turn of the drain did, and so when the next should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    /// Go on at once.
    Progress {
        sent: usize,
    },
    /// The historian is taken to be down.
    BackOff(Duration),
    /// Nothing can go now. Something that is waiting its turn can go after `retry_in`.
    Idle {
        retry_in: Option<Duration>,
    },
    GateClosed,
}

/// What the drain remembers between batches. None of it needs to survive a restart.
pub(super) struct Drain {
    planner: Planner,
    /// Valid while the queue's arrangement is the one given.
    stalled_head: Option<(u64, StalledHead)>,
    spared: Spared,
    /// An answer that could not be written. Until it is, sending more would only make duplicates.
    unsettled: Option<Arc<Settlement>>,
    /// The pass of that answer's batch, and when the answer came.
    pass: Option<(Pass, Instant)>,
    trial_due: Option<Instant>,
}

impl Drain {
    pub fn new(options: &SinkOptions) -> Self {
        let per_second = options.max_events_per_second.map_or(usize::MAX, |rate| rate as usize);
        let planner = Planner::new(options.batch_size.min(per_second).max(1));
        Self {
            planner,
            stalled_head: None,
            spared: Spared::default(),
            unsettled: None,
            pass: None,
            trial_due: None,
        }
    }
}

impl AlarmSink {
    /// Sends at most one batch, if the gate is open. Keeping to the waits that it returns is up to
    /// the caller; [`run`](Self::run) does.
    pub async fn drain_once(&self) -> Result<Drained> {
        self.turn(true).await
    }

    pub(super) async fn drain_forever(&self) {
        let (Some(_), Ok(db)) = (&self.shared.historian, self.db()) else { return };
        let (mut changes, mut gate) = (db.changes(), self.shared.latch.watch());
        let mut insertions = self.shared.insertions_midway.subscribe();
        let (mut logged, mut logged_error) = (None, None);
        loop {
            let closed = DrainState::behind_gate(*gate.borrow_and_update());
            if logged.replace(closed) != Some(closed) {
                match closed {
                    Some(state) => tracing::info!("alarm drain paused: {state}"),
                    None => tracing::info!("alarm drain active"),
                }
            }
            changes.mark_unchanged();
            let (began, last_error) = (Instant::now(), logged_error.take());
            let turn = self.turn(false).await;
            self.shared.activity.lock().turned(turn.as_ref().err());

            let idle_poll = self.shared.options.drain_interval;
            let (wait, ends_on_write) = match turn {
                Ok(Drained::Progress { sent }) => (self.pace(sent).saturating_sub(began.elapsed()), false),
                Ok(Drained::BackOff(wait)) => (wait, false),
                Ok(Drained::Idle { retry_in }) => {
                    (retry_in.map_or(idle_poll, |due| due.min(idle_poll)), true)
                }
                Ok(Drained::GateClosed) => (idle_poll, false),
                Err(SinkError::ShutDown) => return,
                Err(error) => {
                    logged_error = Some(error.to_string());
                    if logged_error != last_error {
                        tracing::error!("the alarm drain cannot use the database: {error}");
                    }
                    // Not the ladder: this troubles nobody else, and alarms should move as soon as the disk does.
                    (Duration::from_secs(1), false)
                }
            };
            if !wait.is_zero() {
                tokio::select! {
                    () = sleep(wait) => {}
                    _ = gate.wait_for(|gate| DrainState::behind_gate(*gate) != closed) => {}
                    _ = changes.changed(), if ends_on_write => {}
                    _ = insertions.changed(), if ends_on_write => {}
                }
            }
        }
    }

    /// The least time that a batch may take.
    fn pace(&self, sent: usize) -> Duration {
        let rate = self.shared.options.max_events_per_second;
        rate.map_or(Duration::ZERO, |rate| Duration::from_secs(sent as u64) / rate.max(1))
    }

    async fn turn(&self, trial_now: bool) -> Result<Drained> {
        let drain = &mut *self.shared.drain.lock().await;
        let db = self.db()?;
        let historian = self.shared.historian.as_deref().ok_or(SinkError::Disabled)?;
        self.settle(drain, db).await?;
        let Some(pass) = self.shared.latch.pass() else {
            drain.planner.reset();
            (drain.stalled_head, drain.spared) = Default::default();
            let mut activity = self.shared.activity.lock();
            activity.damaged = 0;
            activity.at_rest();
            return Ok(Drained::GateClosed);
        };
        self.release_held().await?;

        let trial_is_due = trial_now || drain.trial_due.is_some_and(|due| due <= Instant::now());
        let mut plan = drain.planner.plan();
        loop {
            let Selection { batch, outranked, damaged, next_due, queue_is_empty, .. } =
                self.select(drain, db, plan.clone()).await?;
            let found_damage = !damaged.is_empty();
            let mut settlement = Settlement { outranked, fates: self.condemn(drain, db, damaged) };

            if !batch.is_empty() || !settlement.is_empty() {
                let drained = self.send(drain, historian, &plan, batch, &mut settlement).await;
                (drain.unsettled, drain.pass) = (Some(Arc::new(settlement)), Some((pass, Instant::now())));
                self.settle(drain, db).await?;
                return Ok(drained);
            }
            if found_damage {
                continue;
            }
            drain.planner.found_nothing(&plan);
            if queue_is_empty {
                drain.planner.reset();
                self.shared.activity.lock().at_rest();
                return Ok(Drained::Idle { retry_in: None });
            }
            plan = match (&plan, drain.planner.trial()) {
                (Plan::Trial(_), _) => drain.planner.plan(),
                (_, Some(trial)) if trial_is_due => trial,
                _ => {
                    let trial_in = drain.trial_due.map(|due| due.saturating_duration_since(Instant::now()));
                    let trial_in = drain.planner.trial_wait().and(trial_in);
                    let retry_in = next_due.map(|due| time::between(time::now(db), due));
                    let retry_in = retry_in.into_iter().chain(trial_in).min();
                    self.shared.activity.lock().wait(retry_in);
                    return Ok(Drained::Idle { retry_in });
                }
            };
        }
    }

    async fn select(&self, drain: &mut Drain, db: &LocalDb, plan: Plan) -> Result<Selection> {
        let arrangement = self.arrangement();
        let head = drain.stalled_head.take().filter(|(then, _)| *then == arrangement).map(|(_, head)| head);
        let (db, now) = (db.clone(), self.now());
        let spared = drain.spared.ids(now);
        let read =
            move || db.read(|it| Result::<_>::Ok(select::select(it, &plan, head, &spared, time::now(&db))?));
        let mut selection = blocking(read).await?;
        drain.spared.forget(&selection.no_longer_queued);
        drain.stalled_head = selection.stalled_head.take().map(|head| (arrangement, head));
        Ok(selection)
    }

    /// Which of the damaged events die now.
    fn condemn(
        &self,
        drain: &mut Drain,
        db: &LocalDb,
        damaged: Vec<(String, String)>,
    ) -> Vec<(String, Fate)> {
        let (paired, now) = (db.options().paired, self.now());
        let doomed =
            damaged.into_iter().filter(|(id, reason)| !(paired && drain.spared.spare(id, reason, now)));
        let fates: Vec<_> = doomed.map(|(id, reason)| (id, Fate::Dead(reason))).collect();
        drain.spared.forget(fates.iter().map(|(id, _)| id));
        self.shared.activity.lock().damaged = drain.spared.ids(now).len();
        fates
    }

    async fn send(
        &self,
        drain: &mut Drain,
        historian: &dyn Historian,
        plan: &Plan,
        mut batch: Vec<Queued>,
        settlement: &mut Settlement,
    ) -> Drained {
        let sent = batch.len();
        if sent == 0 {
            return Drained::Progress { sent };
        }
        let on_wire = |event: &mut Queued| Event {
            id: event.id.clone(),
            payload_json: std::mem::take(&mut event.payload),
        };
        self.shared.activity.lock().sending(self.now());
        let reply = historian.write(batch.iter_mut().map(on_wire).collect()).await;

        let verdict = drain.planner.judge(plan, &batch, reply);
        drain.trial_due = drain.planner.trial_wait().map(|wait| Instant::now() + wait);
        self.report(&verdict);
        settlement.fates.extend(batch.into_iter().map(|event| event.id).zip(verdict.fates));
        verdict.backoff.map_or(Drained::Progress { sent }, Drained::BackOff)
    }

    fn report(&self, verdict: &Verdict) {
        let mut activity = self.shared.activity.lock();
        let delivered = verdict.fates.iter().filter(|fate| **fate == Fate::Delivered).count();
        if delivered > 0 {
            activity.delivered(delivered as u64, self.now());
        }
        if let Some(reason) = &verdict.failure {
            activity.failed(reason, self.now());
            activity.wait(verdict.backoff);
        } else if let Some(reason) = verdict.fates.iter().find_map(Fate::reason) {
            activity.last_error = Some(reason.into());
        }
    }

    async fn settle(&self, drain: &mut Drain, db: &LocalDb) -> Result<()> {
        if let Some(settlement) = drain.unsettled.clone().filter(|settlement| !settlement.is_empty()) {
            let (db, max_attempts) = (db.clone(), self.shared.options.max_attempts);
            let deaths = blocking(move || settlement.commit(&db, max_attempts)).await.inspect_err(|_| {
                drain.pass.take_if(|(_, answered)| answered.elapsed() >= SETTLE_PATIENCE);
            })?;
            self.shared.activity.lock().counters.dead_lettered += deaths;
        }
        (drain.unsettled, drain.pass) = (None, None);
        Ok(())
    }
}
