//! What a rig is to consist of.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use crate::docker::{Lease, Lifetime, engine};
use crate::node::{Change, Settings};
use crate::{Images, Inputs, NodeSource, Result, Rig, Service, remove_abandoned_rigs};

/// Some of the compose file's services, and how their nodes differ from the shipped configuration.
#[derive(Clone)]
pub struct Plan {
    name: String,
    pub(crate) inputs: Inputs,
    pub(crate) services: BTreeSet<Service>,
    pub(crate) stopped: BTreeSet<Service>,
    pub(crate) changes: Vec<(Service, Change)>,
    pub(crate) files: Vec<(Service, String, Vec<u8>)>,
    pub(crate) small_disks: BTreeMap<Service, u64>,
}

impl Plan {
    /// The gateway is always there, and the curl sidecar starts when it is first needed.
    pub fn new(services: impl IntoIterator<Item = Service>) -> Self {
        Self {
            name: "rig".to_owned(),
            inputs: Inputs::default(),
            services: services.into_iter().chain([Service::Gateway]).collect(),
            stopped: BTreeSet::new(),
            changes: Vec::new(),
            files: Vec::new(),
            small_disks: BTreeMap::new(),
        }
    }

    /// The name shows in the names of containers.
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(32).collect();
        self
    }

    pub fn node_source(mut self, source: NodeSource) -> Self {
        self.inputs.node = source;
        self
    }

    pub fn inputs(mut self, inputs: Inputs) -> Self {
        self.inputs = inputs;
        self
    }

    pub fn has(&self, service: Service) -> bool {
        self.services.contains(&service)
    }

    /// Whether the plan sets or unsets this key of a node, or the key's whole section.
    pub fn decides(&self, node: Service, key: &str) -> bool {
        let section = key.split('.').next();
        self.changes.iter().any(|(changed, change)| match change {
            Change::Set(name, _) | Change::Unset(name) => {
                *changed == node && (name == key || Some(name.as_str()) == section)
            }
            Change::Secret { .. } => false,
        })
    }

    /// Sets a key of a node's configuration, such as `local_db.max_oplog_entries`.
    pub fn set(self, node: Service, key: &str, value: impl Serialize) -> Self {
        self.change([node], Change::Set(key.to_owned(), json!(value)))
    }

    pub fn unset(self, node: Service, key: &str) -> Self {
        self.change([node], Change::Unset(key.to_owned()))
    }

    pub fn set_all(self, key: &str, value: impl Serialize) -> Self {
        let value: Value = json!(value);
        self.change_all(Change::Set(key.to_owned(), value))
    }

    pub fn unset_all(self, key: &str) -> Self {
        self.change_all(Change::Unset(key.to_owned()))
    }

    /// Adds or replaces the file that `${secret:NAME}` reads.
    pub fn secret(self, node: Service, name: &str, value: &str) -> Self {
        self.change([node], Change::Secret { name: name.to_owned(), value: value.to_owned() })
    }

    fn change_all(self, change: Change) -> Self {
        let nodes: Vec<_> = self.services.iter().copied().filter(|service| service.is_node()).collect();
        self.change(nodes, change)
    }

    fn change(mut self, nodes: impl IntoIterator<Item = Service>, change: Change) -> Self {
        self.changes.extend(nodes.into_iter().map(|node| (node, change.clone())));
        self
    }

    /// Puts a file in a node's data folder before its first start.
    pub fn file(mut self, node: Service, name: &str, content: Vec<u8>) -> Self {
        self.files.push((node, name.to_owned(), content));
        self
    }

    /// Makes a node's data folder a file system of this size, which outlives the node's restarts.
    pub fn small_disk(mut self, node: Service, bytes: u64) -> Self {
        self.small_disks.insert(node, bytes);
        self
    }

    /// Makes a service part of the rig, but leaves starting it to the caller.
    pub fn stopped(mut self, service: Service) -> Self {
        self.services.insert(service);
        self.stopped.insert(service);
        self
    }

    /// How the nodes differ from the shipped ones, in words that hold no secret.
    pub fn overrides(&self) -> Vec<String> {
        let changes = self.changes.iter().map(|(node, change)| format!("{node}: {change}"));
        let files = self.files.iter().map(|(node, name, _)| format!("{node}: add the file {name}"));
        let disks = self.small_disks.iter().map(|(node, bytes)| format!("{node}: a disk of {bytes} bytes"));
        changes.chain(files).chain(disks).collect()
    }

    /// What [`Rig::secrets`] will give at the start, for use if that fails.
    pub fn secrets(&self) -> Vec<String> {
        let of_node = |node: Service| {
            let mut settings = Settings::shipped(node).ok()?;
            for (_, change) in self.changes.iter().filter(|(changed, _)| *changed == node) {
                settings.apply(change).ok()?;
            }
            Some(settings.secrets_ever().collect::<Vec<_>>())
        };
        let nodes = self.services.iter().copied().filter(|service| service.is_node());
        nodes.filter_map(of_node).flatten().chain([crate::central::password()]).collect()
    }

    /// Returns when every service answers. The pair may not have connected yet.
    pub async fn start(self) -> Result<Rig> {
        let name = self.unique_name();
        self.start_as(name, Lifetime::ThisProcess).await
    }

    /// Like [`Plan::start`], but gives the rig even if it did not come up, so that its logs can be kept.
    pub async fn try_to_start(self) -> Result<(Rig, Result<()>)> {
        let rig = self.empty_rig(self.unique_name(), Lifetime::ThisProcess).await?;
        let started = rig.bring_up(&self).await;
        Ok((rig, started))
    }

    pub(crate) fn unique_name(&self) -> String {
        format!("localdb-{}-{:08x}", self.name, rand::random::<u32>())
    }

    /// Starts the one standing rig, on the compose file's fixed ports. It outlives this process after
    /// [`Rig::keep`], and [`Rig::standing`] finds it again.
    pub async fn start_standing(self) -> Result<Rig> {
        Rig::remove_standing().await?;
        self.start_as(Rig::STANDING_NAME.to_owned(), Lifetime::Standing).await
    }

    async fn start_as(self, name: String, lifetime: Lifetime) -> Result<Rig> {
        let rig = self.empty_rig(name, lifetime).await?;
        rig.bring_up(&self).await?;
        Ok(rig)
    }

    async fn empty_rig(&self, name: String, lifetime: Lifetime) -> Result<Rig> {
        let images = Images::prepare(&self.inputs.node).await?;
        remove_abandoned_rigs().await?;
        Rig::new(Lease::take(engine().await?, name, lifetime), self, images)
    }
}
