//! A rig's claim on the engine. Everything created under a lease carries its label and goes with it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use bollard::Docker;
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest, VolumeCreateRequest};

use super::Container;
use super::endpoints::Endpoints;
use super::janitor::Claim;
use super::owner::Owner;
use super::removal::{OWNER_LABEL, RIG_LABEL};

const SUBNET_ATTEMPTS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lifetime {
    /// If this process is killed, the next run removes the rig.
    ThisProcess,
    /// Stays until it is taken down, and publishes the compose file's fixed ports.
    Standing,
}

pub(crate) struct Lease {
    claim: Arc<Claim>,
    pub lifetime: Lifetime,
    pub endpoints: Endpoints,
}

impl Lease {
    /// A lease that this process gives up when it drops it or is interrupted.
    pub fn take(docker: &'static Docker, rig: String, lifetime: Lifetime) -> Self {
        Self { claim: Claim::new(docker, rig, true), lifetime, endpoints: Endpoints::default() }
    }

    /// The lease of a standing rig, which dropping leaves alone.
    pub fn borrow(docker: &'static Docker, rig: String) -> Self {
        Self {
            claim: Claim::new(docker, rig, false),
            lifetime: Lifetime::Standing,
            endpoints: Endpoints::default(),
        }
    }

    pub fn keep(&self) {
        self.claim.keep();
    }

    pub fn rig(&self) -> &str {
        &self.claim.rig
    }

    /// The engine's name for a container, network or volume of this rig.
    pub fn name_of(&self, part: &str) -> String {
        format!("{}-{part}", self.claim.rig)
    }

    pub fn container(&self, part: &str) -> Container {
        Container { docker: self.claim.docker, name: self.name_of(part) }
    }

    pub fn labels(&self) -> HashMap<String, String> {
        let mut labels = HashMap::from([(RIG_LABEL.to_owned(), self.claim.rig.clone())]);
        if self.lifetime == Lifetime::ThisProcess {
            labels.insert(OWNER_LABEL.to_owned(), serde_json::json!(Owner::this_process()).to_string());
        }
        labels
    }

    /// Runs `starting`, which makes a container join the networks, in its turn and to its end.
    pub async fn join(
        &self,
        starting: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> anyhow::Result<()> {
        let endpoints = self.endpoints.clone();
        self.create(async move {
            let _turn = endpoints.joining().await;
            starting.await
        })
        .await
    }

    pub async fn start(&self, container: &Container) -> anyhow::Result<()> {
        let container = container.clone();
        self.join(async move { container.start().await }).await
    }

    pub async fn remove(&self, container: &Container) -> anyhow::Result<()> {
        let _turn = self.endpoints.leaving().await;
        container.remove().await
    }

    /// Takes a /28 from the range reserved for benchmarks. Docker's own pools hold only about thirty networks.
    pub async fn create_network(&self, part: &str, internal: bool) -> anyhow::Result<()> {
        let (docker, name, labels) = (self.claim.docker, self.name_of(part), self.labels());
        self.create(async move {
            for _ in 0..SUBNET_ATTEMPTS {
                let subnet = format!("198.18.{}.{}/28", rand::random::<u8>(), rand::random::<u8>() & 0xf0);
                let range = IpamConfig { subnet: Some(subnet), ..Default::default() };
                let request = NetworkCreateRequest {
                    name: name.clone(),
                    internal: Some(internal),
                    labels: Some(labels.clone()),
                    ipam: Some(Ipam { config: Some(vec![range]), ..Default::default() }),
                    ..Default::default()
                };
                match docker.create_network(request).await {
                    Err(error) if error.to_string().contains("overlap") => {}
                    result => {
                        return result.map(drop).with_context(|| format!("creating the network {name}"));
                    }
                }
            }
            bail!("no free subnet in 198.18.0.0/16 for the network {name}")
        })
        .await
    }

    /// With a size, the volume is a tmpfs, which keeps its files only while some container has it mounted.
    pub async fn create_volume(&self, part: &str, size_bytes: Option<u64>) -> anyhow::Result<()> {
        let tmpfs =
            |size| [("type", "tmpfs".into()), ("device", "tmpfs".into()), ("o", format!("size={size}"))];
        let request = VolumeCreateRequest {
            name: Some(self.name_of(part)),
            labels: Some(self.labels()),
            driver_opts: size_bytes
                .map(|size| tmpfs(size).map(|(key, value)| (key.to_owned(), value)).into()),
            ..Default::default()
        };
        let docker = self.claim.docker;
        self.create(async move { docker.create_volume(request).await.map(drop).context("creating a volume") })
            .await
    }

    async fn create(
        &self,
        creation: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> anyhow::Result<()> {
        Arc::clone(&self.claim).create(creation).await
    }

    pub async fn release(&self) -> anyhow::Result<()> {
        Arc::clone(&self.claim).release().await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        Arc::clone(&self.claim).abandon();
    }
}
