//! One server: a folder, a configuration file, and the node that runs from them.

use std::fs;
use std::path::PathBuf;

use localdb_node::config::Config;
use localdb_node::deployment::cache::Cache;
use localdb_node::deployment::{DeploymentState, DeploymentStatus};
use localdb_node::engine::{self, LocalDb};
use localdb_node::node::{Driver, Status};
use localdb_node::running::Node;
use reqwest::{Method, RequestBuilder, Response};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Postgres, artifact, deployment, eventually, unused_address};

pub const CLUSTER: &str = "site-a";

pub struct Machine {
    node: Option<Node>,
    settings: Value,
    folder: TempDir,
}

impl Machine {
    /// Configured and not started.
    pub fn new(name: &str) -> Self {
        let _ = localdb_node::crypto::provider().as_ref().clone().install_default();
        let folder = tempfile::Builder::new().prefix("localdb node ").tempdir().unwrap();
        let mut machine = Self { node: None, settings: json!({ "secrets_dir": "." }), folder };
        machine.set("node.name", name).set("node.cluster_id", CLUSTER);
        machine.set("http.listen", unused_address().to_string()).set("central.artifact_path", "run/artifact");
        machine
    }

    pub fn with_central(name: &str, central: &Postgres) -> Self {
        let mut machine = Self::new(name);
        machine.set("central.url", central.url());
        machine
    }

    /// Changes a setting in the configuration file.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        *key.split('.').fold(&mut self.settings, |settings, name| &mut settings[name]) = value.into();
        self.write("node.yaml", serde_yaml::to_string(&self.settings).unwrap());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.path(name)).ok()
    }

    /// The names in one of the machine's folders, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn config(&self) -> Config {
        Config::load(self.path("node.yaml")).unwrap()
    }

    /// With no central to wait for, it also waits for the boot, so that a test's writes come after that.
    pub async fn start(&mut self) -> &mut Self {
        let config = self.config();
        let has_central = config.central.url.is_some();
        self.node = Some(Node::start(config).await.unwrap());
        self.wait_for(|status| has_central || status.deployment.state != DeploymentState::Starting).await;
        self
    }

    pub async fn stop(&mut self) -> &mut Self {
        let node = self.node.take().unwrap();
        let addresses = [Some(node.http_address()), node.parts().config.local_db.sync_listen()];
        node.shutdown().await;
        // A process that another test is spawning holds copies of our sockets until it has executed.
        for address in addresses.into_iter().flatten() {
            eventually(|| std::net::TcpStream::connect(address), Result::is_err).await.unwrap_err();
        }
        self
    }

    pub fn node(&self) -> &Node {
        self.node.as_ref().expect("the node is not running")
    }

    pub fn driver(&self) -> &Driver {
        self.node().parts().driver.as_ref().expect("the node has no driver role")
    }

    pub fn db(&self) -> &LocalDb {
        &self.driver().db
    }

    /// Writes to the running node's database, as damage or a lagging peer would.
    pub fn execute(&self, sql: &str) {
        self.db().execute_batch(sql).unwrap();
    }

    pub fn count(&self, select: &str) -> i64 {
        self.db()
            .read(|reader| Ok::<_, engine::Error>(reader.query_row(select, [], |row| row.get(0))?))
            .unwrap()
    }

    pub fn cache(&self) -> Cache {
        Cache::new(self.db().clone(), CLUSTER)
    }

    /// Puts a generation straight into the cache, with no central.
    pub fn store(&self, generation: i64, bytes: &[u8]) {
        self.cache().store(&deployment(generation), &artifact(bytes)).unwrap();
    }

    pub async fn wait_for(&self, accept: impl Fn(&Status) -> bool) -> Status {
        eventually(|| self.node().status(), accept).await
    }

    pub async fn wait_for_state(&self, state: DeploymentState) -> DeploymentStatus {
        self.wait_for(|status| status.deployment.state == state).await.deployment
    }

    /// Until the node runs the first of these generations as current, and has cached exactly these.
    pub async fn wait_until_cached(&self, generations: &[i64]) -> DeploymentStatus {
        let is_settled = |Status { deployment, .. }: &Status| {
            deployment.state == DeploymentState::Current
                && deployment.generation == Some(generations[0])
                && deployment.cached_generations == generations
        };
        self.wait_for(is_settled).await.deployment
    }

    /// The codes of the present health reasons.
    pub fn reasons(&self) -> Vec<String> {
        self.node().status().health.reasons.into_iter().map(|reason| reason.code).collect()
    }

    pub async fn wait_for_reason(&self, code: &str) -> Status {
        self.wait_for(|status| status.health.reasons.iter().any(|reason| reason.code == code)).await
    }

    pub fn request_without_token(&self, method: Method, path: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.request(method, format!("http://{}{path}", self.config().http.listen))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_without_token(method, path).bearer_auth(self.config().token().unwrap().expose_secret())
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().await.unwrap()
    }
}
