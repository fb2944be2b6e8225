//! How far the peer's wall clock is from this node's.

use tokio::time::Instant;

use crate::sync::context::Context;
use crate::sync::proto::Heartbeat;

/// Lets the quickest transit time rise a little with each heartbeat, as the two monotonic clocks drift apart.
const DRIFT_PER_BEAT_MICROS: i64 = 1_000;
/// Retentions are days long, so the drift of two unattended clocks must not stop expiry for good.
const MAX_SKEW_FOR_EXPIRY_MS: u64 = 60 * 60 * 1000;

/// A heartbeat can sit behind a round for a long time, which would read as a clock that is behind. The
/// monotonic clocks show how much longer it took than the quickest did, and that is added back.
pub struct Estimate {
    began: Instant,
    quickest_transit_micros: i64,
}

impl Estimate {
    pub fn begin(context: &Context, their_wall_micros: i64) -> Self {
        publish(context, their_wall_micros);
        Self { began: Instant::now(), quickest_transit_micros: i64::MAX }
    }

    pub fn update(&mut self, context: &Context, heartbeat: &Heartbeat) {
        let transit = micros_since(self.began).saturating_sub(heartbeat.elapsed_micros);
        self.quickest_transit_micros =
            self.quickest_transit_micros.saturating_add(DRIFT_PER_BEAT_MICROS).min(transit);
        let queued = transit.saturating_sub(self.quickest_transit_micros);
        publish(context, heartbeat.wall_clock_micros.saturating_add(queued));
    }
}

pub fn micros_since(start: Instant) -> i64 {
    i64::try_from(start.elapsed().as_micros()).unwrap_or(i64::MAX)
}

fn publish(context: &Context, their_wall_micros: i64) {
    let skew_ms = their_wall_micros.saturating_sub(context.db.options().clock.now().as_microsecond()) / 1000;
    context.note(|condition| &mut condition.clock_skew_ms, Some(skew_ms));
    let in_doubt = skew_ms.unsigned_abs() > MAX_SKEW_FOR_EXPIRY_MS;
    context.db.set_expiry_paused(in_doubt);
    if context.note(|condition| &mut condition.clock_in_doubt, in_doubt) && in_doubt {
        tracing::warn!(skew_ms, "sync: the two clocks differ, so nothing expires by age");
    }
}
