//! The Docker engine: containers, networks, volumes, and their removal.

mod archive;
mod container;
mod endpoints;
mod janitor;
mod lease;
mod owner;
mod removal;

use std::time::Duration;

use bollard::Docker;
use testcontainers::core::client::docker_client_instance;
use tokio::sync::OnceCell;

pub(crate) use archive::{Files, pack, write_to_folder};
pub(crate) use container::Container;
pub use container::{Output, RunState};
pub use janitor::on_interrupt;
pub(crate) use lease::{Lease, Lifetime};
pub use removal::remove_abandoned_rigs;

use crate::{Error, Result};

const FIRST_ANSWER_DEADLINE: Duration = Duration::from_secs(20);

/// Succeeds if a Docker engine answers. Otherwise the error says what to install.
pub async fn engine_available() -> Result<()> {
    engine().await.map(drop)
}

pub async fn engine_version() -> Result<String> {
    let answer = tokio::time::timeout(FIRST_ANSWER_DEADLINE, engine().await?.version()).await;
    let version = answer.map_err(|error| Error::NoEngine(error.to_string()))?.map_err(anyhow::Error::from)?;
    Ok(version.version.unwrap_or_default())
}

/// Why a test harness should mark the tests that need an engine as ignored, if it should.
///
/// nextest lists the tests once and then starts a process for each, whose skip it would count as a pass.
pub async fn reason_to_ignore_live_tests(is_listing: bool) -> Option<Error> {
    let is_set = |name| std::env::var(name).is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"));
    if is_set("LOCALDB_REQUIRE_DOCKER") || is_set("CI") || (is_set("NEXTEST") && !is_listing) {
        return None;
    }
    engine_available().await.err()
}

/// The client is testcontainers' own, since bollard by itself may choose another engine.
pub(crate) async fn engine() -> Result<&'static Docker> {
    static ENGINE: OnceCell<Docker> = OnceCell::const_new();
    let connect = || async {
        let negotiation = async { anyhow::Ok(docker_client_instance().await?.negotiate_version().await?) };
        anyhow::Ok(tokio::time::timeout(FIRST_ANSWER_DEADLINE, negotiation).await??)
    };
    ENGINE.get_or_try_init(connect).await.map_err(|error| Error::NoEngine(error.root_cause().to_string()))
}

/// Turns the engine's "no such thing" into `None`.
pub(crate) fn found<T>(
    result: Result<T, bollard::errors::Error>,
) -> Result<Option<T>, bollard::errors::Error> {
    match result {
        Err(bollard::errors::Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
