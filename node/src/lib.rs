//! A SQLite database that a redundant pair of plant servers replicates, and the node built on it.

pub mod concern;
mod crypto;
pub mod engine;
pub mod sync;
