//! The engine through its public API, on real files and with no sockets.

mod capture;
mod file;
mod malformed;
mod node;
mod process;
mod rollbacks;
mod rounds;
mod schema;
mod simulation;
mod triggers;
mod upkeep;
mod writes;
