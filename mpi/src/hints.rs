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

/// The value of `key`, trimmed and in lower case.
pub fn get(hints: Handle, key: &str) -> Result<Option<String>> {
    if matches!(hints, INFO_NULL | INFO_ENV) {
        return Ok(None);
    }
    let entries = INFOS.get(hints)?;
    let value = entries.lock().iter().find(|entry| entry.0 == key.as_bytes()).map(|entry| entry.1.clone());
    Ok(value.map(|value| String::from_utf8_lossy(&value).trim().to_lowercase()))
}

pub fn set(entries: &mut Entries, key: Vec<u8>, value: Vec<u8>) {
    match entries.iter_mut().find(|entry| entry.0 == key) {
        Some(entry) => entry.1 = value,
        None => entries.push((key, value)),
    }
}
