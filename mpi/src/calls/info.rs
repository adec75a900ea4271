//! Info objects: lists of keys and values.

use parking_lot::Mutex;

use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::{Ptr, Text};
use crate::handles::Handle;
use crate::hints::{Entries, INFOS};
use crate::runtime;

fn entries_of(pairs: impl IntoIterator<Item = (impl Into<Vec<u8>>, String)>) -> Entries {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn of_pairs(pairs: impl IntoIterator<Item = (impl Into<Vec<u8>>, String)>) -> Result<Handle> {
    INFOS.insert(Mutex::new(entries_of(pairs)))
}

fn read<R>(info: Handle, look: impl FnOnce(&Entries) -> R) -> Result<R> {
    if info != INFO_ENV {
        return Ok(look(&INFOS.get(info)?.lock()));
    }
    let command = std::env::args_os().next().map(|command| ("command", command.to_string_lossy().into_owned()));
    let ranks = runtime::get().ok().map(|runtime| ("maxprocs", runtime.everyone.size().to_string()));
    Ok(look(&entries_of(command.into_iter().chain(ranks))))
}

fn key_of(key: Text) -> Result<Vec<u8>> {
    let (key, longest) = (key.read()?, MAX_INFO_KEY as usize - 1);
    ensure!((1..=longest).contains(&key.len()), ERR_INFO_KEY, "a key has 1 to {longest} bytes, not {}", key.len());
    Ok(key)
}

/// The value of `key`, with `found` set to whether there is one.
fn find(info: Handle, key: Text, found: Ptr<i32>) -> Result<Option<Vec<u8>>> {
    let key = key_of(key)?;
    let value = read(info, |entries| entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone()))?;
    found.set(value.is_some())?;
    Ok(value)
}

pub fn info_create(made: Ptr<Handle>) -> Result {
    made.set(INFOS.insert(Mutex::default())?)
}

pub fn info_create_env(_: i32, _: Ptr<Text>, made: Ptr<Handle>) -> Result {
    info_dup(INFO_ENV, made)
}

pub fn info_dup(info: Handle, made: Ptr<Handle>) -> Result {
    made.set(INFOS.insert(Mutex::new(read(info, Entries::clone)?))?)
}

pub fn info_free(info: Ptr<Handle>) -> Result {
    INFOS.remove(info.get()?)?;
    info.set(INFO_NULL)
}

pub fn info_set(info: Handle, key: Text, value: Text) -> Result {
    let (info, key, value) = (INFOS.get(info)?, key_of(key)?, value.read()?);
    ensure!(value.len() <= MAX_INFO_VAL as usize, ERR_INFO_VALUE, "a value has at most {MAX_INFO_VAL} bytes");
    crate::hints::set(&mut info.lock(), key, value);
    Ok(())
}

pub fn info_delete(info: Handle, key: Text) -> Result {
    let (info, key) = (INFOS.get(info)?, key_of(key)?);
    let mut entries = info.lock();
    let at = entries.iter().position(|entry| entry.0 == key);
    entries.remove(at.ok_or_else(|| error!(ERR_INFO_NOKEY, "there is no key \"{}\"", key.escape_ascii()))?);
    Ok(())
}

pub fn info_get(info: Handle, key: Text, longest: i32, into: Text, found: Ptr<i32>) -> Result {
    ensure!(longest >= 0, ERR_ARG, "the length {longest} is negative");
    find(info, key, found)?.map_or(Ok(()), |value| into.write(value, longest.saturating_add(1)).map(drop))
}

pub fn info_get_string(info: Handle, key: Text, room: Ptr<i32>, into: Text, found: Ptr<i32>) -> Result {
    let Some(value) = find(info, key, found)? else { return Ok(()) };
    if room.get()? > 0 {
        into.write(&value, room.get()?)?;
    }
    room.set(value.len() as i32 + 1)
}

pub fn info_get_valuelen(info: Handle, key: Text, len: Ptr<i32>, found: Ptr<i32>) -> Result {
    find(info, key, found)?.map_or(Ok(()), |value| len.set(value.len() as i32))
}

pub fn info_get_nkeys(info: Handle, count: Ptr<i32>) -> Result {
    count.set(read(info, Entries::len)? as i32)
}

pub fn info_get_nthkey(info: Handle, index: i32, into: Text) -> Result {
    let key = read(info, |entries| entries.get(index as usize).map(|entry| entry.0.clone()))?;
    into.write(key.ok_or_else(|| error!(ERR_ARG, "there is no key number {index}"))?, MAX_INFO_KEY).map(drop)
}
