//! MPI's functions, each under its own name in lower case, in the module that `abi/functions.txt` gives it.

pub mod attributes;
pub mod buffering;
pub mod cart;
pub mod communicators;
pub mod completion;
pub mod constructors;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod exchanges;
pub mod graphs;
pub mod groups;
pub mod handle_conversion;
pub mod hardware;
pub mod info;
pub mod memory;
pub mod messages;
pub mod neighbors;
pub mod probes;
pub mod reductions;
pub mod rooted;
pub mod splitting;
pub mod statuses;
