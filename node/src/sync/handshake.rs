//! Makes and answers calls, and decides which one is the pair's.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::address::PeerAddress;
use super::context::Context;
use super::message::{Hello, Message, PROTOCOL_VERSION};
use super::proto::Goodbye;
use super::transport::{self, Call, CallError};
use super::{probe, session};
use crate::engine::Epoch;

const FIRST_REDIAL_DELAY: Duration = Duration::from_millis(20);

/// The admitted call. There is one at most.
#[derive(Clone)]
pub struct Seat {
    peer: Epoch,
    peer_name: String,
    dialled_by: Epoch,
    replaced: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Dialling,
    Listening,
}

pub async fn answer_calls(context: Arc<Context>, listener: TcpListener) {
    let mut calls = transport::listen(listener, &context.options, context.keys.subscribe());
    while let Some(call) = calls.next().await {
        let shared = context.clone();
        context.spawn(async move {
            let ended = match call {
                Ok(call) => converse(&shared, call, Side::Listening).await,
                Err(error) => error,
            };
            shared.note_call_error(&ended);
        });
    }
}

pub async fn keep_dialling(context: Arc<Context>, address: PeerAddress) {
    let (mut keys, mut seat) = (context.keys.subscribe(), context.seat.subscribe());
    let longest_delay = context.options.beat();
    let mut delay = FIRST_REDIAL_DELAY.min(longest_delay);
    loop {
        seat.wait_for(Option::is_none).await.ok();
        let Ok(keys) = keys.wait_for(|keys| keys.presented().is_some()).await.map(|keys| keys.clone()) else {
            return;
        };
        let started = Instant::now();
        match transport::dial(&address, &context.options, keys).await {
            Ok(call) => context.note_call_error(&converse(&context, call, Side::Dialling).await),
            // If the peer's own call got through meanwhile, this failure is of no interest.
            Err(_) if context.seat.borrow().is_some() => {}
            Err(error) => context.note_call_error(&error),
        }
        if started.elapsed() > longest_delay {
            delay = FIRST_REDIAL_DELAY.min(longest_delay);
        }
        // With jitter, so that two nodes that restart together do not keep dialling in step.
        sleep(delay.mul_f64(rand::random_range(0.5..=1.0))).await;
        delay = (delay * 2).min(longest_delay);
    }
}

/// Shakes hands and, if the call is admitted, runs it. Returns why it ended.
async fn converse(context: &Arc<Context>, mut call: Call, side: Side) -> CallError {
    let mine = hello(context);
    if side == Side::Dialling {
        call.outbox.send(Message::Hello(mine.clone())).await;
    }
    let theirs = match call.inbox.next().await {
        Ok(Message::Hello(theirs)) => theirs,
        Ok(Message::Probe(it)) if side == Side::Listening => return probe::answer(context, call, it).await,
        Ok(_) => return CallError::Lost("the peer did not begin with a hello".to_owned()),
        Err(error) => return error,
    };
    let seat = match vet(&mine, &theirs).and_then(|()| admit(context, &mine, &theirs, side)) {
        Ok(seat) => seat,
        Err(refusal) => {
            let redundant = matches!(refusal, CallError::Redundant);
            let reason =
                if let CallError::Refused(reason) = &refusal { reason.clone() } else { String::new() };
            call.hang_up(Goodbye { reason, redundant }).await;
            return refusal;
        }
    };

    let _vacate = Vacate { context, seat: &seat };
    let _turn = context.turn.lock().await;
    let sent_schema = mine.schema.digest();
    if side == Side::Listening {
        call.outbox.send(Message::Hello(mine)).await;
    }
    let ended = seat.replaced.run_until_cancelled(session::run(context, call, theirs, sent_schema)).await;
    ended.unwrap_or(CallError::Redundant)
}

pub fn hello(context: &Context) -> Hello {
    Hello {
        protocol_version: PROTOCOL_VERSION,
        cluster_id: context.options.cluster_id.clone(),
        node_name: context.options.node_name.clone(),
        epoch: context.db.epoch(),
        wall_clock_micros: context.db.options().clock.now().as_microsecond(),
        schema: context.db.schema(),
        request: context.db.request(),
        beat: context.options.beat(),
    }
}

/// The reasons name both nodes, because both show them.
fn vet(mine: &Hello, theirs: &Hello) -> Result<(), CallError> {
    let (me, them) = (&mine.node_name, &theirs.node_name);
    let reason = if theirs.protocol_version != mine.protocol_version {
        let (my_version, their_version) = (mine.protocol_version, theirs.protocol_version);
        format!("node {me:?} speaks sync protocol {my_version} and node {them:?} speaks {their_version}")
    } else if theirs.cluster_id != mine.cluster_id {
        format!(
            "node {me:?} is in cluster {:?} and node {them:?} in cluster {:?}",
            mine.cluster_id, theirs.cluster_id
        )
    } else if theirs.epoch == mine.epoch {
        format!("node {me:?} has dialled itself; peer_address must name the other node")
    } else {
        return Ok(());
    };
    Err(CallError::Refused(reason))
}

fn admit(context: &Context, mine: &Hello, theirs: &Hello, side: Side) -> Result<Seat, CallError> {
    let seat = Seat {
        peer: theirs.epoch,
        peer_name: theirs.node_name.clone(),
        dialled_by: if side == Side::Dialling { mine.epoch } else { theirs.epoch },
        replaced: CancellationToken::new(),
    };
    let mut refusal = None;
    context.seat.send_if_modified(|current| {
        refusal = current.as_ref().and_then(|current| {
            // A peer that has restarted looks the same as a third node, until its old call has timed out.
            if current.peer != seat.peer {
                let (me, peer, third) = (&mine.node_name, &current.peer_name, &seat.peer_name);
                let reason = format!(
                    "node {me:?} is already connected to {peer:?}, so {third:?} would be a third node"
                );
                return Some(CallError::Refused(reason));
            }
            // When both dial, both keep the lower epoch's call. A node that dials again has lost its last.
            (current.dialled_by < seat.dialled_by).then_some(CallError::Redundant)
        });
        if refusal.is_none()
            && let Some(previous) = current.replace(seat.clone())
        {
            previous.replaced.cancel();
        }
        refusal.is_none()
    });
    refusal.map_or(Ok(seat), Err)
}

/// Frees the seat, unless another call has taken it.
struct Vacate<'a> {
    context: &'a Context,
    seat: &'a Seat,
}

impl Drop for Vacate<'_> {
    fn drop(&mut self) {
        self.context
            .seat
            .send_if_modified(|seat| seat.take_if(|_| !self.seat.replaced.is_cancelled()).is_some());
    }
}
