//! Downloads from central that are slow, or cut.

use localdb_node::deployment::DeploymentState;
use tokio_postgres::Client;

use crate::harness::{Link, Machine, PATIENCE, Postgres, random_bytes};

/// Holds up every download of the artifact `slow` until it is dropped. The table is `stored` from then on.
struct Hold(Client);

impl Hold {
    /// Also publishes that artifact, as generation 2.
    async fn on(central: &Postgres) -> Self {
        let hold = "
            CREATE FUNCTION held(artifact bytea) RETURNS bytea LANGUAGE plpgsql AS $$ BEGIN
                IF artifact = 'slow' AND current_query() LIKE '%substring%' THEN
                    PERFORM pg_advisory_xact_lock_shared(7);
                END IF;
                RETURN artifact;
            END $$;
            ALTER TABLE deployment RENAME TO stored;
            CREATE VIEW deployment AS SELECT cluster_id, generation, deployment_id, revision_hash,
                held(artifact) AS artifact, activated_at FROM stored;
            INSERT INTO stored VALUES ('site-a', 2, 'release-2', 'revision', 'slow');
            SELECT pg_advisory_lock(7)";
        let holder = central.client().await;
        holder.batch_execute(hold).await.unwrap();
        Self(holder)
    }

    /// The server's process for the download that is held. It stays until its statement times out.
    async fn download(&self) -> i32 {
        let found = async {
            loop {
                match self.0.query("SELECT pid FROM pg_locks WHERE NOT granted", &[]).await.unwrap().pop() {
                    Some(row) => return row.get(0),
                    None => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
                }
            }
        };
        tokio::time::timeout(PATIENCE, found).await.expect("no download is held")
    }
}

#[tokio::test]
async fn a_slow_download_does_not_hold_up_a_boot_from_the_cache() {
    let (central, mut machine) = (Postgres::new().await, Machine::new("a"));
    machine.start().await.store(1, b"first");
    machine.stop().await.set("central.url", central.url());
    let hold = Hold::on(&central).await;

    let booted = machine.start().await.wait_for_state(DeploymentState::RunningFromCache).await;
    assert_eq!(booted.generation, Some(1));
    assert!(!booted.last_error.unwrap_or_default().contains("cannot fetch"), "it waited for the download");

    drop(hold);
    machine.wait_until_cached(&[2, 1]).await;
}

#[tokio::test]
async fn what_the_peer_replicates_during_a_slow_download_is_applied() {
    let central = Postgres::new().await;
    let (hold, mut machine) = (Hold::on(&central).await, Machine::with_central("a", &central));
    machine.start().await;
    let download = hold.download().await;

    machine.store(1, b"first");
    machine.wait_for_state(DeploymentState::RunningFromCache).await;
    machine.store(2, b"slow");
    machine.wait_until_cached(&[2, 1]).await;

    assert_eq!(hold.download().await, download, "it waited for the download");
}

#[tokio::test]
async fn a_newer_deployment_does_not_wait_for_a_slow_download() {
    let central = Postgres::new().await;
    let (hold, mut machine) = (Hold::on(&central).await, Machine::with_central("a", &central));
    machine.start().await;
    let download = hold.download().await;

    central.execute("INSERT INTO stored VALUES ('site-a', 3, 'mend', '', 'quick')").await;
    machine.wait_until_cached(&[3]).await;

    assert_eq!(hold.download().await, download, "it waited for the download");
}

async fn behind_a_link_that_cuts_after(bytes: u64, central: &Postgres) -> (Machine, Link) {
    let (mut machine, link) = (Machine::new("a"), Link::to(central.address).await);
    link.end_replies_after(bytes);
    machine.set("central.url", Postgres::url_at(link.address)).start().await;
    (machine, link)
}

#[tokio::test]
async fn a_download_that_is_cut_goes_on_from_where_it_was() {
    let (central, bytes) = (Postgres::new().await, random_bytes(1, 500_000));
    let generation = central.publish(&bytes).await;

    let (machine, _link) = behind_a_link_that_cuts_after(250_000, &central).await;

    machine.wait_until_cached(&[generation]).await;
    assert!(machine.read("run/artifact").unwrap() == bytes);
}

#[tokio::test]
async fn an_artifact_that_changed_since_the_cut_is_downloaded_afresh() {
    let (central, changed) = (Postgres::new().await, random_bytes(2, 2_000_000));
    let generation = central.publish(&random_bytes(1, changed.len())).await;
    let (machine, link) = behind_a_link_that_cuts_after(100_000, &central).await;
    machine.wait_for_reason("fetch_failed").await;

    central.client().await.execute("UPDATE deployment SET artifact = $1", &[&changed]).await.unwrap();
    link.end_replies_after(u64::MAX);

    machine.wait_until_cached(&[generation]).await;
    assert!(machine.read("run/artifact").unwrap() == changed);
}
