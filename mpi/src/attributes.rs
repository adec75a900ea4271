//! The values that a program caches on communicators and datatypes, and their keys.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering};

use parking_lot::Mutex;

use crate::callbacks;
use crate::constants::*;
use crate::error::{Result, error};
use crate::ffi::Address;
use crate::handles::Handle;

/// The keys that have not been freed. Attributes keep their own copy, since they outlive that.
static KEYS: Mutex<BTreeMap<i32, Key>> = Mutex::new(BTreeMap::new());
/// Above the predefined keys.
static NEXT_KEY: AtomicI32 = AtomicI32::new(1024);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bearer {
    Comm,
    Datatype,
}

#[derive(Clone, Copy)]
pub struct Key {
    pub number: i32,
    bearer: Bearer,
    copy: Address,
    delete: Address,
    extra: Address,
}

impl Key {
    pub fn create(bearer: Bearer, copy: Address, delete: Address, extra: Address) -> i32 {
        let number = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        KEYS.lock().insert(number, Self { number, bearer, copy, delete, extra });
        number
    }

    pub fn of(bearer: Bearer, number: i32) -> Result<Self> {
        let key = KEYS.lock().get(&number).copied().filter(|key| key.bearer == bearer);
        key.ok_or_else(|| error!(ERR_KEYVAL, "{number} is no live key that the program made for this kind of object"))
    }

    pub fn free(self) {
        KEYS.lock().remove(&self.number);
    }
}

/// Oldest first. The program's functions are called without the lock, since they may use the same object.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Key, Address)>>);

impl Attributes {
    /// The attribute with this key, even if the key has been freed.
    pub fn find(&self, number: i32) -> Option<(Key, Address)> {
        self.0.lock().iter().find(|(key, _)| key.number == number).copied()
    }

    pub fn set(&self, owner: Handle, key: Key, value: Address) -> Result {
        self.delete(owner, key.number)?;
        self.0.lock().push((key, value));
        Ok(())
    }

    pub fn delete(&self, owner: Handle, number: i32) -> Result {
        let Some((key, value)) = self.find(number) else { return Ok(()) };
        if key.delete != COMM_NULL_DELETE_FN {
            let code = callbacks::delete_attribute(key.delete, owner, number, key.extra, value);
            callbacks::returned(code, format_args!("the function that deletes attribute {number}"))?;
        }
        self.0.lock().retain(|(key, _)| key.number != number);
        Ok(())
    }

    /// Deletes all, newest first.
    pub fn clear(&self, owner: Handle) -> Result {
        let newest = || self.0.lock().last().map(|(key, _)| key.number);
        std::iter::from_fn(newest).try_for_each(|number| self.delete(owner, number))
    }

    pub fn copy_to(&self, owner: Handle, duplicate: &Self) -> Result {
        let all = self.0.lock().clone();
        for (key, value) in all {
            let (code, copy) = match key.copy {
                COMM_NULL_COPY_FN => (SUCCESS, None),
                COMM_DUP_FN => (SUCCESS, Some(value)),
                function => callbacks::copy_attribute(function, owner, key.number, key.extra, value),
            };
            callbacks::returned(code, format_args!("the function that copies attribute {}", key.number))?;
            duplicate.0.lock().extend(copy.map(|copy| (key, copy)));
        }
        Ok(())
    }
}
