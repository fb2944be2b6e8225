//! The steps that several scenarios share, built from the rig's verbs.

pub mod legacy;
pub mod pair;
pub mod sabotage;
pub mod traffic;
