//! The program's info objects, which calls accept as hints.

use parking_lot::Mutex;

use crate::constants::{INFO_ENV, INFO_NULL};
use crate::error::Result;
use crate::handles::{Handle, Kind, Table};

pub type Entries = Vec<(Vec<u8>, Vec<u8>)>;

pub static INFOS: Table<Mutex<Entries>> = Table::new(Kind::Info);

/// Fails unless `hints` is null or an info object.
pub fn check(hints: Handle) -> Result {
    if matches!(hints, INFO_NULL | INFO_ENV) { Ok(()) } else { INFOS.get(hints).map(drop) }
}
