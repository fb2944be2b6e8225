//! The first seconds of a run: is the build a node, and does it accept the configurations?

use anyhow::anyhow;
use futures::future::join_all;
use localdb_rig::{A1, Error, Images, NodeSource, Output, Plan};

use super::configuration::Configuration;
use super::{Subject, pairing};
use crate::evidence::logs;
use crate::report::Fingerprint;

const MAX_QUOTE_CHARS: usize = 600;

/// Why no check is run.
pub enum Refusal {
    /// The fault of the build or of a configuration.
    Rejected(String),
    Undecided(anyhow::Error),
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::Undecided(error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if error.is_inconclusive() {
            Self::Undecided(error.into())
        } else {
            Self::Rejected(error.to_string())
        }
    }
}

/// Makes the build's image, and says what went into it.
pub async fn identify(role: &str, build: &NodeSource) -> Result<Fingerprint, Refusal> {
    let images = Images::prepare(build).await.map_err(|error| blame(role, error))?;
    let name = match build {
        NodeSource::Beside => "the localdb-node beside the gate".to_owned(),
        NodeSource::Binary(path) => path.display().to_string(),
        NodeSource::Image(reference) => format!("the image {reference}"),
    };
    let sha256 = images.node_sha256.unwrap_or_else(|| images.node.trim_start_matches("sha256:").to_owned());
    Ok(Fingerprint { role: role.into(), name, sha256, bytes: None, version: None })
}

/// The version that the build gives, if it calls itself a node.
pub async fn version(role: &str, build: &NodeSource) -> Result<String, Refusal> {
    let output = build.run_sealed(&["--version"], b"").await.map_err(|error| blame(role, error))?;
    let version = output.stdout.trim().strip_prefix("localdb-node ").filter(|_| output.code == 0);
    version
        .map(quote)
        .ok_or_else(|| blame(role, Error::Unrunnable(format!("`--version` {}", ending(&output)))))
}

/// The build must start, and answer as a node.
pub async fn try_out(role: &str, build: &NodeSource) -> Result<(), Refusal> {
    let attempt = async {
        let rig = Plan::new([A1]).named("admission").node_source(build.clone()).start().await?;
        rig.node(A1).status().await?;
        rig.down().await
    };
    attempt.await.map_err(|error| blame(role, error))
}

fn blame(role: &str, error: Error) -> Refusal {
    match error.into() {
        Refusal::Rejected(reason) => {
            let reason = logs::redact(&reason, &Plan::new([A1]).secrets());
            Refusal::Rejected(format!("the {} is not a working localdb-node: {reason}", role.to_lowercase()))
        }
        undecided => undecided,
    }
}

impl Subject {
    pub(crate) async fn admit_configurations(&self) -> Result<(), Refusal> {
        let verdicts = join_all(self.configurations.iter().map(|file| check(&self.inputs.node, file))).await;
        verdicts.into_iter().collect::<Result<(), _>>()?;
        pairing::fault(&self.configurations).map_or(Ok(()), |fault| Err(Refusal::Rejected(fault)))
    }
}

/// The file itself is the judge of its form. Its values are judged in the portable copy, because the
/// file may fail here only for want of the plant's secrets.
async fn check(build: &NodeSource, file: &Configuration) -> Result<(), Refusal> {
    let portable = file.portable();
    let (original, copy) = tokio::try_join!(objection(build, &file.bytes), async {
        match &portable {
            Some(portable) => objection(build, portable.as_bytes()).await,
            None => Ok(None),
        }
    })?;
    // The copy has no comments, and so may be within a limit that the file is not.
    let is_about_form = |reason: &String| {
        [" at line ", "larger than the limit", "nested too deeply"].iter().any(|it| reason.contains(it))
    };
    let reason = match original {
        Some(reason)
            if portable.is_none() || is_about_form(&reason) || copy.as_ref().is_some_and(is_about_form) =>
        {
            reason
        }
        None if portable.is_none() => {
            return Err(anyhow!("the build accepts {}, but this gate cannot read it", file.name).into());
        }
        _ => match copy {
            Some(reason) => reason,
            None => return Ok(()),
        },
    };
    Err(Refusal::Rejected(format!(
        "the node refuses {}: {}",
        file.name,
        quote(&file.without_secrets(&reason))
    )))
}

async fn objection(build: &NodeSource, configuration: &[u8]) -> Result<Option<String>, Refusal> {
    let path = NodeSource::SEALED_CONFIG;
    let Output { code, stderr, .. } =
        build.run_sealed(&["--config", path, "check-config"], configuration).await?;
    Ok((code != 0).then(|| stderr.trim().trim_start_matches("error: ").replace(&format!("{path}: "), "")))
}

fn ending(Output { code, stdout, stderr }: &Output) -> String {
    let first_line = stdout.lines().chain(stderr.lines()).next().unwrap_or_default();
    format!("exited with code {code} and printed {:?}", quote(first_line))
}

fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTE_CHARS).collect()
}
