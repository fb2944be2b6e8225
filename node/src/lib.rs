//! A SQLite database that a redundant pair of plant servers replicates, and the node built on it.

pub mod concern;
pub mod engine;
