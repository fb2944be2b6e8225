//! One command of a build that is not yet trusted, in a container with no network and no volume.

use std::time::Duration;

use testcontainers::ImageExt;

use crate::docker::{Files, Lease, Lifetime, engine};
use crate::launch::whole_log;
use crate::node::CONFIG_PATH;
use crate::{A1, Error, Images, NodeSource, Output, Plan, Result, Rig};

const DEADLINE: Duration = Duration::from_secs(20);

/// How the engine's refusal to start a container reads when the program is at fault.
const PROGRAM_FAULTS: [&str; 3] =
    ["executable file not found", "exec format error", "exec: \"localdb-node\""];

impl NodeSource {
    /// Where [`Self::run_sealed`] puts the configuration.
    pub const SEALED_CONFIG: &str = CONFIG_PATH;

    /// Runs `localdb-node ARGUMENTS`. Nothing that the configuration names is within its reach.
    pub async fn run_sealed(&self, arguments: &[&str], configuration: &[u8]) -> Result<Output> {
        let plan = Plan::new([A1]).named("sealed");
        let images = Images::prepare(self).await?;
        let rig =
            Rig::new(Lease::take(engine().await?, plan.unique_name(), Lifetime::ThisProcess), &plan, images)?;
        let files = Files::from([(CONFIG_PATH.to_owned(), configuration.to_vec())]);
        rig.node(A1).with_settings(|settings| settings.add_files(files))?;

        let request = rig
            .image(A1)?
            .with_entrypoint("localdb-node")
            .with_cmd(arguments.iter().copied())
            .with_network("none")
            .with_host_config_modifier(|host| host.log_config = Some(whole_log()));
        let container = rig.container(A1);
        rig.run(A1, request, &container).await.map_err(|error| {
            match PROGRAM_FAULTS.iter().find(|fault| error.to_string().contains(*fault)) {
                Some(fault) => Error::Unrunnable(format!("the image has no localdb-node that runs: {fault}")),
                None => error,
            }
        })?;
        let output = match tokio::time::timeout(DEADLINE, container.output()).await {
            Ok(output) => Some(output?),
            // It may be the engine that is slow.
            Err(_) if !container.state().await?.is_alive() => Some(container.output().await?),
            Err(_) => None,
        };
        rig.down().await?;
        output.ok_or_else(|| {
            Error::Unrunnable(format!("`{}` did not end within {DEADLINE:?}", arguments.join(" ")))
        })
    }
}
