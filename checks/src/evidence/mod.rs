//! The kinds of evidence that several checks record, each with the clauses that can be judged from it.

pub mod boot;
pub mod deliveries;
pub mod event;
#[cfg(test)]
pub mod examples;
pub mod logs;
pub mod replica;
mod replica_file;
