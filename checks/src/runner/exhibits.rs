//! A trial's evidence folder. People pass these on, so no secret is written to it, not even a leaked one.

use std::fs;
use std::path::Path;

use anyhow::Context;
use localdb_rig::{Result, Rig};
use serde::Serialize;

use crate::evidence::logs;
use crate::report::manifest;

pub struct Exhibits<'a> {
    folder: &'a Path,
    rig: &'a Rig,
}

impl<'a> Exhibits<'a> {
    pub fn new(folder: &'a Path, rig: &'a Rig) -> Self {
        Self { folder, rig }
    }

    /// Has `write` make the file at the path that it is given.
    pub fn save(&self, name: &str, write: impl FnOnce(&Path) -> anyhow::Result<()>) -> Result<()> {
        let path = self.folder.join(name);
        let saved = manifest::unless_sealed(self.folder, || {
            fs::create_dir_all(self.folder)?;
            write(&path)
        });
        Ok(saved.unwrap_or(Ok(())).with_context(|| format!("cannot write {}", path.display()))?)
    }

    pub fn save_text(&self, name: &str, text: &str) -> Result<()> {
        self.save(name, |path| Ok(fs::write(path, self.redact(text))?))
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
