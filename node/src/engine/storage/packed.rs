//! Many keys in one blob. SQLite's cost is mostly per row, so the oplog and the records keep a page of keys in each.
//!
//! An item is four bytes that hold twice the key's length, plus one for a delete; the key; and `TAIL` more bytes.

use crate::engine::error::{Error, Result};

/// With the rest of its row, a blob of this size fills one page.
pub const BLOB_BYTES: usize = 4000;
const HEAD_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub struct Item<'a, const TAIL: usize> {
    pub key: &'a [u8],
    pub deleted: bool,
    pub tail: [u8; TAIL],
}

impl<'a, const TAIL: usize> Item<'a, TAIL> {
    /// The item that `bytes` begins with.
    #[inline]
    pub fn first_of(bytes: &'a [u8]) -> Result<Self> {
        let item = bytes.split_first_chunk().and_then(|(head, rest)| {
            let head = u32::from_be_bytes(*head);
            let (key, rest) = rest.split_at_checked(head as usize / 2)?;
            Some(Self { key, deleted: head % 2 == 1, tail: *rest.first_chunk()? })
        });
        item.ok_or_else(|| Error::corrupt("a key runs past the end of its block"))
    }

    /// Every item, each with its offset.
    pub fn all_of(bytes: &'a [u8]) -> impl Iterator<Item = Result<(usize, Self)>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let offset = next;
            let item = (offset < bytes.len()).then(|| Self::first_of(&bytes[offset..]))?;
            next = item.as_ref().map_or(bytes.len(), |item| offset + item.bytes());
            Some(item.map(|item| (offset, item)))
        })
    }

    pub fn bytes(&self) -> usize {
        HEAD_BYTES + self.key.len() + TAIL
    }

    /// Puts the item in place of `out[at..at + replaced]`.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, at: usize, replaced: usize) {
        let (old_end, end) = (out.len(), at + self.bytes());
        if replaced != self.bytes() {
            out.resize(old_end + self.bytes() - replaced, 0);
            out.copy_within(at + replaced..old_end, end);
        }
        // SQLite limits a row to a gigabyte, so this fits.
        let head = self.key.len() as u32 * 2 + u32::from(self.deleted);
        out[at..at + HEAD_BYTES].copy_from_slice(&head.to_be_bytes());
        out[at + HEAD_BYTES..end - TAIL].copy_from_slice(self.key);
        out[end - TAIL..end].copy_from_slice(&self.tail);
    }

    pub fn push(&self, out: &mut Vec<u8>) {
        self.write(out, out.len(), 0);
    }
}
