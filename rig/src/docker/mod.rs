//! The Docker engine: containers, networks, volumes, and their removal.

mod archive;
mod container;
mod lease;
mod owner;

use std::time::Duration;

use bollard::Docker;
use tokio::sync::OnceCell;

pub(crate) use archive::{Files, pack, write_to_folder};
pub(crate) use container::Container;
pub use container::{Output, RunState};
pub(crate) use lease::{Lease, Lifetime};
pub use lease::{on_interrupt, remove_abandoned_rigs};

use crate::{Error, Result};

const FIRST_ANSWER_DEADLINE: Duration = Duration::from_secs(20);

/// Succeeds if a Docker engine answers. Otherwise the error says what to install.
pub async fn engine_available() -> Result<()> {
    engine().await.map(drop)
}

pub async fn engine_version() -> Result<String> {
    let version = engine().await?.version().await.map_err(anyhow::Error::from)?;
    Ok(version.version.unwrap_or_default())
}

pub(crate) async fn engine() -> Result<&'static Docker> {
    static ENGINE: OnceCell<Docker> = OnceCell::const_new();
    let connect = || async {
        let negotiation = Docker::connect_with_defaults()?.negotiate_version();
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
