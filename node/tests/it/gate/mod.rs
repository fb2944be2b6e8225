//! The Primary gate: the election alone, then on real nodes.

mod election;
mod fitness;
mod pair;
