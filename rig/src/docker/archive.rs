//! Sets of files, and the tar archives in which the engine takes and gives them.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

/// Contents by path.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

pub(crate) fn pack(files: &Files, mode: u32) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        archive.append_data(&mut header, path.trim_start_matches('/'), content.as_slice())?;
    }
    archive.into_inner()
}

/// The regular files of an archive of one folder, by their path within it. A lone file gets the empty path.
pub(crate) fn unpack(archive: &[u8]) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let path = entry.path()?.iter().skip(1).collect::<std::path::PathBuf>();
            let mut content = Vec::with_capacity(entry.size() as usize);
            entry.read_to_end(&mut content)?;
            files.insert(path.to_string_lossy().into_owned(), content);
        }
    }
    Ok(files)
}

pub(crate) fn write_to_folder(files: &Files, folder: &Path) -> io::Result<()> {
    tar::Archive::new(pack(files, 0o600)?.as_slice()).unpack(folder)
}
