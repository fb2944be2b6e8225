//! The images that `make dist` saves, for a host that can reach neither packages nor a registry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::query_parameters::ImportImageOptions;
use futures::TryStreamExt;
use tokio_util::io::ReaderStream;

/// `images.tar`, if the running program is in the `bin` of an unpacked archive.
pub(super) fn find() -> Option<PathBuf> {
    let file = std::env::current_exe().ok()?.parent()?.with_file_name("images.tar");
    file.is_file().then_some(file)
}

pub(super) async fn load(docker: &Docker, path: &Path) -> Result<()> {
    tracing::info!("loading {}", path.display());
    let loading = async {
        let content = ReaderStream::with_capacity(tokio::fs::File::open(path).await?, crate::MIB);
        let options = ImportImageOptions { quiet: true, ..Default::default() };
        docker.import_image_stream(options, content, None).try_collect::<Vec<_>>().await?;
        anyhow::Ok(())
    };
    loading.await.with_context(|| format!("loading {} (check it against SHA256SUMS)", path.display()))
}
