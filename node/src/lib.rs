//! A SQLite database that a redundant pair of plant servers replicates, and the node built on it.

pub mod alarms;
pub mod commands;
pub mod concern;
pub mod config;
pub mod crypto;
pub mod database;
pub mod deployment;
pub mod gate;
mod heap;
pub mod historian;
pub mod http;
pub mod node;
mod preflight;
pub mod recovery;
pub mod running;
pub mod sync;
mod task;
mod text;

#[doc(inline)]
pub use localdb_engine as engine;

/// Compiles and runs the example in the library's manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryManual;
