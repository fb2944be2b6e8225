//! The node as a whole: real files, sockets and PostgreSQL, and no Docker.

mod advice;
mod alarms;
mod apply;
mod cache;
mod central;
mod commands;
mod config;
mod deployment;
mod download;
mod failure;
mod formats;
mod gate;
mod harness;
mod http;
mod packaging;
mod pair;
mod preflight;
mod process;
mod quota;
mod recovery;
mod replica;
mod salvage;
mod start_up;
