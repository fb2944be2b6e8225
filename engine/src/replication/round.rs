//! A round, and how it is cut into frames and put together again.
//!
//! The body is entries one after another, each behind its length. A large one lies in an unnamed file beside
//! the database, so memory stays flat and a slow peer holds no snapshot open. Frames are slices of the body,
//! so a row of any size fits, and a transfer can resume at any byte.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use tempfile::{SpooledData, SpooledTempFile};

use super::entry::Entry;
use super::link::Link;
use crate::database::LocalDb;
use crate::error::{Error, Result};
use crate::schema::SchemaDigest;
use crate::stamp::{Epoch, Vector};
use crate::storage::file;
use crate::storage::volume::Space;

/// Small enough that heartbeats get their turn on a slow link.
pub const MAX_FRAME_BYTES: usize = 32 << 10;
const MAX_BODY_IN_MEMORY_BYTES: usize = 4 << 20;
const BYTES_BETWEEN_SPACE_CHECKS: u64 = 1 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoundHeader {
    /// Names the round when its transfer resumes.
    pub id: u64,
    pub sender: Epoch,
    pub receiver: Epoch,
    pub schema: SchemaDigest,
    /// The vector that a delta was computed against, or `None` for a full round.
    pub base: Option<Vector>,
    /// The sender's `seen` in the snapshot. Its highest entry is the sender's HLC.
    pub seen: Vector,
    pub entries: u64,
    pub bytes: u64,
    /// CRC-32 of the body.
    pub checksum: u32,
}

/// One consistent reading of the sender. Clones share the body.
#[derive(Clone, Debug)]
pub struct Round {
    header: RoundHeader,
    body: Arc<Body>,
}

#[derive(Debug)]
struct Body {
    data: SpooledData,
    folder: PathBuf,
}

impl RoundHeader {
    pub fn is_full(&self) -> bool {
        self.base.is_none()
    }
}

impl Round {
    pub fn header(&self) -> &RoundHeader {
        &self.header
    }

    /// The body from byte `offset` on, in frames of at most [`MAX_FRAME_BYTES`] and `max_rows` rows.
    pub fn frames(&self, offset: u64, max_rows: usize) -> Frames {
        Frames { reader: self.reader(), max_rows: max_rows.max(1), unsent_from: offset, rest_of_entry: 0 }
    }

    pub(super) fn reader(&self) -> BodyReader {
        let capacity = self.header.bytes.min(BUFFER_BYTES as u64) as usize;
        let source = BufReader::with_capacity(capacity, BodyAt { body: self.body.clone(), offset: 0 });
        BodyReader {
            source,
            position: 0,
            length: self.header.bytes,
            entries_left: self.header.entries,
            buffer: Vec::new(),
        }
    }
}

/// A body being written.
pub(super) struct Spool {
    sink: BufWriter<SpooledTempFile>,
    folder: PathBuf,
    disk_reserve: Option<u64>,
    checksum: crc32fast::Hasher,
    scratch: Vec<u8>,
    pub bytes: u64,
    pub entries: u64,
}

impl Spool {
    pub fn beside(db: &LocalDb) -> Self {
        let (folder, disk_reserve) = (file::folder_of(db.path()).to_owned(), db.options().disk_reserve);
        let sink = BufWriter::with_capacity(
            BUFFER_BYTES,
            SpooledTempFile::new_in(MAX_BODY_IN_MEMORY_BYTES, &folder),
        );
        Self {
            sink,
            folder,
            disk_reserve,
            checksum: crc32fast::Hasher::new(),
            scratch: Vec::new(),
            bytes: 0,
            entries: 0,
        }
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        let mut encoded = std::mem::take(&mut self.scratch);
        encoded.clear();
        // SQLite limits a row to a gigabyte, so the length fits.
        encoded.extend((entry.encoded_len() as u32).to_le_bytes());
        entry.encode_raw(&mut encoded);
        self.append(&encoded)?;
        self.scratch = encoded;
        self.entries += 1;
        Ok(())
    }

    pub fn extend(&mut self, more: Self) -> Result<()> {
        self.entries += more.entries;
        let mut source =
            BufReader::with_capacity(BUFFER_BYTES, BodyAt { body: more.into_body()?, offset: 0 });
        while let piece @ [_, ..] = source.fill_buf().map_err(spool_error(&self.folder))? {
            let bytes = piece.len();
            self.append(piece)?;
            source.consume(bytes);
        }
        Ok(())
    }

    pub fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }

    pub fn finish(self, header: RoundHeader) -> Result<Round> {
        Ok(Round { header, body: self.into_body()? })
    }

    fn into_body(self) -> Result<Arc<Body>> {
        let spooled =
            self.sink.into_inner().map_err(|failure| spool_error(&self.folder)(failure.into_error()))?;
        Ok(Arc::new(Body { data: spooled.into_inner(), folder: self.folder }))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let total = self.bytes + bytes.len() as u64;
        if total > MAX_BODY_IN_MEMORY_BYTES as u64
            && total / BYTES_BETWEEN_SPACE_CHECKS != self.bytes / BYTES_BETWEEN_SPACE_CHECKS
            && Space::of(&self.folder, self.disk_reserve).is_some_and(|space| !space.has_room_to_spool())
        {
            let cause = io::Error::new(io::ErrorKind::StorageFull, "the disk has too little free space");
            return Err(spool_error(&self.folder)(cause));
        }
        self.sink.write_all(bytes).map_err(spool_error(&self.folder))?;
        self.checksum.update(bytes);
        self.bytes = total;
        Ok(())
    }
}

/// A round that is still arriving. After an error, drop it.
pub struct IncomingRound {
    header: RoundHeader,
    spool: Spool,
}

impl Link {
    pub fn receive(&self, header: RoundHeader) -> IncomingRound {
        IncomingRound { header, spool: Spool::beside(&self.db) }
    }
}

impl IncomingRound {
    pub fn header(&self) -> &RoundHeader {
        &self.header
    }

    /// The offset at which to resume.
    pub fn received_bytes(&self) -> u64 {
        self.spool.bytes
    }

    pub fn is_complete(&self) -> bool {
        self.spool.bytes == self.header.bytes
    }

    pub fn append(&mut self, frame: &[u8]) -> Result<()> {
        if frame.len() as u64 > self.header.bytes - self.spool.bytes {
            return Err(Error::Malformed("the body is longer than its header says"));
        }
        self.spool.append(frame)
    }

    pub fn finish(self) -> Result<Round> {
        if !self.is_complete() || self.spool.checksum() != self.header.checksum {
            return Err(Error::Malformed("the body does not match its checksum"));
        }
        self.spool.finish(self.header)
    }
}

/// See [`Round::frames`].
pub struct Frames {
    reader: BodyReader,
    max_rows: usize,
    unsent_from: u64,
    rest_of_entry: usize,
}

impl Frames {
    fn read_frame(&mut self) -> Result<Vec<u8>> {
        let (mut frame, mut rows) = (Vec::new(), usize::from(self.rest_of_entry > 0));
        loop {
            let taken = self.rest_of_entry.min(MAX_FRAME_BYTES - frame.len());
            self.reader.read_onto(&mut frame, taken)?;
            self.rest_of_entry -= taken;
            if self.reader.is_done() || rows == self.max_rows || frame.len() + LENGTH_BYTES > MAX_FRAME_BYTES
            {
                return Ok(frame);
            }
            self.rest_of_entry = self.reader.read_length_onto(&mut frame)?;
            rows += 1;
        }
    }
}

impl Iterator for Frames {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        // Entries can only be told apart from the start, so a resumed transfer reads past what was sent.
        while !self.reader.is_done() {
            let already_sent = self.unsent_from.saturating_sub(self.reader.position);
            match self.read_frame() {
                Ok(frame) if frame.len() as u64 <= already_sent => {}
                Ok(mut frame) => {
                    frame.drain(..already_sent as usize);
                    return Some(Ok(frame));
                }
                Err(error) => return Some(Err(error)),
            }
        }
        None
    }
}

pub(super) struct BodyReader {
    source: BufReader<BodyAt>,
    position: u64,
    length: u64,
    entries_left: u64,
    buffer: Vec<u8>,
}

impl BodyReader {
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        match (self.is_done(), self.entries_left) {
            (true, 0) => return Ok(None),
            (false, 1..) => self.entries_left -= 1,
            _ => return Err(Error::Malformed("the body does not hold as many entries as its header says")),
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        let length = self.read_length_onto(&mut buffer)?;
        self.read_onto(&mut buffer, length)?;
        let entry = Entry::decode(&buffer[LENGTH_BYTES..]);
        self.buffer = buffer;
        entry.map(Some).map_err(|_| Error::Malformed("an entry cannot be decoded"))
    }

    fn is_done(&self) -> bool {
        self.position == self.length
    }

    fn read_length_onto(&mut self, out: &mut Vec<u8>) -> Result<usize> {
        self.read_onto(out, LENGTH_BYTES)?;
        Ok(out.last_chunk().map_or(0, |&length| u32::from_le_bytes(length) as usize))
    }

    fn read_onto(&mut self, out: &mut Vec<u8>, bytes: usize) -> Result<()> {
        if bytes as u64 > self.length - self.position {
            return Err(Error::Malformed("an entry runs past the end of the body"));
        }
        let start = out.len();
        out.resize(start + bytes, 0);
        let read = self.source.read_exact(&mut out[start..]);
        read.map_err(spool_error(&self.source.get_ref().body.folder))?;
        self.position += bytes as u64;
        Ok(())
    }
}

/// Reads by offset, so that readers of one body do not disturb each other.
struct BodyAt {
    body: Arc<Body>,
    offset: u64,
}

impl Read for BodyAt {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = match &self.body.data {
            SpooledData::InMemory(bytes) => (&bytes.get_ref()[self.offset as usize..]).read(out)?,
            SpooledData::OnDisk(file) => file.read_at(out, self.offset)?,
        };
        self.offset += read as u64;
        Ok(read)
    }
}

fn spool_error(folder: &Path) -> impl FnOnce(io::Error) -> Error {
    Error::io("spool a round in", folder)
}
