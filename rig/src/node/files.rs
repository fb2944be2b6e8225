//! A node's data folder. It is read while the node is frozen, and written only while it is stopped.

use std::time::Instant;

use anyhow::Context;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::machine::{Affliction, BALLAST_FILE};
use crate::docker::Files;
use crate::error::confirm;
use crate::{EventKind, Node, Result, RunState, Sample, Service};

pub const DATA_DIR: &str = "/data";
pub const DATABASE_FILE: &str = "localdb.db";

/// A data folder at one instant, as a snapshot of a virtual machine would have it.
#[derive(Clone, PartialEq)]
pub struct Backup(Files);

impl Backup {
    pub fn file_names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// The database in it.
    pub fn sample(self) -> anyhow::Result<Sample> {
        Sample::of(self.0)
    }

    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }
}

impl std::fmt::Debug for Backup {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_map().entries(self.0.iter().map(|(name, content)| (name, content.len()))).finish()
    }
}

impl Node {
    pub async fn sample(&self) -> Result<Sample> {
        Ok(self.backup().await?.sample().with_context(|| format!("sampling {}", self.service))?)
    }

    pub async fn backup(&self) -> Result<Backup> {
        // In a task of its own, so that a caller who gives up waiting does not leave the node paused.
        let node = self.clone();
        let copy = tokio::spawn(async move {
            let _turn = node.rig.turn(node.service).await;
            node.record(EventKind::Operation, "copy the data folder", node.copy_frozen()).await
        });
        Ok(Backup(copy.await.context("copying a data folder")??))
    }

    async fn copy_frozen(&self) -> Result<Files> {
        let container = self.container();
        let files = match self.run_state().await? {
            RunState::NotCreated => {
                self.rig.sidecar().await?.download(&self.volume_path("")).await.map_err(Into::into)
            }
            RunState::Paused | RunState::Exited(_) => self.download_data().await,
            RunState::Running => {
                let began = Instant::now();
                container.pause().await?;
                let files = self.download_data().await;
                container.unpause().await?;
                let mut state = self.rig.state();
                state.longest_freeze = state.longest_freeze.max(began.elapsed());
                files
            }
        };
        let mut files = files?.context("there is no data folder")?;
        files.remove(BALLAST_FILE);
        Ok(files)
    }

    /// Goes around a ballast file, which can be a hundred times the size of the rest.
    async fn download_data(&self) -> Result<Option<Files>> {
        let container = self.container();
        if !self.rig.state().afflictions.contains(&(self.service, Affliction::Disk)) {
            return Ok(container.download(DATA_DIR).await?);
        }
        let mut files = Files::new();
        for name in self.file_names().await?.into_iter().filter(|name| name != BALLAST_FILE) {
            let within = container.download(&format!("{DATA_DIR}/{name}")).await?.unwrap_or_default();
            files.extend(within.into_iter().map(|(path, content)| match path.is_empty() {
                true => (name.clone(), content),
                false => (format!("{name}/{path}"), content),
            }));
        }
        Ok(Some(files))
    }

    /// A file by its absolute path, or its name in the data folder.
    pub async fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(match path.starts_with('/') {
            true => self.container().read_file(path).await?,
            false => self.rig.sidecar().await?.read_file(&self.volume_path(path)).await?,
        })
    }

    /// The files and folders in the data folder.
    pub async fn file_names(&self) -> Result<Vec<String>> {
        Ok(self.tool(&["ls", "-A", &self.volume_path("")]).await?.lines().map(str::to_owned).collect())
    }

    pub async fn wipe(&self) -> Result<()> {
        self.while_stopped(EventKind::Fault, "wipe", self.replace_data(&Files::new())).await
    }

    pub async fn restore(&self, backup: &Backup) -> Result<()> {
        self.while_stopped(EventKind::Fault, "restore", self.replace_data(&backup.0)).await
    }

    /// Replaces this node's data with a copy of another's, which may be running.
    pub async fn clone_of(&self, other: Service) -> Result<()> {
        let backup = self.rig.node(other).backup().await?;
        self.while_stopped(EventKind::Fault, format!("clone {other}"), self.replace_data(&backup.0)).await
    }

    pub async fn write_file(&self, name: &str, content: &[u8]) -> Result<()> {
        let files = Files::from([(name.to_owned(), content.to_vec())]);
        self.while_stopped(EventKind::Operation, format!("write {name}"), self.put_data(&files)).await
    }

    /// Removes a file or a folder.
    pub async fn remove_file(&self, name: &str) -> Result<()> {
        self.rearrange(&["rm", "-r"], &[name]).await
    }

    pub async fn rename_file(&self, from: &str, to: &str) -> Result<()> {
        self.rearrange(&["mv", "-T"], &[from, to]).await
    }

    /// Changes the database behind the node's back: triggers are off, so nothing is captured for the peer.
    pub async fn edit_database<T>(
        &self,
        edit: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send,
    ) -> Result<T> {
        let work = async {
            let mut files = self.copy_frozen().await?;
            let sample = Sample::of(files.clone())?;
            let value = edit_untriggered(sample.open()?, edit)?;
            files.retain(|name, _| !matches!(name.strip_prefix(DATABASE_FILE), Some("-wal" | "-shm")));
            files.insert(
                DATABASE_FILE.to_owned(),
                std::fs::read(sample.path()).context("reading the edited copy")?,
            );
            self.replace_data(&files).await?;
            Ok(value)
        };
        self.while_stopped(EventKind::Fault, "edit the database", work).await
    }

    async fn rearrange(&self, command: &[&str], names: &[&str]) -> Result<()> {
        let paths: Vec<_> = names.iter().map(|name| self.volume_path(name)).collect();
        let words: Vec<_> = command.iter().copied().chain(paths.iter().map(String::as_str)).collect();
        let action = [command, names].concat().join(" ");
        self.while_stopped(EventKind::Operation, action, self.tool(&words)).await.map(drop)
    }

    async fn while_stopped<T>(
        &self,
        kind: EventKind,
        action: impl Into<String>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _turn = self.stopped_turn().await?;
        self.record(kind, action, work).await
    }

    async fn replace_data(&self, files: &Files) -> Result<()> {
        self.tool(&["find", &self.volume_path(""), "-mindepth", "1", "-delete"]).await?;
        self.put_data(files).await?;
        let found = self.copy_frozen().await?;
        confirm(found == *files, "replacing the data folder", format!("it holds {:?}", Backup(found)))
    }

    async fn put_data(&self, files: &Files) -> Result<()> {
        if !files.is_empty() {
            let placed =
                files.iter().map(|(name, content)| (self.volume_path(name), content.clone())).collect();
            self.rig.sidecar().await?.upload(&placed).await?;
        }
        Ok(())
    }

    /// Runs a command in the sidecar, which has every data folder mounted.
    pub(super) async fn tool(&self, command: &[&str]) -> Result<String> {
        Ok(self.rig.sidecar().await?.exec(command).await?.checked()?)
    }

    /// Where the sidecar has a file of this node's data folder.
    pub(super) fn volume_path(&self, name: &str) -> String {
        format!("/volumes/{}/{name}", self.service)
    }
}

/// Closing the connection folds the WAL into the file.
fn edit_untriggered<T>(
    connection: Connection,
    edit: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T> {
    // Changes when another connection commits anything, be it rows, schema or a pragma.
    let version =
        |watcher: &Connection| watcher.query_row("PRAGMA data_version", [], |row| row.get::<_, i64>(0));
    let attempt = || {
        let watcher = Connection::open(connection.path().unwrap_or_default())?;
        let before = version(&watcher)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        let value = edit(&connection)?;
        rusqlite::Result::<_>::Ok((value, version(&watcher)? != before))
    };
    let (value, changed) = attempt().context("editing the database")?;
    connection.close().map_err(|(_, error)| error).context("closing the edited database")?;
    confirm(changed, "editing the database", "nothing in it changed")?;
    Ok(value)
}
