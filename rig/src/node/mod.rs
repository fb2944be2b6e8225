//! One node, seen from outside.

mod api;
mod files;
mod machine;
mod sample;
mod settings;
mod status;

use serde::Serialize;
use serde_json::json;

pub use self::api::{Intake, Receipt, Reply};
pub use self::files::{Backup, DATA_DIR, DATABASE_FILE};
pub(crate) use self::machine::Affliction;
pub use self::sample::Sample;
pub use self::settings::holds_a_secret;
pub(crate) use self::settings::{CONFIG_PATH, Change, Settings};
pub use self::status::{AlarmStatus, DeploymentStatus, Health, Reason, Status, SyncStatus};
use crate::docker::{Container, Files};
use crate::{EventKind, Images, NodeSource, Output, PATIENCE, Published, Result, Rig, RunState, Service};

#[derive(Clone)]
pub struct Node {
    pub(crate) rig: Rig,
    pub(crate) service: Service,
}

impl Node {
    pub fn service(&self) -> Service {
        self.service
    }

    pub fn name(&self) -> &'static str {
        self.service.name()
    }

    pub async fn start(&self) -> Result<()> {
        self.rig.start([self.service]).await
    }

    pub async fn stop(&self) -> Result<()> {
        self.rig.stop([self.service]).await
    }

    pub async fn kill(&self) -> Result<()> {
        self.rig.kill([self.service]).await
    }

    pub async fn pause(&self) -> Result<()> {
        self.rig.pause([self.service]).await
    }

    pub async fn unpause(&self) -> Result<()> {
        self.rig.unpause([self.service]).await
    }

    pub async fn restart(&self) -> Result<()> {
        self.rig.restart([self.service]).await
    }

    pub async fn signal(&self, signal: &str) -> Result<()> {
        let work = async { Ok(self.container().signal(signal).await?) };
        self.record(EventKind::Operation, format!("send {signal}"), work).await
    }

    /// True for a paused node too.
    pub async fn is_running(&self) -> Result<bool> {
        Ok(self.run_state().await?.is_alive())
    }

    pub async fn exit_code(&self) -> Result<Option<i64>> {
        Ok(match self.run_state().await? {
            RunState::Exited(code) => Some(code),
            _ => None,
        })
    }

    /// The exit code, if the node has ended and the rig neither stopped nor killed it.
    pub async fn unbidden_exit(&self) -> Result<Option<i64>> {
        let _turn = self.rig.turn(self.service).await;
        Ok(self.exit_code().await?.filter(|_| self.rig.state().left_running.contains(&self.service)))
    }

    /// The value of a key in the node's configuration file.
    pub fn setting(&self, key: &str) -> Option<serde_json::Value> {
        self.with_settings(|settings| settings.get(key)).ok()?
    }

    /// Both streams, over all restarts.
    pub async fn logs(&self) -> Result<String> {
        self.rig.logs(self.service).await
    }

    /// Runs `localdb-node --config FILE ARGUMENTS`, in a container of its own if the node is stopped.
    pub async fn cli(&self, arguments: &[&str]) -> Result<Output> {
        let command = [&["localdb-node", "--config", CONFIG_PATH], arguments].concat();
        let work = async {
            match self.is_running().await? {
                true => Ok(self.container().exec(&command).await?),
                false => self.rig.run_in_place_of(self.service, &command).await,
            }
        };
        let what = format!("`{}` ends on {}", arguments.join(" "), self.service);
        let timeout = crate::Error::Timeout { what, waited: PATIENCE, last: "still running".to_owned() };
        let bounded = async { tokio::time::timeout(PATIENCE, work).await.unwrap_or(Err(timeout)) };
        self.record(EventKind::Operation, format!("run {}", arguments.join(" ")), bounded).await
    }

    pub async fn wait_until(&self, what: &str, done: impl FnMut(&Status) -> bool + Send) -> Result<Status> {
        crate::wait_until(&format!("{what} ({})", self.service), PATIENCE, || self.status(), done).await
    }

    pub async fn wait_until_connected(&self) -> Result<Status> {
        self.wait_until("the peer is connected", |status| status.sync.connected).await
    }

    pub async fn wait_until_cached(&self, published: &Published) -> Result<Status> {
        let what = format!("generation {} is cached", published.generation);
        self.wait_until(&what, |status| status.deployment.cached_generations.contains(&published.generation))
            .await
    }

    pub async fn wait_until_running(&self, published: &Published) -> Result<Status> {
        let what = format!("generation {} is running", published.generation);
        self.wait_until(&what, |status| status.deployment.generation == Some(published.generation)).await
    }

    pub async fn wait_until_logged(&self, text: &str) -> Result<()> {
        let missing = || async {
            let log = self.logs().await?;
            Ok((!log.contains(text)).then(|| crate::error::last_lines(&log).to_owned()))
        };
        let what = format!("{} logs {text:?}", self.service);
        crate::wait_until(&what, PATIENCE, missing, Option::is_none).await.map(drop)
    }

    /// Sets a key of the configuration file, such as `local_db.transport`, for the next start.
    pub fn set(&self, key: &str, value: impl Serialize) -> impl Future<Output = Result<()>> + Send {
        self.change([Change::Set(key.to_owned(), json!(value))])
    }

    /// Sets or unsets several keys in one replacement of the file, for a running node that reads it again.
    pub async fn set_together<const N: usize>(&self, settings: [(&str, Option<&str>); N]) -> Result<()> {
        let changes = settings.map(|(key, value)| match value {
            Some(value) => Change::Set(key.to_owned(), json!(value)),
            None => Change::Unset(key.to_owned()),
        });
        self.change(changes).await
    }

    pub async fn unset(&self, key: &str) -> Result<()> {
        self.change([Change::Unset(key.to_owned())]).await
    }

    /// Adds or replaces the file that `${secret:NAME}` reads.
    pub async fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        self.change([Change::Secret { name: name.to_owned(), value: value.to_owned() }]).await
    }

    async fn change<const N: usize>(&self, changes: [Change; N]) -> Result<()> {
        let work = async {
            let mut files = Files::new();
            for change in &changes {
                self.rig.state().overrides.push(format!("{}: later, {change}", self.service));
                files.extend(self.with_settings(|settings| settings.apply(change))??);
            }
            self.install(files).await
        };
        self.record(EventKind::Operation, changes.each_ref().map(Change::to_string).join(", "), work).await
    }

    /// Makes the next start of a stopped node run another build, on the same data.
    pub async fn switch_to(&self, source: &NodeSource) -> Result<()> {
        let work = async {
            let image = Images::prepare(source).await?.node;
            let _turn = self.stopped_turn().await?;
            let log = self.logs().await?;
            self.rig.lease().remove(&self.container()).await?;
            let mut state = self.rig.state();
            state.earlier_logs.insert(self.service, log);
            state.images.insert(self.service, image);
            Ok(())
        };
        self.record(EventKind::Operation, format!("switch to the build {source:?}"), work).await
    }

    /// Puts files into the node's container, and into any that takes its place.
    async fn install(&self, files: Files) -> Result<()> {
        let _turn = self.rig.turn(self.service).await;
        self.with_settings(|settings| settings.add_files(files.clone()))?;
        if self.run_state().await? != RunState::NotCreated {
            self.container().upload(&files).await?;
        }
        Ok(())
    }

    /// Fails if the node is running, and keeps it from starting while the guard lives.
    async fn stopped_turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let turn = self.rig.turn(self.service).await;
        match self.is_running().await? {
            true => Err(anyhow::anyhow!("{} has to be stopped first", self.service).into()),
            false => Ok(turn),
        }
    }

    pub(crate) fn with_settings<T>(&self, work: impl FnOnce(&mut Settings) -> T) -> Result<T> {
        let settings = self.rig.state().settings.get_mut(&self.service).map(work);
        Ok(settings.ok_or_else(|| anyhow::anyhow!("{} is not a node of this rig", self.service))?)
    }

    async fn run_state(&self) -> Result<RunState> {
        self.with_settings(|_| ())?;
        self.rig.run_state(self.service).await
    }

    fn container(&self) -> Container {
        self.rig.container(self.service)
    }

    fn record<T>(
        &self,
        kind: EventKind,
        action: impl Into<String>,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        self.rig.record(kind, action, std::slice::from_ref(&self.service), work)
    }
}
