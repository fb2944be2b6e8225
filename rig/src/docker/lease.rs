//! A rig's claim on the engine. Everything created under a lease carries its label and goes with it.
//!
//! Creation and removal run on a runtime of their own. So a caller that is cancelled, panics or is interrupted
//! cannot leave a request half-way, to be completed by the engine after the removal has looked.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use anyhow::{Context, bail};
use bollard::Docker;
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest, VolumeCreateRequest};
use bollard::query_parameters::{
    ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions,
};
use futures::future::{join, join_all, try_join3};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::RwLock;

use super::owner::Owner;
use super::{Container, engine, found};
use crate::Result;

const RIG_LABEL: &str = "localdb.rig";
const OWNER_LABEL: &str = "localdb.owner";
const SUBNET_ATTEMPTS: usize = 20;

type Hook = Box<dyn FnOnce() + Send>;

static HOOKS: Mutex<Vec<Hook>> = Mutex::new(Vec::new());
static CLAIMS: Mutex<Vec<Weak<Claim>>> = Mutex::new(Vec::new());
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

static JANITOR: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("rig-janitor")
        .enable_all()
        .build()
        .expect("a thread can be started");
    let _context = runtime.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind).expect("these signals can be handled");
        runtime.spawn(async move {
            signals.recv().await;
            clean_up_and_exit(128 + kind.as_raw_value()).await;
        });
    }
    runtime
});

/// Registers work to do when SIGINT, SIGTERM or SIGHUP arrives, before the rigs are removed and the process exits.
pub fn on_interrupt(hook: impl FnOnce() + Send + 'static) {
    HOOKS.lock().push(Box::new(hook));
    LazyLock::force(&JANITOR);
}

async fn clean_up_and_exit(code: i32) {
    if INTERRUPTED.swap(true, Ordering::SeqCst) {
        return;
    }
    let hooks = std::mem::take(&mut *HOOKS.lock());
    // On a thread of its own, so that a hook that panics does not stop the removal.
    let _ = tokio::task::spawn_blocking(|| hooks.into_iter().for_each(|hook| hook())).await;
    let claims: Vec<_> = CLAIMS.lock().iter().filter_map(Weak::upgrade).collect();
    join_all(claims.iter().map(|claim| claim.release_if_held())).await;
    std::process::exit(code);
}

/// Once a signal has arrived, the exit and its code belong to the handler.
fn stay_if_interrupted() {
    while INTERRUPTED.load(Ordering::SeqCst) {
        std::thread::park();
    }
}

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
}

struct Claim {
    docker: &'static Docker,
    rig: String,
    /// Whether this process still has to remove the rig.
    held: AtomicBool,
    /// Creations share this lock, and the removal takes it alone.
    released: RwLock<bool>,
    /// Held while a container joins or leaves the rig's networks. Docker 20.10 can miscount a network's
    /// endpoints if two do so at once, and then never lets it be removed.
    endpoints: Arc<tokio::sync::Mutex<()>>,
}

impl Claim {
    async fn release(&self) -> anyhow::Result<()> {
        let mut released = self.released.write().await;
        *released = true;
        let removal = remove(self.docker, &self.rig).await;
        self.held.store(removal.is_err(), Ordering::SeqCst);
        removal
    }

    async fn release_if_held(&self) {
        if self.held.load(Ordering::SeqCst)
            && let Err(error) = self.release().await
        {
            tracing::error!("{error:#}");
        }
    }
}

impl Lease {
    /// A lease that this process gives up when it drops it or is interrupted.
    pub fn take(docker: &'static Docker, rig: String, lifetime: Lifetime) -> Self {
        let lease = Self::new(docker, rig, lifetime, true);
        let mut claims = CLAIMS.lock();
        claims.retain(|claim| claim.strong_count() > 0);
        claims.push(Arc::downgrade(&lease.claim));
        lease
    }

    /// The lease of a standing rig, which dropping leaves alone.
    pub fn borrow(docker: &'static Docker, rig: String) -> Self {
        Self::new(docker, rig, Lifetime::Standing, false)
    }

    fn new(docker: &'static Docker, rig: String, lifetime: Lifetime, held: bool) -> Self {
        let claim = Claim {
            docker,
            rig,
            held: AtomicBool::new(held),
            released: RwLock::new(false),
            endpoints: Arc::default(),
        };
        Self { claim: Arc::new(claim), lifetime }
    }

    pub fn keep(&self) {
        self.claim.held.store(false, Ordering::SeqCst);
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

    /// Runs `creation` to its end even if the caller goes away, and never during or after the removal.
    pub async fn create(
        &self,
        creation: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> anyhow::Result<()> {
        let claim = Arc::clone(&self.claim);
        let guarded = async move {
            let released = claim.released.read().await;
            anyhow::ensure!(!*released && !INTERRUPTED.load(Ordering::SeqCst), "the rig has been taken down");
            creation.await
        };
        JANITOR.spawn(guarded).await?
    }

    /// For a creation to hold while its container joins the networks.
    pub fn endpoints(&self) -> Arc<tokio::sync::Mutex<()>> {
        Arc::clone(&self.claim.endpoints)
    }

    pub async fn start(&self, container: &Container) -> anyhow::Result<()> {
        let (endpoints, container) = (self.endpoints(), container.clone());
        self.create(async move {
            let _turn = endpoints.lock().await;
            container.start().await
        })
        .await
    }

    pub async fn remove(&self, container: &Container) -> anyhow::Result<()> {
        let _turn = self.claim.endpoints.lock().await;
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

    pub async fn release(&self) -> anyhow::Result<()> {
        let claim = Arc::clone(&self.claim);
        let removal = JANITOR.spawn(async move { claim.release().await }).await;
        stay_if_interrupted();
        removal?
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.claim.held.load(Ordering::SeqCst) {
            let claim = Arc::clone(&self.claim);
            let (sender, removed) = std::sync::mpsc::channel();
            JANITOR.spawn(async move {
                claim.release_if_held().await;
                sender.send(())
            });
            let _ = removed.recv();
        }
        stay_if_interrupted();
    }
}

/// The names and labels of what carries a label.
struct Inventory {
    containers: Vec<(String, HashMap<String, String>)>,
    networks: Vec<(String, HashMap<String, String>)>,
    volumes: Vec<(String, HashMap<String, String>)>,
}

impl Inventory {
    async fn take(docker: &Docker, label: String) -> anyhow::Result<Self> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![label])]));
        let all_containers =
            ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
        let (containers, networks, volumes) = try_join3(
            docker.list_containers(Some(all_containers)),
            docker.list_networks(Some(ListNetworksOptions { filters: filters.clone() })),
            docker.list_volumes(Some(ListVolumesOptions { filters })),
        )
        .await?;
        Ok(Self {
            containers: containers.into_iter().filter_map(|item| item.id.zip(item.labels)).collect(),
            networks: networks.into_iter().filter_map(|item| item.id.zip(item.labels)).collect(),
            volumes: volumes.volumes.into_iter().flatten().map(|item| (item.name, item.labels)).collect(),
        })
    }
}

async fn remove(docker: &'static Docker, rig: &str) -> anyhow::Result<()> {
    let inventory = Inventory::take(docker, format!("{RIG_LABEL}={rig}")).await?;
    let containers = inventory.containers.into_iter().map(|(name, _)| Container { docker, name });
    // One at a time, for the reason given at `Claim::endpoints`.
    let mut removals = Vec::new();
    for container in containers {
        removals.push(container.remove().await);
    }
    let (networks, volumes) = join(
        join_all(inventory.networks.iter().map(|(id, _)| docker.remove_network(id))),
        join_all(
            inventory.volumes.iter().map(|(id, _)| docker.remove_volume(id, None::<RemoveVolumeOptions>)),
        ),
    )
    .await;
    let others = networks.into_iter().chain(volumes).map(|result| Ok(found(result).map(drop)?));
    let outcome: anyhow::Result<()> = removals.into_iter().chain(others).collect();
    let is_miscounted = outcome.as_ref().is_err_and(|error| error.to_string().contains("active endpoints"));
    let note = if is_miscounted {
        " (the network left is harmless; restarting the Docker engine clears the fault)"
    } else {
        ""
    };
    outcome.with_context(|| format!("removing the rig {rig}{note}"))
}

/// Removes the rigs of processes that were killed. Starting a rig does this too.
pub async fn remove_abandoned_rigs() -> Result<()> {
    let docker = engine().await?;
    let Inventory { containers, networks, volumes } = Inventory::take(docker, OWNER_LABEL.to_owned()).await?;
    let rigs: BTreeSet<_> = [containers, networks, volumes]
        .into_iter()
        .flatten()
        .filter_map(|(_, mut labels)| labels.remove(RIG_LABEL).zip(labels.remove(OWNER_LABEL)))
        .collect();
    for (rig, owner) in rigs {
        // A failure is not this run's concern: most likely another run is removing the same rig.
        if serde_json::from_str(&owner).is_ok_and(|owner: Owner| owner.is_dead())
            && let Err(error) = remove(docker, &rig).await
        {
            tracing::debug!("{error:#}");
        }
    }
    Ok(())
}
