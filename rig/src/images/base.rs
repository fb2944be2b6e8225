//! The Debian image: from Debian's packages where `mmdebstrap` is installed, otherwise from a registry.

use std::io::Seek;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use bollard::query_parameters::CreateImageOptions;
use bollard::{Docker, body_try_stream};
use futures::TryStreamExt;
use tokio::process::Command;
use tokio_util::io::ReaderStream;

use super::building::{build, build_once};
use super::{BASE, content_tag};
use crate::assets;
use crate::docker::{Files, write_to_folder};
use crate::error::last_lines;

fn definition() -> Files {
    assets::mounted("docker/base", "")
}

pub(super) fn tag() -> String {
    content_tag(BASE, &definition(), "")
}

pub(super) async fn prepare(docker: &Docker, tag: &str) -> Result<()> {
    let definition = definition();
    let either_way = async {
        let Err(from_packages) = bootstrap(docker, tag, &definition).await else { return Ok(()) };
        build(docker, tag, &definition, &[]).await.map_err(|from_registry| {
            anyhow!(
                "neither way worked. Install mmdebstrap (apt-get install mmdebstrap), make a registry reachable, \
                 or run from the archive of `make dist`.\nFrom packages: {from_packages:#}\nFrom a registry: \
                 {from_registry:#}"
            )
        })
    };
    build_once(docker, tag, either_way).await
}

async fn bootstrap(docker: &Docker, tag: &str, definition: &Files) -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_to_folder(definition, folder.path())?;
    // Through a file, so that the archive of a bootstrap that fails midway is never imported.
    let mut archive = tempfile::tempfile()?;
    let script = Command::new("sh")
        .arg(folder.path().join("bootstrap.sh"))
        .kill_on_drop(true)
        .stdin(Stdio::null())
        .stdout(archive.try_clone()?)
        .stderr(Stdio::piped())
        .spawn()
        .context("running sh")?;
    let output = script.wait_with_output().await?;
    ensure!(output.status.success(), "{}", last_lines(&String::from_utf8_lossy(&output.stderr)));

    archive.rewind()?;
    let content = ReaderStream::with_capacity(tokio::fs::File::from_std(archive), crate::MIB);
    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(tag.to_owned()),
        ..Default::default()
    };
    docker.create_image(Some(options), Some(body_try_stream(content)), None).try_collect::<Vec<_>>().await?;
    Ok(())
}
