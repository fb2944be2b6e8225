//! A running set of services.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::try_join_all;
use parking_lot::{Mutex, MutexGuard};

use crate::docker::{Container, Lease, engine};
use crate::node::{Affliction, Settings};
use crate::topology::TOPOLOGY;
use crate::{
    A1, A2, Central, Event, Historian, Images, Inputs, Link, Node, Output, PATIENCE, Plan, Result, RunState,
    Service, wait_until,
};

const CURL_DEADLINE_SECONDS: &str = "20";

/// Dropping the last handle to a rig removes its containers, networks and volumes.
#[derive(Clone)]
pub struct Rig(Arc<Shared>);

struct Shared {
    lease: Lease,
    services: BTreeSet<Service>,
    /// Keeps two verbs from changing one container at once, such as a sample and a kill.
    turns: BTreeMap<Service, tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub inputs: Inputs,
    pub history: Vec<Event>,
    pub overrides: Vec<String>,
    pub images: BTreeMap<Service, String>,
    pub host_ports: BTreeMap<Service, u16>,
    pub settings: BTreeMap<Service, Settings>,
    /// Logs of containers that have been replaced.
    pub earlier_logs: BTreeMap<Service, String>,
    /// Stopped by the rig, so a request certainly cannot reach them.
    pub halted: BTreeSet<Service>,
    /// Nodes that this process started and has not ended, so an exit is their own doing.
    pub left_running: BTreeSet<Service>,
    pub longest_freeze: Duration,
    pub has_hurt_a_disk: bool,
    /// Clock offsets in seconds, of nodes that have not run since they were set.
    pub unconfirmed_skews: BTreeMap<Service, i64>,
    /// What `heal` may have to undo.
    pub afflictions: BTreeSet<(Service, Affliction)>,
}

impl Rig {
    pub(crate) const STANDING_NAME: &str = "localdb-rig";

    pub(crate) fn new(lease: Lease, plan: &Plan, images: Images) -> Result<Self> {
        let rig = Self::with_services(lease, plan.services.clone())?;
        for service in Service::ALL {
            let name = &TOPOLOGY.definition(service).image;
            let image = images
                .by_name()
                .into_iter()
                .find(|(known, _)| format!("{known}:{}", Images::COMPOSE_TAG) == *name);
            let (_, image) = image.with_context(|| format!("the rig builds no image called {name}"))?;
            rig.state().images.insert(service, image.to_owned());
        }
        rig.state().inputs = plan.inputs.clone();
        rig.state().halted.clone_from(&plan.stopped);
        for (node, change) in &plan.changes {
            rig.node(*node).with_settings(|settings| settings.apply(change))??;
        }
        Ok(rig)
    }

    fn with_services(lease: Lease, services: BTreeSet<Service>) -> Result<Self> {
        let mut state = State::default();
        for &node in services.iter().filter(|service| service.is_node()) {
            state.settings.insert(node, Settings::shipped(node)?);
        }
        let turns = Service::ALL.map(|service| (service, tokio::sync::Mutex::new(()))).into();
        Ok(Self(Arc::new(Shared { lease, services, turns, state: Mutex::new(state) })))
    }

    /// The rig that `localdb-rig up` left running, if there is one.
    pub async fn standing() -> Result<Option<Self>> {
        let lease = Lease::borrow(engine().await?, Self::STANDING_NAME.to_owned());
        let rig = Self::with_services(lease, Service::ALL.into())?;
        for service in Service::ALL {
            let Some(image) = rig.container(service).image().await? else { return Ok(None) };
            let mut state = rig.state();
            state.images.insert(service, image);
            if service.is_node() {
                // Another process may have caused any of them.
                state
                    .afflictions
                    .extend([Affliction::Clock, Affliction::Disk, Affliction::Io].map(|a| (service, a)));
            }
        }
        rig.find_host_ports().await?;
        Ok(Some(rig))
    }

    /// Removes the standing rig, or whatever is left of it.
    pub async fn remove_standing() -> Result<()> {
        Ok(Lease::borrow(engine().await?, Self::STANDING_NAME.to_owned()).release().await?)
    }

    /// Leaves the standing rig running when this process ends.
    pub fn keep(&self) {
        self.0.lease.keep();
    }

    pub async fn down(self) -> Result<()> {
        Ok(self.0.lease.release().await?)
    }

    /// The value of the `localdb.rig` label on everything that belongs to this rig.
    pub fn name(&self) -> &str {
        self.0.lease.rig()
    }

    pub fn runs(&self, images: &Images) -> bool {
        self.state().images.values().all(|image| images.by_name().iter().any(|(_, wanted)| wanted == image))
    }

    pub fn node(&self, node: Service) -> Node {
        Node { rig: self.clone(), service: node }
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.services().filter(|service| service.is_node()).map(|node| self.node(node)).collect()
    }

    pub fn central(&self) -> Central {
        Central { rig: self.clone() }
    }

    pub fn historian(&self) -> Historian {
        Historian { rig: self.clone() }
    }

    /// The link between a node and its peer, SQL or the historian. The order matters only to [`Link::one_way`].
    pub fn link(&self, from: Service, to: Service) -> Link {
        Link { rig: self.clone(), from, to }
    }

    /// Waits until the replicated pair is connected and has settled who is Primary.
    pub async fn primary_and_standby(&self) -> Result<(Node, Node)> {
        let role = |node| async move { self.node(node).status().await.map(|s| (s.role, s.sync.connected)) };
        let roles = wait_until(
            "site-a is connected, with one primary and one secondary",
            PATIENCE,
            || try_join_all([role(A1), role(A2)]),
            |roles| ["primary", "secondary"].iter().all(|&role| roles.contains(&(role.to_owned(), true))),
        );
        let (primary, standby) = if roles.await?[0].0 == "primary" { (A1, A2) } else { (A2, A1) };
        Ok((self.node(primary), self.node(standby)))
    }

    /// Fetches a URL from inside the network. Code 7 is a refused connection, and 22 an HTTP error.
    pub async fn curl(&self, url: &str) -> Result<Output> {
        let command = ["curl", "-sS", "--fail-with-body", "--max-time", CURL_DEADLINE_SECONDS, "--url", url];
        Ok(self.sidecar().await?.exec(&command).await?)
    }

    /// Makes a gRPC call with no key and no message from inside the network. The output is the answer's headers.
    pub async fn knock(&self, url: &str) -> Result<Output> {
        let curl = [
            "curl",
            "-sS",
            "--max-time",
            CURL_DEADLINE_SECONDS,
            "--dump-header",
            "-",
            "--output",
            "/dev/null",
        ];
        let grpc =
            ["--http2-prior-knowledge", "--request", "POST", "--header", "content-type: application/grpc"];
        Ok(self.sidecar().await?.exec(&[&curl[..], &grpc, &["--url", url]].concat()).await?)
    }

    /// The longest that a node may have been paused to have its files copied.
    pub fn longest_freeze(&self) -> Duration {
        self.state().longest_freeze
    }

    /// Whether a node's disk has been filled, or its I/O broken.
    pub fn has_hurt_a_disk(&self) -> bool {
        self.state().has_hurt_a_disk
    }

    /// Both streams, over all restarts.
    pub async fn logs(&self, service: Service) -> Result<String> {
        let current = self.container(service).logs().await?;
        Ok(self.state().earlier_logs.get(&service).cloned().unwrap_or_default() + &current)
    }

    /// How the nodes' configurations have been changed since the rig started, in words that hold no secret.
    pub fn overrides(&self) -> Vec<String> {
        self.state().overrides.clone()
    }

    /// Every secret that a node has been given. None of them belongs in a log.
    pub fn secrets(&self) -> Vec<String> {
        let given: BTreeSet<_> = self.state().settings.values().flat_map(Settings::secrets_ever).collect();
        given.into_iter().chain([crate::central::password()]).collect()
    }

    pub async fn run_state(&self, service: Service) -> Result<RunState> {
        Ok(self.container(service).state().await?)
    }

    /// The port on 127.0.0.1 at which the host reaches a service.
    pub fn host_port(&self, service: Service) -> Result<u16> {
        self.require(service)?;
        let port = self.state().host_ports.get(&service).copied();
        Ok(port.with_context(|| format!("the gateway publishes no port for {service}; is it running?"))?)
    }

    pub(crate) fn url(&self, service: Service, path: &str) -> Result<String> {
        Ok(format!("http://127.0.0.1:{}{path}", self.host_port(service)?))
    }

    pub(crate) async fn find_host_ports(&self) -> Result<()> {
        let ports = self.container(Service::Gateway).published_ports().await?;
        self.state().host_ports =
            ports.into_iter().map(|(port, host)| (TOPOLOGY.service_behind(port), host)).collect();
        Ok(())
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = Service> {
        self.0.services.iter().copied()
    }

    pub(crate) fn has(&self, service: Service) -> bool {
        self.0.services.contains(&service)
    }

    pub(crate) fn require(&self, service: Service) -> Result<()> {
        if self.has(service) || service == Service::Curl {
            return Ok(());
        }
        Err(anyhow!("{service} is not part of this rig").into())
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.0.lease
    }

    pub(crate) fn container(&self, service: Service) -> Container {
        self.0.lease.container(service.name())
    }

    pub(crate) async fn turn(&self, service: Service) -> tokio::sync::MutexGuard<'_, ()> {
        self.0.turns[&service].lock().await
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}
