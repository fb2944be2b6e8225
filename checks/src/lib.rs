//! The live checks of a LocalDb node, and the gate that runs them.
//!
//! A [`check::Check`] is one file: a promise, a scenario that records evidence, a judge that is a pure
//! function of that evidence, and a control under which the judge must fail. The [`registry`] lists them
//! all. The [`runner`] gives each a rig of its own, and the [`report`] records what was found.
//!
//! The node is a black box here: its configuration, HTTP, logs and copies of its files.

mod alarms;
pub mod catalogue;
pub mod check;
mod evidence;
mod faults;
mod operations;
pub mod registry;
mod replication;
pub mod report;
pub mod runner;
mod scenario;
pub mod subject;
pub mod verdict;

pub use faults::chaos::Settings as ChaosSettings;
