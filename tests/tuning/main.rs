//! The tuning file: reading it, following it, and writing it with `selvedge tune`.
#![cfg(feature = "cli")]

mod command;
mod file;
mod jobs;

const STORED_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tuning/version-1.toml");
const STORED: &str = include_str!("version-1.toml");
