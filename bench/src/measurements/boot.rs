//! Deploys an artifact, and then starts the node from its cache while central SQL refuses connections.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};
use localdb_node::deployment::CENTRAL_SCHEMA;
use localdb_rig::Artifact;
use scratch_postgres::Server;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Bench;
use crate::figure::{Figure, LOCALDB, Samples, Unit, times};
use crate::machine::unused_address;
use crate::meter::seconds;
use crate::site::Node;
use crate::workload::PAYLOAD_BYTES;

const HASHING: &str = "reading and hashing it";
/// Each deployment is followed by this many starts, which are quick beside it.
const STARTS: usize = 5;

const FIGURES: Figures = Figures {
    deploy: Figure::new("Artifact: from `deploy publish` until cached", Unit::Seconds),
    boot: Figure::new("Start to running from cache", Unit::Seconds)
        .must(times(4.0, HASHING))
        .goal(times(2.0, HASHING)),
    memory: Figure::new("Artifact: peak memory", Unit::Bytes),
};

pub struct Figures {
    pub deploy: Figure,
    pub boot: Figure,
    pub memory: Figure,
}

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    deploy_and_boot(bench.rows * PAYLOAD_BYTES, STARTS, FIGURES, samples).await
}

pub async fn deploy_and_boot(
    bytes: usize,
    starts: usize,
    figures: Figures,
    samples: &mut Samples,
) -> Result<()> {
    let central = Server::new(unused_address()?, &[]).await?;
    central.client().await?.batch_execute(CENTRAL_SCHEMA).await?;
    let mut node = Node::new("alone", json!({"central": {"url": central.url()}}))?;
    let file = node.path("artifact");
    fs::write(&file, Artifact::random(bytes).bytes())?;

    node.start().await?;
    let (deploy, ()) = seconds(async {
        node.cli(&["deploy", "publish", "artifact"])?;
        node.until("the artifact to be cached", |status| !status.deployment.cached_generations.is_empty())
            .await
    })
    .await?;
    samples.add(figures.deploy, LOCALDB, deploy);
    samples.add(figures.memory, LOCALDB, node.process()?.peak_resident_bytes()?);
    drop(central);

    for _ in 0..starts {
        node.stop()?;
        let (hashing, sha256) = seconds(async { sha256_of(&file) }).await?;
        let (boot, ()) = seconds(async {
            node.start().await?;
            node.until("a boot from cache", |status| status.deployment.state == "running_from_cache").await
        })
        .await?;
        let running = node.get("/v1/deployment/artifact").await?.bytes().await?;
        ensure!(Sha256::digest(running)[..] == sha256, "the node runs another artifact");
        samples.add(figures.boot, LOCALDB, boot);
        samples.add(figures.boot, HASHING, hashing);
    }
    Ok(())
}

fn sha256_of(path: &Path) -> Result<Vec<u8>> {
    let (mut file, mut hash) = (BufReader::with_capacity(128 << 10, File::open(path)?), Sha256::new());
    while let piece @ [_, ..] = file.fill_buf()? {
        let length = piece.len();
        hash.update(piece);
        file.consume(length);
    }
    Ok(hash.finalize().to_vec())
}
