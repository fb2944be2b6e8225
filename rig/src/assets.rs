//! The compose file and `docker/`, compiled in so that the rig runs outside a checkout.

use crate::docker::Files;

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../", $path)))),*] };
}

const ASSETS: &[(&str, &str)] = embed![
    "docker-compose.yml",
    "docker/base/Dockerfile",
    "docker/base/bootstrap.sh",
    "docker/base/packages",
    "docker/central/Dockerfile",
    "docker/central/initialise.sh",
    "docker/central/schema.sql",
    "docker/nodes/site-a-1.yaml",
    "docker/nodes/site-a-2.yaml",
    "docker/nodes/site-b-1.yaml",
    "docker/nodes/site-b-2.yaml",
    "docker/program/Dockerfile",
    "docker/secrets/api-token",
    "docker/secrets/historian-key",
    "docker/secrets/site-a-1-central-url",
    "docker/secrets/site-a-2-central-url",
    "docker/secrets/site-b-1-central-url",
    "docker/secrets/site-b-2-central-url",
    "docker/secrets/sync-key",
];

/// A file by its path in the repository, which has to be one of the above.
pub(crate) fn text(path: &str) -> &'static str {
    let asset = ASSETS.iter().find(|(name, _)| *name == path);
    asset.unwrap_or_else(|| panic!("{path} is not compiled in")).1
}

pub(crate) fn secret(name: &str) -> &'static str {
    text(&format!("docker/secrets/{name}")).trim_end()
}

/// The file or folder `source` as it would appear if mounted at `target`.
pub(crate) fn mounted(source: &str, target: &str) -> Files {
    let place = |&(name, text): &(&str, &str)| {
        let rest = name.strip_prefix(source).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some((format!("{target}{rest}"), text.as_bytes().to_vec()))
    };
    ASSETS.iter().filter_map(place).collect()
}
