//! Attributes of communicators and datatypes.

use std::sync::OnceLock;

pub use self::{
    comm_create_keyval as keyval_create, comm_delete_attr as attr_delete, comm_free_keyval as keyval_free,
    comm_get_attr as attr_get, comm_set_attr as attr_put,
};
use super::errors::LAST_CLASS;
use crate::attributes::{Attributes, Bearer, Key};
use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::Datatype;
use crate::error::Result;
use crate::ffi::{Address, Ptr};
use crate::handles::Handle;
use crate::runtime;

fn free_key(bearer: Bearer, key: Ptr<i32>) -> Result {
    Key::of(bearer, key.get()?)?.free();
    key.set(KEYVAL_INVALID)
}

/// The attribute, if it is set. An error if it is not and the key is unknown.
fn find(attributes: &Attributes, bearer: Bearer, key: i32) -> Result<Option<Address>> {
    attributes.find(key).map_or_else(|| Key::of(bearer, key).map(|_| None), |(_, value)| Ok(Some(value)))
}

fn report(attribute: Option<Address>, value: Ptr<Address>, found: Ptr<i32>) -> Result {
    found.set(attribute.is_some())?;
    attribute.map_or(Ok(()), |attribute| value.set(attribute))
}

pub fn comm_create_keyval(copy: Address, delete: Address, made: Ptr<i32>, extra: Address) -> Result {
    made.set(Key::create(Bearer::Comm, copy, delete, extra))
}

pub fn comm_free_keyval(key: Ptr<i32>) -> Result {
    free_key(Bearer::Comm, key)
}

pub fn comm_set_attr(comm: Handle, key: i32, value: Address) -> Result {
    Communicator::of(comm)?.attributes.set(comm, Key::of(Bearer::Comm, key)?, value)
}

pub fn comm_get_attr(comm: Handle, key: i32, value: Ptr<Address>, found: Ptr<i32>) -> Result {
    static RANKS: OnceLock<i32> = OnceLock::new();
    let (comm, ranks) = (Communicator::of(comm)?, runtime::get()?.everyone.size() as i32);
    let constant = |value: &'static i32| Some(Address::of(value));
    let attribute = match key {
        TAG_UB => constant(&(selvedge::MAX_TAG as i32)),
        IO => constant(&ANY_SOURCE),
        HOST => constant(&PROC_NULL),
        WTIME_IS_GLOBAL => constant(&0),
        UNIVERSE_SIZE => constant(RANKS.get_or_init(|| ranks)),
        LASTUSEDCODE => Some(Address::of(LAST_CLASS.as_ptr())),
        APPNUM => runtime::app_number().and_then(constant),
        _ => find(&comm.attributes, Bearer::Comm, key)?,
    };
    report(attribute, value, found)
}

pub fn comm_delete_attr(comm: Handle, key: i32) -> Result {
    let attributes = &Communicator::of(comm)?.attributes;
    find(attributes, Bearer::Comm, key).and_then(|_| attributes.delete(comm, key))
}

pub fn type_create_keyval(copy: Address, delete: Address, made: Ptr<i32>, extra: Address) -> Result {
    made.set(Key::create(Bearer::Datatype, copy, delete, extra))
}

pub fn type_free_keyval(key: Ptr<i32>) -> Result {
    free_key(Bearer::Datatype, key)
}

pub fn type_set_attr(datatype: Handle, key: i32, value: Address) -> Result {
    Datatype::of(datatype)?.attributes.set(datatype, Key::of(Bearer::Datatype, key)?, value)
}

pub fn type_get_attr(datatype: Handle, key: i32, value: Ptr<Address>, found: Ptr<i32>) -> Result {
    report(find(&Datatype::of(datatype)?.attributes, Bearer::Datatype, key)?, value, found)
}

pub fn type_delete_attr(datatype: Handle, key: i32) -> Result {
    let attributes = &Datatype::of(datatype)?.attributes;
    find(attributes, Bearer::Datatype, key).and_then(|_| attributes.delete(datatype, key))
}
