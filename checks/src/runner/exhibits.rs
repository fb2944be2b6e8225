//! A trial's evidence folder. People pass these on, so no secret is written to it, not even a leaked one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use localdb_rig::{Result, Rig};
use serde::Serialize;

use crate::evidence::logs;

pub struct Exhibits<'a> {
    folder: &'a Path,
    rig: &'a Rig,
}

impl<'a> Exhibits<'a> {
    pub fn new(folder: &'a Path, rig: &'a Rig) -> Self {
        Self { folder, rig }
    }

    pub fn path(&self, name: &str) -> Result<PathBuf> {
        fs::create_dir_all(self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))?;
        Ok(self.folder.join(name))
    }

    pub fn save_text(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name)?;
        Ok(fs::write(&path, self.redact(text)).with_context(|| format!("cannot write {}", path.display()))?)
    }

    pub fn save_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.save_text(
            name,
            &serde_json::to_string_pretty(value).with_context(|| format!("cannot encode {name}"))?,
        )
    }

    pub fn redact(&self, text: &str) -> String {
        logs::redact(text, &self.rig.secrets())
    }
}
