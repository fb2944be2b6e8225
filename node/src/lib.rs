//! A SQLite database that a redundant pair of plant servers replicates, and the node built on it.

pub mod concern;
mod crypto;
pub mod engine;
pub mod sync;

/// Compiles and runs the example in the library's manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryManual;
