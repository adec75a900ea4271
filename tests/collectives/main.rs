//! The collectives and communicators on real ranks, each element checked against its definition.

mod algorithms;
mod case;
mod communicators;
mod definitions;
mod exchanges;
mod failures;
mod matrix;
mod plans;
mod reductions;
mod shuffles;
#[path = "../support/mod.rs"]
mod support;
