//! Two databases and their replicators, over real loopback sockets and real files.

mod audit;
mod authentication;
mod cable;
mod handshake;
mod liveness;
mod rounds;
mod site;
