//! Hands an artifact to the site: replaces the file, runs the command, and undoes the first if the second fails.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::ExposeSecret;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{ApplyCommand, Artifact, CentralConfig, Deployment, blocking};

const KEPT_OUTPUT_BYTES: u64 = 64 * 1024;
const REPORTED_OUTPUT_CHARS: usize = 500;
/// How long to wait for standard error to close. A daemon that the command started may hold it open for good.
const OUTPUT_GRACE: Duration = Duration::from_millis(250);

/// Cancelling this future is safe: it kills the command and puts the previous file back.
pub async fn apply(
    config: &CentralConfig,
    deployment: &Deployment,
    artifact: &Artifact,
) -> anyhow::Result<()> {
    let mut replacement = None;
    if let Some(path) = &config.artifact_path {
        let (target, artifact) = (path.clone(), artifact.clone());
        replacement = blocking(move || Replacement::begin(target, &artifact))
            .await
            .with_context(|| format!("cannot replace {}", path.display()))?;
    }
    if let Some(command) = &config.apply_command {
        run(command, config, deployment, artifact).await?;
    }
    replacement.map_or(Ok(()), Replacement::keep).context("cannot remove the previous artifact")
}

/// Undoes a replacement that a crash left neither kept nor undone.
pub fn recover(target: &Path) -> io::Result<()> {
    let previous = sibling(target, "previous");
    if previous.exists() {
        fs::rename(&previous, target)?;
    }
    // Renaming does nothing when both names are links to one file.
    remove_if_present(&previous)?;
    remove_if_present(&sibling(target, "next"))
}

/// A replaced file, which goes back to what it was when this is dropped.
struct Replacement {
    target: PathBuf,
    had_previous: bool,
    kept: bool,
}

impl Replacement {
    /// `None` if the file already holds the artifact, as it does at most starts.
    fn begin(target: PathBuf, artifact: &Artifact) -> io::Result<Option<Self>> {
        recover(&target)?;
        if artifact.equals_file(&target).unwrap_or(false) {
            return Ok(None);
        }
        let folder = target.parent().unwrap_or(&target).to_owned();
        fs::create_dir_all(&folder)?;
        let existing = match fs::metadata(&target) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let (next, previous) = (sibling(&target, "next"), sibling(&target, "previous"));
        let replacement = Self { target, had_previous: existing.is_some(), kept: false };

        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&next)?;
        io::copy(&mut artifact.rewound()?, &mut file)?;
        if let Some(existing) = existing {
            // Whoever could read the old file must be able to read the new one. Only root may give a file away.
            let owned = fchown(&file, Some(existing.uid()), Some(existing.gid()))
                .or_else(|_| fchown(&file, None, Some(existing.gid())));
            if let Err(error) = owned {
                tracing::warn!(%error, "the new artifact file cannot have the group of the old one");
            }
            file.set_permissions(existing.permissions())?;
            set_aside(&replacement.target, &previous)?;
        }
        file.sync_all()?;
        fs::rename(&next, &replacement.target)?;
        File::open(folder)?.sync_all()?;
        Ok(Some(replacement))
    }

    fn keep(mut self) -> io::Result<()> {
        remove_if_present(&sibling(&self.target, "previous"))?;
        self.kept = true;
        // Or a power cut could bring that name back, and `recover` would put it over the good artifact.
        File::open(self.target.parent().unwrap_or(&self.target))?.sync_all()
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if self.kept {
            return;
        }
        let removed = if self.had_previous { Ok(()) } else { remove_if_present(&self.target) };
        if let Err(error) = removed.and_then(|()| recover(&self.target)) {
            tracing::error!(path = %self.target.display(), %error, "cannot put the previous artifact back");
        }
    }
}

/// Gives `target` a second name, or a whole copy where links are not allowed.
fn set_aside(target: &Path, previous: &Path) -> io::Result<()> {
    fs::hard_link(target, previous).or_else(|_| {
        let copy = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(target))?;
        fs::copy(target, &copy)?;
        copy.as_file().sync_all()?;
        Ok(copy.into_temp_path().persist(previous)?)
    })
}

fn sibling(target: &Path, purpose: &str) -> PathBuf {
    target.with_file_name(format!(".{}.localdb-{purpose}", target.file_name().unwrap_or_default().display()))
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    // Looking first keeps a read-only file system from failing a removal of nothing.
    if path.symlink_metadata().is_ok() { fs::remove_file(path) } else { Ok(()) }
}

async fn run(
    command: &ApplyCommand,
    config: &CentralConfig,
    deployment: &Deployment,
    artifact: &Artifact,
) -> anyhow::Result<()> {
    let name = format!("the apply command `{}`", redact(command, &command.program.to_string_lossy()));
    let child = Command::new(&command.program)
        .args(command.arguments.iter().map(ExposeSecret::expose_secret))
        .current_dir(&command.folder)
        .env("LOCALDB_GENERATION", deployment.generation.to_string())
        .env("LOCALDB_DEPLOYMENT_ID", &deployment.deployment_id)
        .env("LOCALDB_ARTIFACT_SHA256", artifact.sha256())
        .envs(config.artifact_path.iter().map(|path| ("LOCALDB_ARTIFACT_PATH", path)))
        .stdin(artifact.rewound()?)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn();
    let mut group = ProcessGroup(child.with_context(|| format!("cannot start {name}"))?);
    let (sender, mut output) = watch::channel(Vec::new());
    tokio::spawn(collect(group.0.stderr.take().context("the command has no standard error")?, sender));

    let limit = config.apply_timeout;
    let status = timeout(limit, group.0.wait())
        .await
        .map_err(|_| anyhow!("{name} timed out after {}", humantime::format_duration(limit)))??;
    if !status.success() {
        let _ = timeout(OUTPUT_GRACE, output.wait_for(|_| false)).await;
    }
    let said = redact(command, String::from_utf8_lossy(&output.borrow()).trim());
    let said: String = said.chars().take(REPORTED_OUTPUT_CHARS).collect();
    ensure!(status.success(), "{name} failed ({status}){}{said}", if said.is_empty() { "" } else { ": " });
    Ok(())
}

/// Keeps the start of the output and discards the rest, so that the command never blocks on the pipe.
async fn collect(mut pipe: ChildStderr, output: watch::Sender<Vec<u8>>) -> io::Result<u64> {
    let mut start = (&mut pipe).take(KEPT_OUTPUT_BYTES);
    let mut piece = Vec::new();
    while start.read_buf(&mut piece).await? > 0 {
        output.send_modify(|kept| kept.append(&mut piece));
    }
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await
}

fn redact(command: &ApplyCommand, text: &str) -> String {
    let secrets = command.secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| !secret.is_empty());
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
}

/// A command that is killed, with all that it started, if it is still running when dropped.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
