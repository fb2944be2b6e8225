//! A throw-away PostgreSQL server on loopback, run from the machine's own binaries.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const START_PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it stops the server and removes its files.
pub struct Server {
    pub address: SocketAddr,
    settings: Vec<String>,
    process: Option<Child>,
    folder: TempDir,
}

impl Server {
    /// A running server with no tables. Each setting is `name=value`.
    pub async fn new(address: SocketAddr, settings: &[&str]) -> Result<Self> {
        let folder = TempDir::new()?;
        chown(&folder, owner(), owner())?;
        let settings = settings.iter().map(|setting| format!("--{setting}")).collect();
        let mut server = Self { address, settings, process: None, folder };
        let mut initdb = server.command("initdb")?;
        let made = initdb
            .args(["-U", "central", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"])
            .output()?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        server.start().await?;
        Ok(server)
    }

    pub async fn start(&mut self) -> Result<()> {
        let (host, port) = (self.address.ip().to_string(), self.address.port().to_string());
        let (mut command, log) = (self.command("postgres")?, self.folder.path().join("log"));
        command.args(["-h", &host, "-p", &port, "-k", ""]).args(&self.settings);
        let process = self.process.insert(command.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?);
        let began = Instant::now();
        loop {
            let said = fs::read_to_string(&log)?;
            if said.contains("ready to accept connections") {
                return Ok(());
            }
            let may_yet_start = process.try_wait()?.is_none() && began.elapsed() < START_PATIENCE;
            ensure!(may_yet_start, "PostgreSQL did not start: {said}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn stop(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take()
            && process.try_wait()?.is_none()
        {
            kill_process(Pid::from_child(&process), Signal::INT)?;
            process.wait()?;
        }
        Ok(())
    }

    /// Puts a file in the data folder, private to the server as its keys must be.
    pub fn write_file(&self, name: &str, content: &str) -> Result<()> {
        let path = self.folder.path().join("data").join(name);
        fs::write(&path, content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(chown(&path, owner(), owner())?)
    }

    pub fn url(&self) -> String {
        Self::url_at(self.address)
    }

    /// For reaching a server through a proxy.
    pub fn url_at(address: SocketAddr) -> String {
        format!("postgres://central@{address}/postgres")
    }

    pub async fn client(&self) -> Result<Client> {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(binaries()?.join(program));
        command.current_dir(&self.folder).env("LC_ALL", "C").args(["-D", "data"]);
        if let Some(owner) = owner() {
            command.uid(owner).gid(owner);
        }
        Ok(command)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("cannot stop PostgreSQL on {}: {error}", self.address);
        }
    }
}

fn owner() -> Option<u32> {
    geteuid().is_root().then_some(NOBODY)
}

fn binaries() -> Result<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = debian.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
    folders
        .find(|folder| folder.join("initdb").exists())
        .context("PostgreSQL's server is missing: run `apt-get install postgresql`, or put initdb on PATH")
}
