//! The alarm sink, from an event's identity to the commands.

mod blame;
mod commands;
mod dead;
mod drain;
mod expiry;
mod identity;
mod intake;
mod legacy;
mod protocols;
mod replicated;

/// `prefix0`, `prefix1` and so on: one alarm each, unless the prefix has a dot.
pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}
