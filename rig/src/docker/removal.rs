//! Removing whatever carries a rig's label.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use bollard::Docker;
use bollard::query_parameters::{
    ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions,
};
use futures::future::{join, join_all, try_join3};

use super::endpoints::Endpoints;
use super::owner::Owner;
use super::{Container, engine, found};
use crate::{Result, Service};

pub(super) const RIG_LABEL: &str = "localdb.rig";
pub(super) const OWNER_LABEL: &str = "localdb.owner";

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

pub(super) async fn remove_rig(docker: &'static Docker, rig: &str) -> anyhow::Result<()> {
    let inventory = Inventory::take(docker, format!("{RIG_LABEL}={rig}")).await?;
    let endpoints = &Endpoints::default();
    let remove = |(name, _)| async move {
        let _turn = endpoints.leaving().await;
        Container { docker, name }.remove().await
    };
    // The others look up the gateway, and it looks up whom they dial. The engine waits out a look-up that nobody
    // is left to answer, for 4 s, before it lets the asking container go.
    let gateway = Container { docker, name: format!("{rig}-{}", Service::Gateway) }.id().await?;
    let (last, first): (Vec<_>, Vec<_>) =
        inventory.containers.into_iter().partition(|(id, _)| Some(id) == gateway.as_ref());
    let mut removals = join_all(first.into_iter().map(remove)).await;
    removals.extend(join_all(last.into_iter().map(remove)).await);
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
            && let Err(error) = remove_rig(docker, &rig).await
        {
            tracing::debug!("{error:#}");
        }
    }
    Ok(())
}
