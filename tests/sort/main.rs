//! The sort example, against `LC_ALL=C sort` and as a user runs it.

mod command;
#[allow(dead_code)] // Its `main` runs in the example's own binary.
#[path = "../../examples/sort.rs"]
mod example;
mod inputs;
mod order;
#[path = "../support/patience.rs"]
mod patience;
