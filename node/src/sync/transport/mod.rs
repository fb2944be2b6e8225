//! Authenticated gRPC calls, which look the same from the side that dialled and the side that listened.

mod auth;
mod call;
mod dialer;
mod listener;
mod socket;
mod tls;

pub use call::{Call, CallError, Inbox, Outbox};
pub use dialer::dial;
pub use listener::listen;

/// HTTP/2's flow-control window. It bounds how much of a round a heartbeat can be queued behind.
const WINDOW_BYTES: u32 = 2 << 20;
/// Frames are small. This is room for a hello that names half a million past epochs.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
