//! The alarm sink: keeps each alarm on disk until the historian has taken it.
//!
//! An accepted event is a row of a replicated queue, keyed by an id that comes from its content.
//! Both nodes of a pair store, and the one whose [`Latch`](crate::gate::Latch) is open drains. A
//! row leaves the queue in only three ways: the historian acknowledges it, an operator discards it
//! as a dead letter, or a policy that is off by default removes it. An acknowledgement also writes
//! the id to a replicated ledger, which for a day outranks any copy that turns up later.
//!
//! Delivery is at least once. A crash between the historian's answer and our commit repeats a
//! batch, and across a partition both nodes drain. Order holds for each `AlarmId`, except for a
//! retry inside one batch, a retried dead letter and a partition.
//!
//! As in the engine, calls that are not `async` block on the disk.

mod activity;
mod dead;
mod disk;
mod drain;
mod error;
mod event;
mod expiry;
mod foreign;
mod health;
mod held;
mod insert;
mod intake;
pub mod legacy;
mod options;
mod pool;
pub mod salvage;
mod sink;
mod status;
mod tables;
mod time;

pub use dead::{DeadFilter, DeadLetter, DeadPage, Retried};
pub use drain::Drained;
pub use error::SinkError;
pub(crate) use event::ALTERED;
pub use event::{Event, EventError, InputError, MAX_ALARM_ID_BYTES, MAX_EVENT_BYTES, MAX_NESTING};
pub use insert::{Receipt, ReceiptStatus, Tally};
pub use options::{SinkOptions, WhenFull};
pub use sink::AlarmSink;
pub use status::{AlarmCounters, AlarmStatus, DrainState};
pub use tables::{TABLES, create_tables};
