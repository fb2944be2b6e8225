//! The files that a node is given: its configuration and its secrets.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::Service;
use crate::docker::Files;
use crate::topology::TOPOLOGY;

pub(crate) const CONFIG_PATH: &str = "/etc/localdb/node.yaml";
const SECRETS_FOLDER: &str = "/run/secrets/";

#[derive(Clone)]
pub(crate) enum Change {
    Set(String, Value),
    Unset(String),
    Secret { name: String, value: String },
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(key, value) if is_literal_secret(key, value) => write!(formatter, "set {key}"),
            Self::Set(key, value) => write!(formatter, "set {key} to {value}"),
            Self::Unset(key) => write!(formatter, "unset {key}"),
            Self::Secret { name, .. } => write!(formatter, "set the secret {name}"),
        }
    }
}

/// Whether the value is a secret, or holds one, as opposed to a `${secret:NAME}` that names one.
fn is_literal_secret(key: &str, value: &Value) -> bool {
    !literal_secrets(key, value).is_empty()
}

/// Whether the value of this key of a configuration is a secret, or has one in it.
pub fn holds_a_secret(key: &str) -> bool {
    ["api_key", "token", "url"].iter().any(|ending| key.ends_with(ending))
}

fn literal_secrets<'v>(key: &str, value: &'v Value) -> Vec<&'v str> {
    match value {
        Value::String(text) if holds_a_secret(key) && !text.starts_with("${") => vec![text],
        Value::Object(section) => {
            section.iter().flat_map(|(key, value)| literal_secrets(key, value)).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) struct Settings {
    files: Files,
    secrets_ever: BTreeSet<String>,
}

impl Settings {
    pub fn shipped(node: Service) -> Result<Self> {
        let mut settings = Self { files: Files::new(), secrets_ever: BTreeSet::new() };
        settings.add_files(TOPOLOGY.definition(node).files());
        anyhow::ensure!(settings.files.contains_key(CONFIG_PATH), "{node} mounts nothing at {CONFIG_PATH}");
        Ok(settings)
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn add_files(&mut self, files: Files) {
        let secrets = files.iter().filter(|(path, _)| path.starts_with(SECRETS_FOLDER));
        self.secrets_ever.extend(secrets.map(|(_, value)| String::from_utf8_lossy(value).trim().to_owned()));
        self.files.extend(files);
    }

    /// Includes those that have since been replaced.
    pub fn secrets_ever(&self) -> impl Iterator<Item = String> {
        self.secrets_ever.iter().filter(|secret| !secret.is_empty()).cloned()
    }

    pub fn token(&self) -> String {
        String::from_utf8_lossy(&self.files[&format!("{SECRETS_FOLDER}api-token")]).trim().to_owned()
    }

    pub fn get(&self, key: &str) -> Option<Value> {
        let config: Value = serde_yaml::from_slice(&self.files[CONFIG_PATH]).ok()?;
        key.split('.').try_fold(&config, |section, name| section.get(name)).cloned()
    }

    /// Returns the file that changed.
    pub fn apply(&mut self, change: &Change) -> Result<Files> {
        let (path, content) = match change {
            Change::Secret { name, value } => (format!("{SECRETS_FOLDER}{name}"), value.clone()),
            Change::Unset(key) => (CONFIG_PATH.to_owned(), self.config_with(key, None)?),
            Change::Set(key, value) => {
                self.secrets_ever.extend(literal_secrets(key, value).into_iter().map(str::to_owned));
                (CONFIG_PATH.to_owned(), self.config_with(key, Some(value))?)
            }
        };
        let changed = Files::from([(path, content.into_bytes())]);
        self.add_files(changed.clone());
        Ok(changed)
    }

    fn config_with(&self, key: &str, value: Option<&Value>) -> Result<String> {
        let mut config: Map<String, Value> = serde_yaml::from_slice(&self.files[CONFIG_PATH])?;
        edit(&mut config, key, value)
            .with_context(|| format!("{key} is inside a value that is no section"))?;
        Ok(serde_yaml::to_string(&config)?)
    }
}

fn edit(section: &mut Map<String, Value>, key: &str, value: Option<&Value>) -> Option<()> {
    match (key.split_once('.'), value) {
        (None, Some(value)) => drop(section.insert(key.to_owned(), value.clone())),
        (None, None) => drop(section.remove(key)),
        (Some((name, _)), None) if !section.contains_key(name) => {}
        (Some((name, rest)), _) => {
            edit(section.entry(name).or_insert(Map::new().into()).as_object_mut()?, rest, value)?
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::A2;

    #[test]
    fn changes_touch_only_their_keys() {
        let mut settings = Settings::shipped(A2).unwrap();
        for change in [
            Change::Set("redundancy.mode".into(), json!("external")),
            Change::Unset("local_db.api_key".into()),
            Change::Unset("central".into()),
            Change::Unset("central.url".into()),
        ] {
            settings.apply(&change).unwrap();
        }

        let config: Value = serde_yaml::from_slice(&settings.files()[CONFIG_PATH]).unwrap();
        assert_eq!(config["redundancy"], json!({"mode": "external"}));
        assert_eq!(config["local_db"]["max_batch_size"], 16);
        assert_eq!((config["local_db"].get("api_key"), config.get("central")), (None, None));
    }

    #[test]
    fn secrets_are_remembered_and_never_described() {
        let mut settings = Settings::shipped(A2).unwrap();
        for change in [
            Change::Secret { name: "sync-key".into(), value: "hush-1".into() },
            Change::Set("local_db.also_accept_api_key".into(), json!("hush-2")),
            Change::Set("http".into(), json!({"token": "hush-3"})),
        ] {
            settings.apply(&change).unwrap();
            assert!(!change.to_string().contains("hush"), "{change}");
        }

        let secrets: Vec<_> = settings.secrets_ever().collect();
        for expected in ["hush-1", "hush-2", "hush-3", crate::assets::secret("sync-key")] {
            assert!(secrets.iter().any(|secret| secret == expected), "{expected}");
        }
    }
}
