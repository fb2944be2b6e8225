//! The settings of the deployment cache.

use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

use super::CentralUrl;

/// Where deployments come from, and how they are applied. A cached one is applied with no `url` too.
#[derive(Clone, Debug)]
pub struct CentralConfig {
    pub url: Option<CentralUrl>,
    pub artifact_path: Option<PathBuf>,
    pub apply_command: Option<ApplyCommand>,
    pub apply_timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct ApplyCommand {
    pub program: PathBuf,
    pub arguments: Vec<SecretString>,
    /// The working directory: the configuration's folder.
    pub folder: PathBuf,
    /// What references put into the arguments, to be kept out of the command's reported output.
    pub secrets: Vec<SecretString>,
}
