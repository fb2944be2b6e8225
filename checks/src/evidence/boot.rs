//! What a node is running: what it says, what it serves, and what it put on disk for the server beside it.

use localdb_rig::{Artifact, Node, Published, Result};
use serde::{Deserialize, Serialize};

use crate::verdict::{Judgement, require};

const ARTIFACT_PATH: &str = "/run/artifact";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Boot {
    pub state: String,
    pub fell_back: bool,
    pub health: String,
    pub reported_sha256: Option<String>,
    pub served_sha256: Option<String>,
    pub file_sha256: Option<String>,
}

impl Boot {
    /// Waits until the node has decided what to run, whatever it decides.
    pub async fn of(node: &Node) -> Result<Self> {
        let status = node.wait_until("it has booted", |status| status.deployment.state != "starting").await?;
        Ok(Self {
            state: status.deployment.state,
            fell_back: status.deployment.fell_back,
            health: status.health.status,
            reported_sha256: status.deployment.sha256,
            served_sha256: node.artifact().await?.map(|artifact| artifact.sha256()),
            file_sha256: node.read_file(ARTIFACT_PATH).await?.map(|bytes| Artifact::from(bytes).sha256()),
        })
    }

    pub fn runs(&self, published: &Published, state: &str, clause: &'static str) -> Judgement<()> {
        require!(self.state == state, clause, "the state is {}, not {state}", self.state);
        let hashes = [
            ("reports", &self.reported_sha256),
            ("serves", &self.served_sha256),
            ("wrote", &self.file_sha256),
        ];
        for (verb, sha256) in hashes {
            let sha256 = sha256.as_deref().unwrap_or("nothing");
            require!(
                sha256 == published.sha256,
                clause,
                "it {verb} {sha256:.12}, not {:.12}",
                published.sha256
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::examples::{boot, published};
    use crate::verdict::broken;

    #[test]
    fn the_nodes_word_is_not_enough() {
        let honest = boot("current", &published(1));
        assert_eq!(honest.runs(&published(1), "current", "runs it"), Ok(()));

        let boastful = Boot { file_sha256: Some(published(2).sha256), ..honest };
        assert_eq!(broken(boastful.runs(&published(1), "current", "runs it")), "runs it");
    }
}
