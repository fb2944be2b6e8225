//! `docker-compose.yml`, as far as the rig understands it.
//!
//! A key that the rig would not act on is an error, so the rig and Compose cannot drift apart.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, bail};
use serde::Deserialize;

use crate::docker::Files;
use crate::gateway::Route;
use crate::{Service, assets};

pub(crate) static TOPOLOGY: LazyLock<Topology> = LazyLock::new(|| {
    Topology::parse(assets::text("docker-compose.yml")).expect("the compiled-in docker-compose.yml is valid")
});

#[derive(Debug, Deserialize)]
pub(crate) struct Topology {
    services: BTreeMap<Service, Definition>,
    pub networks: BTreeMap<String, Network>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Network {
    pub internal: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Definition {
    pub image: String,
    pub command: Vec<String>,
    pub depends_on: Vec<Service>,
    pub environment: BTreeMap<String, String>,
    pub networks: Vec<String>,
    pub dns: Vec<String>,
    pub dns_search: Vec<String>,
    pub init: bool,
    pub ports: Vec<PublishedPort>,
    volumes: Vec<Mount>,
}

/// `127.0.0.1:HOST:CONTAINER`
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PublishedPort {
    pub host: u16,
    pub container: u16,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
enum Mount {
    /// The data volume of a node, which has that node's name.
    Volume { node: Service, target: String },
    /// Part of the repository. The rig copies it in, so the engine need not see the host's files.
    Copied(Files),
}

impl Topology {
    fn parse(yaml: &str) -> anyhow::Result<Self> {
        let mut document: serde_yaml::Value = serde_yaml::from_str(yaml)?;
        // One pass leaves the merge key of a mapping that was itself merged in.
        document.apply_merge()?;
        document.apply_merge()?;
        let topology: Self = serde_yaml::from_value(document)?;
        if let Some(missing) = Service::ALL.iter().find(|service| !topology.services.contains_key(service)) {
            bail!("the service {missing} is missing");
        }
        Ok(topology)
    }

    pub fn definition(&self, service: Service) -> &Definition {
        &self.services[&service]
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.definition(Service::Gateway).command.iter().filter_map(|argument| argument.parse().ok())
    }

    /// The service that the host reaches through this port of the gateway.
    pub fn service_behind(&self, gateway_port: u16) -> Service {
        self.routes().find(|route| route.port == gateway_port).map_or(Service::Gateway, |route| route.to)
    }
}

impl Definition {
    pub fn data_volumes(&self) -> impl Iterator<Item = (Service, &str)> {
        self.volumes.iter().filter_map(|mount| match mount {
            Mount::Volume { node, target } => Some((*node, target.as_str())),
            Mount::Copied(_) => None,
        })
    }

    pub fn files(&self) -> Files {
        let copied = self.volumes.iter().filter_map(|mount| match mount {
            Mount::Copied(files) => Some(files.clone()),
            Mount::Volume { .. } => None,
        });
        copied.flatten().collect()
    }
}

impl TryFrom<String> for PublishedPort {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let ports = text.strip_prefix("127.0.0.1:").and_then(|ports| ports.split_once(':'));
        let (host, container) = ports.with_context(|| format!("{text} is not 127.0.0.1:HOST:CONTAINER"))?;
        Ok(Self { host: host.parse()?, container: container.parse()? })
    }
}

impl TryFrom<String> for Mount {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let (source, target) =
            text.trim_end_matches(":ro").split_once(':').with_context(|| format!("{text} has no target"))?;
        let Some(path) = source.strip_prefix("./") else {
            return Ok(Self::Volume { node: source.parse()?, target: target.to_owned() });
        };
        let files = assets::mounted(path, target);
        anyhow::ensure!(!files.is_empty(), "{source} is not compiled in: add it to assets.rs");
        Ok(Self::Copied(files))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{A1, A2, B1, B2, HISTORIAN, SQL};

    fn error_after_replacing(from: &str, to: &str) -> String {
        Topology::parse(&assets::text("docker-compose.yml").replace(from, to)).unwrap_err().to_string()
    }

    #[test]
    fn only_the_gateway_touches_the_outside() {
        for service in Service::ALL {
            let definition = TOPOLOGY.definition(service);
            let sealed = definition.networks.iter().all(|name| TOPOLOGY.networks[name].internal);
            assert_eq!(sealed && definition.ports.is_empty(), service != Service::Gateway, "{service}");
            assert_eq!(definition.dns, ["127.0.0.1"], "{service}");
        }
    }

    #[test]
    fn each_node_dials_its_own_routes() {
        for (node, targets) in [
            (A1, &[A2, SQL, HISTORIAN][..]),
            (A2, &[A1, SQL, HISTORIAN]),
            (B1, &[SQL, HISTORIAN]),
            (B2, &[SQL, HISTORIAN]),
        ] {
            let settings = assets::text(&format!("docker/nodes/{node}.yaml")).to_owned()
                + assets::secret(&format!("{node}-central-url"));
            let dialled: Vec<_> = TOPOLOGY
                .routes()
                .filter(|route| settings.contains(&format!("gateway:{}", route.port)))
                .map(|route| (route.from, route.to))
                .collect();
            assert_eq!(dialled, targets.iter().map(|&to| (Some(node), to)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn the_host_reaches_every_service_that_it_talks_to() {
        let ports = &TOPOLOGY.definition(Service::Gateway).ports;
        let reached: Vec<_> = ports.iter().map(|port| TOPOLOGY.service_behind(port.container)).collect();
        assert_eq!(reached, [Service::Gateway, A1, A2, B1, B2, SQL, HISTORIAN]);
    }

    #[test]
    fn what_the_rig_would_not_honour_is_refused() {
        assert!(error_after_replacing("init: true", "privileged: true").contains("privileged"));
        assert!(error_after_replacing("127.0.0.1:19001", "19001").contains("not 127.0.0.1:HOST:CONTAINER"));
        assert!(error_after_replacing("./docker/secrets", "./docker/secret").contains("not compiled in"));
    }
}
