//! Plays the schedule against the rig, and notes what it destroys.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::select_ok;
use jiff::Timestamp;
use localdb_rig::{A1, A2, Backup, Behaviour, HISTORIAN, Link, Result, Rig, SQL, Service, Status};
use serde_json::json;
use tokio::time::sleep;

use super::history::{FileLoss, Window};
use super::schedule::{Episode, Fault, LinkFault, Replacement};
use super::workload::Hush;
use crate::evidence::replica::Replica;
use crate::scenario::pair::PAIR;

pub struct Nemesis<'r> {
    rig: &'r Rig,
    /// Each node's data folder as it was when the node was last down.
    backups: BTreeMap<Service, Backup>,
    pub hush: Hush,
    pub windows: Vec<Window>,
    pub losses: Vec<FileLoss>,
}

impl<'r> Nemesis<'r> {
    /// Takes the first backups, which needs a pair that nothing is writing to.
    pub async fn new(rig: &'r Rig) -> Result<Self> {
        let [first, second] = PAIR.map(|node| rig.node(node));
        let (first, second) = tokio::try_join!(first.backup(), second.backup())?;
        Ok(Self {
            rig,
            backups: [(A1, first), (A2, second)].into(),
            hush: Hush::default(),
            windows: Vec::new(),
            losses: Vec::new(),
        })
    }

    pub async fn play(&mut self, episode: &Episode) -> Result<()> {
        sleep(episode.calm).await;
        let opened = Timestamp::now();
        let played = self.break_and_heal(episode).await;
        let faults = episode.faults.iter().map(|(fault, _)| fault.clone()).collect();
        self.windows.push(Window { opened, closed: Timestamp::now(), faults });
        played
    }

    async fn break_and_heal(&mut self, episode: &Episode) -> Result<()> {
        for (fault, hold) in &episode.faults {
            self.inflict(fault).await?;
            sleep(*hold).await;
        }
        self.rig.heal().await?;
        self.rig.primary_and_standby().await?;
        // The pair has reconnected under load. On a slow machine it would never be seen idle under load.
        let _silence = self.hush.write().await;
        come_to_rest(self.rig).await?;
        // An operator's job, and only here: any other dead letter is a lost alarm.
        if episode.faults.iter().any(|(fault, _)| matches!(fault, Fault::Historian(Behaviour::Reject { .. })))
        {
            for node in self.rig.nodes() {
                node.post("/v1/dead/retry?all=true", &json!({})).await?;
                come_to_rest(self.rig).await?;
            }
        }
        Ok(())
    }

    async fn inflict(&mut self, fault: &Fault) -> Result<()> {
        let rig = self.rig;
        match *fault {
            Fault::Historian(ref behaviour) => {
                rig.historian().behave(behaviour.clone()).await?;
                rig.historian().wait_until_bitten(1).await
            }
            Fault::HistorianLinks(fault) => impair(&PAIR.map(|node| rig.link(node, HISTORIAN)), fault).await,
            Fault::CentralLinks(fault) => impair(&PAIR.map(|node| rig.link(node, SQL)), fault).await,
            Fault::StopCentral => rig.stop([SQL]).await,
            Fault::PairLink(from, fault) => impair(&[rig.link(from, peer_of(from))], fault).await,
            Fault::Skew { node, seconds } => rig.node(node).skew_clock(seconds).await,
            Fault::FillDisk { node, leave_bytes } => rig.node(node).fill_disk(leave_bytes).await,
            Fault::BreakIo(node) => rig.node(node).break_io().await,
            Fault::Stop(node) => {
                rig.stop([node]).await?;
                self.back_up(node).await
            }
            Fault::Kill(node) => {
                rig.kill([node]).await?;
                self.back_up(node).await
            }
            Fault::Pause(node) => rig.pause([node]).await,
            Fault::Restart(ref nodes) => {
                rig.kill(nodes.clone()).await?;
                rig.start(nodes.clone()).await
            }
            Fault::Replace(node, replacement) => self.replace(node, replacement).await,
        }
    }

    async fn back_up(&mut self, node: Service) -> Result<()> {
        self.backups.insert(node, self.rig.node(node).backup().await?);
        Ok(())
    }

    async fn replace(&mut self, service: Service, replacement: Replacement) -> Result<()> {
        let (node, peer) = (self.rig.node(service), self.rig.node(peer_of(service)));
        node.kill().await?;
        let (destroyed, peers) = tokio::try_join!(node.backup(), peer.backup())?;
        let earlier = self.backups.insert(service, destroyed.clone());
        let successor = match replacement {
            Replacement::Wipe => None,
            Replacement::Restore => earlier,
            Replacement::Clone => Some(peers.clone()),
        };
        match &successor {
            Some(backup) => node.restore(backup).await?,
            None => node.wipe().await?,
        }

        let read = |backup| Replica::in_backup(service, backup);
        let successor = successor.map(read).transpose()?;
        self.losses.push(FileLoss {
            at: Timestamp::now(),
            node: service,
            only_copies: only_copies(&read(destroyed)?, successor.iter().chain([&read(peers)?])),
            brought_back: successor
                .iter()
                .flat_map(|replica| &replica.alarms)
                .map(|alarm| alarm.payload.clone())
                .collect(),
            cached_after: successor.and_then(|replica| replica.pointers.into_keys().max()),
        });
        node.start().await
    }
}

/// Waits until the pair has one Primary, and neither node has anything to replicate or deliver.
/// From then on no alarm is owed from before, so none has a reason to arrive twice.
pub async fn come_to_rest(rig: &Rig) -> Result<()> {
    let (primary, standby) = rig.primary_and_standby().await?;
    let is_at_rest =
        |status: &Status| status.sync.connected && status.sync.backlog == 0 && status.alarms.pending == 0;
    for node in [&standby, &primary] {
        node.wait_until("it has nothing to replicate or deliver", is_at_rest).await?;
    }
    Ok(())
}

/// Returns once traffic has met the fault on one of the links.
async fn impair(links: &[Link], fault: LinkFault) -> Result<()> {
    for link in links {
        match fault {
            LinkFault::Reset => link.reset().await,
            LinkFault::BlackHole => link.black_hole().await,
            LinkFault::OneWay => link.one_way().await,
            LinkFault::DelayMs(delay) => link.delay(Duration::from_millis(delay)).await,
            LinkFault::BytesPerSecond(rate) => link.rate_limit(rate).await,
            LinkFault::CutAfterBytes(bytes) => link.cut_after(bytes).await,
        }?;
    }
    select_ok(links.iter().map(|link| Box::pin(link.wait_until_bitten()))).await.map(drop)
}

fn only_copies<'r>(destroyed: &Replica, remaining: impl Iterator<Item = &'r Replica>) -> BTreeSet<String> {
    let mut payloads: BTreeSet<_> = destroyed.alarms.iter().map(|alarm| alarm.payload.clone()).collect();
    for alarm in remaining.flat_map(|replica| &replica.alarms) {
        payloads.remove(&alarm.payload);
    }
    payloads
}

fn peer_of(node: Service) -> Service {
    if node == A1 { A2 } else { A1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{buffering, payloads};

    #[test]
    fn an_alarm_that_another_file_has_is_not_the_rigs_loss() {
        let [destroyed, peer, backup] =
            [&[1, 2, 3][..], &[1, 4], &[2]].map(|rows| buffering(rows).0[0].clone());
        assert_eq!(Vec::from_iter(only_copies(&destroyed, [&peer, &backup].into_iter())), payloads(&[3]));
    }
}
