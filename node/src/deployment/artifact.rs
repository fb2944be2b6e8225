//! An artifact held in an unnamed file, so that memory does not grow with its size.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{panic, thread};

use sha2::{Digest, Sha256};

/// The size of every chunk but an artifact's last.
pub const CHUNK_BYTES: usize = 128 * 1024;
/// The largest artifact. PostgreSQL's own limit on a value is twice this.
pub const MAX_ARTIFACT_BYTES: u64 = 512 * 1024 * 1024;
const QUEUED_PIECES: usize = 32;

/// A complete artifact and its hash. Clones share the file.
#[derive(Clone, Debug)]
pub struct Artifact {
    file: Arc<File>,
    bytes: u64,
    sha256: String,
}

impl Artifact {
    /// Copies a file or a pipe.
    pub fn read_from(path: &Path) -> io::Result<Self> {
        let source = File::open(path)?;
        let mut spool = Spool::new(&std::env::temp_dir(), source.metadata()?.len())?;
        io::copy(&mut io::BufReader::with_capacity(CHUNK_BYTES, source), &mut spool)?;
        Ok(spool.finish())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// In lower-case hexadecimal.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// An empty artifact has one empty chunk, so that "no chunks" always means damage.
    pub fn chunk_count(&self) -> u64 {
        self.bytes.div_ceil(CHUNK_BYTES as u64).max(1)
    }

    pub fn chunks(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> + use<> {
        let artifact = self.clone();
        (0..self.chunk_count()).map(move |index| {
            let start = index * CHUNK_BYTES as u64;
            let mut chunk = vec![0; (artifact.bytes - start).min(CHUNK_BYTES as u64) as usize];
            artifact.file.read_exact_at(&mut chunk, start).map(|()| chunk)
        })
    }

    /// The chunks, each read on a blocking thread.
    pub fn stream(&self) -> impl futures::Stream<Item = io::Result<Vec<u8>>> + use<> {
        futures::stream::unfold(self.chunks(), |mut chunks| async {
            let (chunk, chunks) = super::blocking(move || (chunks.next(), chunks)).await;
            Some((chunk?, chunks))
        })
    }

    /// A handle at the first byte. All handles share one position, so use one at a time.
    pub(super) fn rewound(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind().map(|()| file)
    }

    pub(super) fn equals_file(&self, path: &Path) -> io::Result<bool> {
        let mut file = File::open(path)?;
        if file.metadata()?.len() != self.bytes {
            return Ok(false);
        }
        let mut theirs = vec![0; CHUNK_BYTES];
        for chunk in self.chunks() {
            let chunk = chunk?;
            file.read_exact(&mut theirs[..chunk.len()])?;
            if theirs[..chunk.len()] != chunk {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// An artifact on its way in.
pub(super) struct Spool {
    file: File,
    bytes: u64,
    hash: Sha256,
}

impl Spool {
    pub fn new(folder: &Path, expected_bytes: u64) -> io::Result<Self> {
        within_limit(expected_bytes)?;
        Ok(Self { file: scratch_file(folder, expected_bytes)?, bytes: 0, hash: Sha256::new() })
    }

    /// Takes the pieces that `source` passes on, and hashes them on a second thread, as a site is waiting to boot.
    pub fn fill_from<E: From<io::Error>>(
        mut self,
        source: impl FnOnce(&mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), E>,
    ) -> Result<Artifact, E> {
        let (pieces, queued) = mpsc::sync_channel::<Vec<u8>>(QUEUED_PIECES);
        let hash = self.hash.clone();
        let hashing = thread::Builder::new().spawn(move || queued.iter().fold(hash, Sha256::chain_update))?;
        source(&mut |piece| {
            pieces.send(piece.to_vec()).map_err(io::Error::other)?;
            self.append(piece)
        })?;
        drop(pieces);
        self.hash = hashing.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        Ok(self.finish())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Of the bytes so far.
    pub fn sha256(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }

    pub fn finish(self) -> Artifact {
        Artifact { sha256: self.sha256(), file: Arc::new(self.file), bytes: self.bytes }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        within_limit(self.bytes + bytes.len() as u64)?;
        self.file.write_all(bytes)?;
        self.bytes += bytes.len() as u64;
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        self.hash.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn within_limit(bytes: u64) -> io::Result<()> {
    if bytes > MAX_ARTIFACT_BYTES {
        let limit = MAX_ARTIFACT_BYTES >> 20;
        return Err(io::Error::other(format!("the artifact is larger than the limit of {limit} MiB")));
    }
    Ok(())
}

/// A full disk must not keep a site from booting, so where room is short the file lives in memory.
#[cfg(target_os = "linux")]
fn scratch_file(folder: &Path, bytes: u64) -> io::Result<File> {
    use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create, statvfs};
    use rustix::io::Errno;

    let has_room = statvfs(folder).is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 4 > bytes);
    // The free space says nothing of a quota.
    let is_within_quota =
        |file: &File| fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes) != Err(Errno::DQUOT);
    match has_room.then(|| tempfile::tempfile_in(folder)) {
        Some(Ok(file)) if is_within_quota(&file) => Ok(file),
        _ => Ok(memfd_create("localdb-artifact", MemfdFlags::CLOEXEC)?.into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn scratch_file(folder: &Path, _bytes: u64) -> io::Result<File> {
    tempfile::tempfile_in(folder)
}
