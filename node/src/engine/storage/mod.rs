//! What the engine keeps in the SQLite file, a module for each table. `format.sql` is the layout.

pub mod capture;
pub mod catalog;
pub mod epochs;
pub mod file;
mod inspect;
pub mod oplog;
pub mod parked;
pub mod quarantine;
pub mod readers;
pub mod records;
pub mod table;
pub mod volume;
