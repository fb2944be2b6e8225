//! Many keys in one blob. SQLite's cost is mostly per row, so the oplog and the records keep a page of keys in each.
//!
//! An item is four bytes that hold twice the key's length, plus one for a delete; the key; and `TAIL` more bytes.

use crate::error::{Error, Result};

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

    pub fn insert(&self, out: &mut Vec<u8>, at: usize) {
        self.push(out);
        out[at..].rotate_right(self.bytes());
    }

    /// `out` must begin with an item of the same key.
    pub fn overwrite(&self, out: &mut [u8]) {
        out[..HEAD_BYTES].copy_from_slice(&self.head());
        out[self.bytes() - TAIL..self.bytes()].copy_from_slice(&self.tail);
    }

    #[inline]
    pub fn push(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.head());
        out.extend_from_slice(self.key);
        out.extend_from_slice(&self.tail);
    }

    fn head(&self) -> [u8; HEAD_BYTES] {
        // SQLite limits a row to a gigabyte, so this fits.
        (self.key.len() as u32 * 2 + u32::from(self.deleted)).to_be_bytes()
    }
}
