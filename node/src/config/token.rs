//! The HTTP token, which is generated beside the database when none is configured.

use std::fs::DirBuilder;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use secrecy::SecretString;
use tempfile::NamedTempFile;

use super::Config;
use super::settings::read_text;
use crate::sync::generate_key;

impl Config {
    fn token_path(&self) -> PathBuf {
        self.local_db.folder().join("http-token")
    }

    /// Which token is in use, in words.
    pub fn token_source(&self) -> String {
        match self.http.token {
            Some(_) => "the token from http.token".into(),
            None => format!("the token in {}", self.token_path().display()),
        }
    }

    /// The configured token, or else the one that the node generated.
    pub fn token(&self) -> anyhow::Result<SecretString> {
        if let Some(token) = &self.http.token {
            return Ok(token.clone());
        }
        let path = self.token_path();
        let text = match read_text(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "there is no HTTP token at {}: the node makes it at its first start, so it may not have started yet",
                path.display()
            ),
            read => read.with_context(|| format!("cannot read the HTTP token {}", path.display()))?,
        };
        ensure!(
            !text.trim().is_empty(),
            "{} is empty; delete it and the node makes a new one",
            path.display()
        );
        Ok(text.trim().into())
    }

    pub(crate) fn token_or_generate(&self) -> anyhow::Result<SecretString> {
        let path = self.token_path();
        if self.http.token.is_none() && !path.exists() {
            self.generate_token()
                .with_context(|| format!("cannot write the HTTP token {}", path.display()))?;
        }
        self.token()
    }

    fn generate_token(&self) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.local_db.folder())?;
        let mut file = NamedTempFile::new_in(self.local_db.folder())?;
        writeln!(file, "{}", generate_key())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(self.token_path()) {
            // Another node that shares the folder may have got there first.
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => Ok(()),
        }
    }
}
