//! The `localdb-node` binary, run on a machine's configuration.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{Machine, PATIENCE, eventually};

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }

    /// The command failed with one line that says all of `words`.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        let is_clear =
            self.stderr.lines().count() == 1 && words.iter().all(|word| self.stderr.contains(word));
        assert!(self.code.is_some_and(|code| code != 0) && is_clear, "expected {words:?} in {self:#?}");
    }
}

/// `localdb-node run`. Dropping it kills it.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Machine {
    pub fn binary(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_localdb-node"));
        command.arg("--config").arg(self.path("node.yaml")).args(arguments).current_dir(self.path(""));
        command.env_remove("LOCALDB_LOG").stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn command(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.binary(arguments)).await
    }

    /// Returns once the process has logged that it started.
    pub async fn spawn(&self) -> Daemon {
        let log = self.path("log");
        let mut command = self.binary(&["run"]);
        let child = command.env("LOCALDB_LOG", "trace").stderr(File::create(&log).unwrap()).spawn().unwrap();
        let daemon = Daemon { child, log };
        daemon.wait_for_log(" started ").await;
        daemon
    }
}

impl Finished {
    pub async fn of(command: &mut Command) -> Self {
        let output = timeout(PATIENCE, command.output()).await.expect("the command did not end").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Daemon {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Returns the whole log.
    pub async fn wait_for_log(&self, words: &str) -> String {
        eventually(|| fs::read_to_string(&self.log).unwrap(), |log| log.contains(words)).await
    }

    /// Returns the exit code.
    pub async fn end_with(mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        timeout(PATIENCE, self.child.wait()).await.expect("the node did not end").unwrap().code()
    }
}
