//! One of an operator's configuration files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use localdb_rig::Service;
use serde_json::{Map, Value, json};

use super::document::Document;
use super::keys::{self, APPLY_COMMAND, CA_CERTIFICATE, ROLES, SWAPPED, TUNING};
use crate::evidence::logs;
use crate::report::{Setting, Treatment};

#[derive(Clone)]
pub struct Configuration {
    pub name: String,
    pub bytes: Vec<u8>,
    /// None if the file is not YAML of the right shape.
    document: Option<Document>,
}

impl Configuration {
    /// Fills in the variables that tuning refers to. No other variable is read, and no secret.
    pub fn new(path: &Path, bytes: Vec<u8>, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let name = path.display().to_string();
        let mut document = Document::parse(&bytes);
        let values = document.iter_mut().flat_map(|document| &mut document.values);
        for (key, text) in values.filter(|(key, _)| TUNING.contains(&key.as_str())) {
            *text = with_variables(text, &variable)
                .with_context(|| format!("{name}: cannot tell the value of {key}"))?;
        }
        Ok(Self { name, bytes, document })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.document.as_ref()?.values.get(key).map(String::as_str)
    }

    pub fn is_preferred(&self) -> bool {
        self.get("redundancy.preferred").is_some_and(|flag| keys::YES.contains(&flag.to_lowercase().as_str()))
    }

    /// The value, unless it is known only at the plant.
    pub fn literal(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|text| !has_reference(text))
    }

    /// The file as `check-config` can judge it away from the plant, with stand-ins for what is only there.
    pub fn portable(&self) -> Option<String> {
        let document = self.document.as_ref()?;
        let known = document.values.iter().map(|(key, text)| {
            let away = has_reference(text) || [APPLY_COMMAND, CA_CERTIFICATE].contains(&key.as_str());
            (key, value(key, keys::swapped(key).filter(|_| away).map_or(text, |swapped| swapped.stand_in)))
        });
        let mut file = Value::Object(Map::new());
        for (key, value) in known.chain(document.unknown_keys.iter().map(|key| (key, Value::Null))) {
            match key.split_once('.').filter(|(section, _)| keys::is_section(section)) {
                Some((section, name)) => file[section][name] = value,
                None => file[key] = value,
            }
        }
        serde_yaml::to_string(&file).ok()
    }

    /// A build under trial cannot be trusted to keep these out of what it says. In a file that the gate cannot
    /// read, anything may be one, so only the position of the fault is kept.
    pub fn without_secrets(&self, text: &str) -> String {
        if self.document.is_none() {
            let number_after = |word| {
                let digits = text.split_once(word)?.1.split(|c: char| !c.is_ascii_digit()).next()?;
                Some(format!("{word}{}", digits.parse::<u16>().ok()?))
            };
            let place: String = [" at line ", " column "].into_iter().map_while(number_after).collect();
            return format!("it is not well-formed{place}; `localdb-node check-config` says more");
        }
        let secrets = SWAPPED.iter().filter(|swapped| keys::may_hold_a_secret(swapped.key));
        let values = secrets.filter_map(|swapped| self.get(swapped.key));
        let parts =
            values.flat_map(|value| passwords(value).chain([value])).filter(|part| !has_reference(part));
        logs::redact(text, &parts.map(String::from).collect::<Vec<_>>())
    }

    /// Only for a file that the node has accepted: until then, a tuning key could hold anything.
    pub fn treatment(&self, runs_as: &[Service]) -> Treatment {
        let setting = |key: &str, value: &str| Setting { key: key.into(), value: value.into() };
        let swapped = SWAPPED.iter().filter(|swapped| self.get(swapped.key).is_some());
        Treatment {
            file: self.name.clone(),
            runs_as: runs_as.into(),
            node: self.literal("node.name").map(String::from),
            cluster: self.literal("node.cluster_id").map(String::from),
            tuning: TUNING.iter().filter_map(|key| Some(setting(key, self.get(key)?))).collect(),
            swaps: swapped
                .map(|swapped| setting(swapped.key, swapped.replacement))
                .chain(
                    self.unknown_keys().map(|key| setting(key, "nothing: the gate does not know this key")),
                )
                .collect(),
        }
    }

    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.unknown_keys()
            .map(|key| format!("{key} in {}: the build knows it, but this gate does not.", self.name))
    }

    fn unknown_keys(&self) -> impl Iterator<Item = &String> {
        self.document.iter().flat_map(|document| &document.unknown_keys)
    }
}

/// A setting's text as YAML. The node reads a quoted number or flag as it does a bare one.
pub fn value(key: &str, text: &str) -> Value {
    if key == ROLES { text.split_whitespace().collect() } else { json!(text) }
}

/// Those in a URL, or in a connection string of `name=value` pairs.
fn passwords(address: &str) -> impl Iterator<Item = &str> {
    let in_login = address.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')?.0.split_once(':'));
    let named = address.split_once("password").and_then(|(_, rest)| {
        let value = rest.trim_start().strip_prefix('=')?.trim_start();
        value.strip_prefix('\'').map_or(value.split([' ', '&']).next(), |quoted| quoted.split('\'').next())
    });
    in_login.map(|(_, password)| password).into_iter().chain(named)
}

/// A mistyped one does not count, so that it gets no stand-in and the node refuses it.
fn has_reference(text: &str) -> bool {
    let is_well_formed =
        |rest: &str| match rest.split_once('}').and_then(|(inside, _)| inside.split_once(':')) {
            Some(("secret", name)) => !name.trim().is_empty() && !name.contains('/'),
            Some(("env", name)) => !name.trim().is_empty(),
            _ => false,
        };
    text.contains("${") && text.split("${").skip(1).all(is_well_formed)
}

fn with_variables(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    ensure!(!text.contains("${secret:"), "the gate reads no secret, so write this value in the file");
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once("${env:").and_then(|(before, tail)| Some((before, tail.split_once('}')?)))
    {
        let name = name.trim();
        filled += before;
        filled +=
            &variable(name).with_context(|| format!("set the variable {name} as it is at the plant"))?;
        rest = after;
    }
    Ok((filled + rest).trim().to_owned())
}
