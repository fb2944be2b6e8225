//! From a service's definition to a running container.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bollard::models::{HostConfig, HostConfigLogConfig, PortBinding};
use futures::future::{try_join, try_join_all};
use testcontainers::core::{IntoContainerPort, Mount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerRequest, GenericImage, ImageExt};

use crate::docker::{Container, Files, Lifetime, write_to_folder};
use crate::topology::{PublishedPort, TOPOLOGY};
use crate::{Output, Plan, Result, Rig, Service};

const START_DEADLINE: Duration = Duration::from_secs(120);

impl Rig {
    pub(crate) async fn bring_up(&self, plan: &Plan) -> Result<()> {
        let lease = self.lease();
        let networks =
            TOPOLOGY.networks.iter().map(|(name, network)| lease.create_network(name, network.internal));
        let nodes = self.services().filter(|service| service.is_node());
        let volumes =
            nodes.map(|node| lease.create_volume(node.name(), plan.small_disks.get(&node).copied()));
        try_join(try_join_all(networks), try_join_all(volumes)).await?;

        for (node, name, content) in &plan.files {
            self.node(*node).write_file(name, content).await?;
        }
        // The sidecar keeps small disks mounted while their nodes are stopped.
        let keeper = (!plan.small_disks.is_empty()).then_some(Service::Curl);
        let running: BTreeSet<_> = plan.services.difference(&plan.stopped).copied().chain(keeper).collect();
        self.start(running).await
    }

    /// Creates and starts a service's container.
    pub(crate) async fn launch(&self, service: Service) -> Result<()> {
        let request = self.request(service, &TOPOLOGY.definition(service).command)?;
        self.run(service, request, &self.container(service)).await
    }

    /// Runs a command in a new container that has a service's image, files, volumes and name on the network.
    pub(crate) async fn run_in_place_of(&self, service: Service, command: &[&str]) -> Result<Output> {
        self.run_once(service, self.request(service, command)?).await
    }

    /// Runs one of the sidecar's tools where it sees a service's main process as process 1.
    pub(crate) async fn run_beside(&self, service: Service, command: &[&str]) -> Result<Output> {
        let processes = format!("container:{}", self.container(service).name);
        let request = self
            .image(Service::Curl)?
            .with_cmd(command.iter().copied())
            .with_network("none")
            .with_host_config_modifier(move |host| {
                host.pid_mode = Some(processes.clone());
                host.log_config = Some(whole_log());
            });
        self.run_once(Service::Curl, request).await
    }

    async fn run_once(&self, like: Service, request: ContainerRequest<GenericImage>) -> Result<Output> {
        let container = self.lease().container(&format!("{:08x}", rand::random::<u32>()));
        self.run(like, request, &container).await?;
        let output = container.output().await;
        self.lease().remove(&container).await?;
        Ok(output?)
    }

    pub(crate) fn image(&self, service: Service) -> Result<GenericImage> {
        let state = self.state();
        // An image id, `sha256:HEX`, splits and joins again like a name and a tag.
        let (name, tag) = state.images[&service].rsplit_once(':').context("an image has no tag")?;
        Ok(GenericImage::new(name, tag))
    }

    fn request(
        &self,
        service: Service,
        command: &[impl AsRef<str>],
    ) -> Result<ContainerRequest<GenericImage>> {
        let definition = TOPOLOGY.definition(service);
        let mut image = self.image(service)?;
        if let Some(program) = command.first() {
            // In place of the entry point, if the image has one.
            image = image.with_entrypoint(program.as_ref());
        }
        let mut request =
            image.with_cmd(command.iter().skip(1).map(AsRef::as_ref)).with_hostname(service.name());
        let networks = definition.networks.iter();
        request =
            request.with_networks(networks.map(|network| (self.lease().name_of(network), [service.name()])));
        for (name, value) in &definition.environment {
            request = request.with_env_var(name, value);
        }
        for (node, target) in definition.data_volumes().filter(|&(node, _)| self.has(node)) {
            request = request.with_mount(Mount::volume_mount(self.lease().name_of(node.name()), target));
        }
        let ports = self.ports_to_publish(service);
        for port in &ports {
            request = request.with_mapped_port(port.host, port.container.tcp());
        }
        Ok(request.with_host_config_modifier(move |host: &mut HostConfig| {
            host.dns = Some(definition.dns.clone());
            host.dns_search = Some(definition.dns_search.clone());
            host.init = Some(definition.init);
            host.log_config = Some(whole_log());
            host.publish_all_ports = Some(false);
            host.port_bindings = Some(ports.iter().map(on_loopback).collect());
        }))
    }

    /// Each port costs the engine a process, so those of absent services are left out.
    fn ports_to_publish(&self, service: Service) -> Vec<PublishedPort> {
        let ports = TOPOLOGY.definition(service).ports.iter();
        let ports = ports.filter(|port| self.has(TOPOLOGY.service_behind(port.container)));
        match self.lease().lifetime {
            Lifetime::Standing => ports.copied().collect(),
            Lifetime::ThisProcess => ports.map(|&port| PublishedPort { host: 0, ..port }).collect(),
        }
    }

    pub(crate) async fn run(
        &self,
        like: Service,
        request: ContainerRequest<GenericImage>,
        container: &Container,
    ) -> Result<()> {
        let mut request = request
            .with_container_name(&container.name)
            .with_labels(self.lease().labels())
            .with_startup_timeout(START_DEADLINE);
        if like.is_node() {
            // Its files and its volume are root's, whatever user an operator's image names.
            request = request.with_user("0:0");
        }
        let files = self.state().settings.get(&like).map(|settings| settings.files().clone());
        let creation = async move {
            // As one folder, because each copy is a slow call to the engine.
            let folder = files.as_ref().map(stage).transpose()?;
            if let Some(folder) = &folder {
                request = request.with_copy_to(".", folder.path());
            }
            // The lease removes the container by its label; the handle would do so when dropped.
            request.start().await.map(std::mem::forget).map_err(|error| anyhow!(explain(error.to_string())))
        };
        Ok(self.lease().join(creation).await.with_context(|| format!("starting {like}"))?)
    }
}

fn stage(files: &Files) -> anyhow::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    write_to_folder(files, folder.path())?;
    Ok(folder)
}

fn explain(error: String) -> String {
    if error.contains("address already in use") || error.contains("port is already allocated") {
        return format!(
            "a port that docker-compose.yml publishes is taken; stop whatever listens there ({error})"
        );
    }
    error
}

fn on_loopback(port: &PublishedPort) -> (String, Option<Vec<PortBinding>>) {
    let binding =
        PortBinding { host_ip: Some("127.0.0.1".to_owned()), host_port: Some(port.host.to_string()) };
    (format!("{}/tcp", port.container), Some(vec![binding]))
}

/// The engine's own default may rotate a log away, or send it where it cannot be read back.
pub(crate) fn whole_log() -> HostConfigLogConfig {
    let limit = HashMap::from([("max-size".to_owned(), "4g".to_owned())]);
    HostConfigLogConfig { typ: Some("json-file".to_owned()), config: Some(limit) }
}
