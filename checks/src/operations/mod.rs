//! The checks of what an operator does before and while enabling replication.

pub mod legacy_file;
pub mod preflight;
pub mod rolling_upgrade;
