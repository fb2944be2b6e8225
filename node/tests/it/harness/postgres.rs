//! A throw-away PostgreSQL server on loopback, run from the machine's own binaries.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use localdb_node::deployment::{CENTRAL_SCHEMA, Central, CentralUrl};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{CLUSTER, artifact, eventually, unused_address};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub address: SocketAddr,
    server: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    /// Running, with central's schema.
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        chown(&folder, owner(), owner()).unwrap();
        let mut postgres = Self { address: unused_address(), server: None, folder };
        let mut initdb = postgres.command("initdb");
        let made = initdb.args([
            "-D",
            "data",
            "-U",
            "central",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]);
        let made = made.output().unwrap();
        assert!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        postgres.start().await;
        postgres.execute(CENTRAL_SCHEMA).await;
        postgres
    }

    pub async fn start(&mut self) {
        let (host, port, log) =
            (self.address.ip().to_string(), self.address.port().to_string(), self.path("log"));
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", &host, "-p", &port, "-k", "", "-F", "-c", "shared_buffers=8MB"]);
        self.server =
            Some(command.stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap());
        eventually(|| fs::read_to_string(&log).unwrap(), |log| log.contains("ready to accept connections"))
            .await;
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::INT).unwrap();
            server.wait().unwrap();
        }
    }

    pub async fn restart_with_tls(&mut self, certificate_pem: &str, key_pem: &str) {
        for (name, pem) in [("data/server.crt", certificate_pem), ("data/server.key", key_pem)] {
            fs::write(self.path(name), pem).unwrap();
            fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600)).unwrap();
            chown(self.path(name), owner(), owner()).unwrap();
        }
        self.execute("ALTER SYSTEM SET ssl = on").await;
        self.stop();
        self.start().await;
    }

    pub fn url(&self) -> String {
        Self::url_at(self.address)
    }

    pub fn url_at(address: SocketAddr) -> String {
        format!("postgres://central@{address}/postgres")
    }

    pub async fn central(&self, cluster_id: &str) -> Central {
        Central::connect(&CentralUrl::parse(&self.url(), |path| path.into()).unwrap(), cluster_id)
            .await
            .unwrap()
    }

    /// Returns the generation.
    pub async fn publish(&self, bytes: &[u8]) -> i64 {
        self.central(CLUSTER).await.publish("release", "revision", &artifact(bytes)).await.unwrap()
    }

    pub async fn client(&self) -> tokio_postgres::Client {
        let (client, connection) = tokio_postgres::connect(&self.url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub async fn execute(&self, sql: &str) {
        self.client().await.batch_execute(sql).await.unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(binaries().join(program));
        command.current_dir(&self.folder).env("LC_ALL", "C");
        if let Some(owner) = owner() {
            command.uid(owner).gid(owner);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn owner() -> Option<u32> {
    geteuid().is_root().then_some(NOBODY)
}

fn binaries() -> PathBuf {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = debian.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
    folders
        .find(|folder| folder.join("initdb").exists())
        .expect("this test needs PostgreSQL's server: `apt-get install postgresql`, or put initdb on PATH")
}
