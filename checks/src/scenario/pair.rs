//! Waiting for the replicated pair.

use localdb_rig::{A1, A2, Error, PATIENCE, Result, Rig, Service, SyncStatus, wait_until};
use tokio::try_join;

use crate::evidence::replica::{Copies, Replica};

pub const PAIR: [Service; 2] = [A1, A2];

/// Both files, once replication has nothing more to bring: they have the same versions, or a node says
/// that it cannot sync at all. Whether they are right is for the judge.
pub async fn settled(rig: &Rig) -> Result<Copies> {
    let not_yet = |problem| Err(Error::Node { node: A2, problem });
    let probe = || async {
        let [first, second] = sync_statuses(rig).await?;
        let hopeless = cannot_sync(&first) || cannot_sync(&second);
        // Sampling pauses a node, so it waits until both say that they are done.
        if !hopeless && [&first, &second].iter().any(|sync| !sync.connected || sync.backlog > 0) {
            return not_yet(format!("not in step: {first:?} and {second:?}"));
        }
        // A file that cannot be read ends the wait: that is not the pair being slow.
        let copies = copies(rig).await;
        if !hopeless && copies.as_ref().is_ok_and(|Copies([first, second])| first.versions != second.versions)
        {
            return not_yet("both report no backlog, but their files have different rows".into());
        }
        Ok(copies)
    };
    wait_until("the pair has settled", PATIENCE, probe, |_| true).await?
}

/// Both files as they are now.
pub async fn copies(rig: &Rig) -> Result<Copies> {
    let [first, second] = PAIR.map(|service| rig.node(service));
    Ok(Copies(try_join!(Replica::of(&first), Replica::of(&second))?.into()))
}

pub async fn sync_statuses(rig: &Rig) -> Result<[SyncStatus; 2]> {
    let [first, second] = PAIR.map(|service| rig.node(service));
    let (first, second) = try_join!(first.status(), second.status())?;
    Ok([first.sync, second.sync])
}

pub fn cannot_sync(sync: &SyncStatus) -> bool {
    let blames_the_key = |error: &String| error.contains("key mismatch") || error.contains("api_key");
    !sync.paired || (!sync.connected && sync.last_error.as_ref().is_some_and(blames_the_key))
}

/// One of the sync counters, summed over both nodes.
pub fn total(statuses: &[SyncStatus; 2], counter: &str) -> u64 {
    statuses.iter().map(|sync| sync.counters[counter]).sum()
}
