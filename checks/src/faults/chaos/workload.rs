//! The clients that keep the pair busy, and the watchers that note what each node runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use jiff::Timestamp;
use localdb_rig::{A1, A2, Artifact, Intake, Node, Result, Rig, SITE_A, Service, Status, alarm};
use rand::prelude::*;
use serde_json::Value;
use tokio::sync::RwLock;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::history::{Deployed, Outcome, Publication, Send, Sighting};
use super::schedule::Dice;
use crate::scenario::pair::PAIR;

/// Whom each client gives its alarms to. The last is a pair of servers that both saw the event.
const CLIENTS: [&[Service]; 3] = [&[A1], &[A2], &[A1, A2]];
const PUBLISH_DEADLINE: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Each request to send alarms holds it for reading, so whoever holds it for writing has silence.
pub type Hush = Arc<RwLock<()>>;

/// Tasks of one kind, which run until they are finished or dropped.
pub struct Crew<T> {
    tasks: Vec<JoinHandle<Result<Vec<T>>>>,
    shift: Shift,
}

#[derive(Clone, Default)]
struct Shift(Arc<AtomicBool>);

impl Shift {
    fn is_over(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl<T> Crew<T> {
    fn start(spawn: impl FnOnce(&Shift) -> Vec<JoinHandle<Result<Vec<T>>>>) -> Self {
        let shift = Shift::default();
        Self { tasks: spawn(&shift), shift }
    }

    /// Lets each task end its operation, and returns all that they recorded.
    pub async fn finish(mut self) -> Result<Vec<T>> {
        self.shift.0.store(true, Ordering::Relaxed);
        let mut records = Vec::new();
        for task in &mut self.tasks {
            records.extend(task.await.context("running a client")??);
        }
        Ok(records)
    }
}

impl<T> Drop for Crew<T> {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

pub fn send_alarms(rig: &Rig, dice: &mut Dice, hush: &Hush) -> Crew<Send> {
    Crew::start(|shift| {
        let start = |(client, services): (usize, &[Service])| {
            let nodes = services.iter().map(|service| rig.node(*service)).collect();
            tokio::spawn(keep_sending(client, nodes, Dice::from_rng(dice), shift.clone(), hush.clone()))
        };
        CLIENTS.into_iter().enumerate().map(start).collect()
    })
}

pub fn publish_deployments(rig: &Rig, dice: &mut Dice) -> Crew<Publication> {
    Crew::start(|shift| vec![tokio::spawn(keep_publishing(rig.clone(), Dice::from_rng(dice), shift.clone()))])
}

pub fn watch_deployments(rig: &Rig) -> Crew<Sighting> {
    Crew::start(|shift| PAIR.map(|node| tokio::spawn(keep_watching(rig.node(node), shift.clone()))).into())
}

async fn keep_sending(
    client: usize,
    nodes: Vec<Node>,
    mut dice: Dice,
    shift: Shift,
    hush: Hush,
) -> Result<Vec<Send>> {
    let (mut sends, mut sequences) = (Vec::new(), 0..);
    while !shift.is_over() {
        let count = dice.random_range(1..=5);
        let event = |sequence| alarm(&format!("client-{client}-alarm-{}", dice.random_range(0..8)), sequence);
        let events: Vec<_> = sequences.by_ref().take(count).map(event).collect();
        let turn = hush.read().await;
        sends.extend(try_join_all(nodes.iter().map(|node| send(node, &events))).await?);
        drop(turn);
        sleep(Duration::from_millis(dice.random_range(0..300))).await;
    }
    Ok(sends)
}

async fn send(node: &Node, events: &[Value]) -> Result<Send> {
    let began = Timestamp::now();
    let outcome = match node.send_alarms(events).await? {
        Intake::Accepted(_) => Outcome::Done,
        Intake::Refused { status, body } => Outcome::Refused(format!("{status} {body}")),
        Intake::Unknown(why) => Outcome::Maybe(why),
    };
    let payloads = events.iter().map(Value::to_string).collect();
    Ok(Send { began, ended: Timestamp::now(), node: node.service(), payloads, outcome })
}

async fn keep_publishing(rig: Rig, mut dice: Dice, shift: Shift) -> Result<Vec<Publication>> {
    let mut publications = Vec::new();
    while !shift.is_over() {
        let artifact = Artifact::seeded(dice.random(), dice.random_range(1_u32 << 10..200 << 10) as usize);
        let sha256 = artifact.sha256();
        let (generation, outcome) =
            match timeout(PUBLISH_DEADLINE, rig.central().publish(SITE_A, artifact)).await {
                Ok(Ok(published)) => (Some(published.generation), Outcome::Done),
                Ok(Err(error)) => (None, Outcome::Maybe(format!("{error:#}"))),
                Err(elapsed) => (None, Outcome::Maybe(elapsed.to_string())),
            };
        publications.push(Publication { sha256, generation, outcome });
        sleep(Duration::from_millis(dice.random_range(500..4000))).await;
    }
    Ok(publications)
}

async fn keep_watching(node: Node, shift: Shift) -> Result<Vec<Sighting>> {
    let mut sightings: Vec<Sighting> = Vec::new();
    loop {
        // One more look follows the end of the shift, so that the last sighting is how the node was left.
        let is_last_look = shift.is_over();
        if let Some(deployed) = node.status().await.ok().and_then(deployed)
            && sightings.last().is_none_or(|last| last.deployed != deployed)
        {
            sightings.push(Sighting { at: Timestamp::now(), node: node.service(), deployed });
        }
        if is_last_look {
            return Ok(sightings);
        }
        sleep(WATCH_INTERVAL).await;
    }
}

fn deployed(Status { sync, deployment, .. }: Status) -> Option<Deployed> {
    (deployment.state != "starting").then(|| Deployed {
        epoch: sync.epoch,
        generation: deployment.generation,
        sha256: deployment.sha256,
        highest_cached: deployment.cached_generations.into_iter().max(),
    })
}
