//! Commits, frees, describes and packs datatypes.

use std::sync::atomic::Ordering;

pub use self::{
    type_get_extent as type_get_extent_x, type_get_true_extent as type_get_true_extent_x, type_size as type_size_x,
};
use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::{Buffer, DATATYPES, Data, Datatype, Part};
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Numbers, Ptr, Text, natural};
use crate::handles::{Handle, Ref};

pub fn type_commit(datatype: Ptr<Handle>) -> Result {
    Datatype::of(datatype.get()?)?.committed.store(true, Ordering::Relaxed);
    Ok(())
}

pub fn type_free(datatype: Ptr<Handle>) -> Result {
    let handle = datatype.get()?;
    DATATYPES.get(handle)?.attributes.clear(handle)?;
    DATATYPES.remove(handle)?;
    datatype.set(DATATYPE_NULL)
}

pub fn type_size(datatype: Handle, size: Numbers) -> Result {
    size.set(Datatype::of(datatype)?.size as i64)
}

pub fn type_get_extent(datatype: Handle, lower: Ptr<i64>, extent: Ptr<i64>) -> Result {
    let datatype = Datatype::of(datatype)?;
    lower.set(datatype.lower).and(extent.set(datatype.extent))
}

pub fn type_get_true_extent(datatype: Handle, lower: Ptr<i64>, extent: Ptr<i64>) -> Result {
    let datatype = Datatype::of(datatype)?;
    lower.set(datatype.true_lower).and(extent.set(datatype.true_upper - datatype.true_lower))
}

pub fn type_set_name(datatype: Handle, name: Text) -> Result {
    *Datatype::of(datatype)?.name.lock() = name.read()?;
    Ok(())
}

pub fn type_get_name(datatype: Handle, name: Text, len: Ptr<i32>) -> Result {
    let own = if datatype == DATATYPE_NULL {
        "MPI_DATATYPE_NULL".into()
    } else {
        Datatype::of(datatype)?.name.lock().clone()
    };
    len.set(name.write(own, MAX_OBJECT_NAME)?)
}

pub fn type_match_size(class: i32, size: i32, datatype: Ptr<Handle>) -> Result {
    let candidates: &[Handle] = match class {
        TYPECLASS_INTEGER => &[INTEGER1, INTEGER2, INTEGER4, INTEGER8, INTEGER16],
        TYPECLASS_REAL => &[REAL2, REAL4, REAL8, REAL16],
        TYPECLASS_COMPLEX => &[COMPLEX4, COMPLEX8, COMPLEX16, COMPLEX32],
        _ => &[],
    };
    let found = candidates.iter().find(|&&handle| Datatype::of(handle).is_ok_and(|found| found.size == size as usize));
    datatype.set(*found.ok_or_else(|| error!(ERR_ARG, "no datatype of class {class} has {size} bytes"))?)
}

/// Only the pairs that have names exist, which the standard allows.
pub fn type_get_value_index(value: Handle, index: Handle, pair: Ptr<Handle>) -> Result {
    Datatype::of(value).and(Datatype::of(index))?;
    pair.set(match (value, index) {
        (SHORT, INT) => SHORT_INT,
        (INT, INT) => _2INT,
        (LONG, INT) => LONG_INT,
        (FLOAT, INT) => FLOAT_INT,
        (DOUBLE, INT) => DOUBLE_INT,
        (LONG_DOUBLE, INT) => LONG_DOUBLE_INT,
        (INTEGER, INTEGER) => _2INTEGER,
        (REAL, REAL) => _2REAL,
        (DOUBLE_PRECISION, DOUBLE_PRECISION) => _2DOUBLE_PRECISION,
        _ => DATATYPE_NULL,
    })
}

fn refuse_large(datatype: Handle) -> Result {
    let plain = Datatype::of(datatype)?.recipe.counts.is_empty();
    ensure!(plain, ERR_TYPE, "the datatype was made with large counts; use the call that ends in _c");
    Ok(())
}

/// Sets the numbers of integers, addresses and datatypes, and the combiner.
fn envelope(datatype: Handle, lens: [Numbers; 3], combiner: Ptr<i32>) -> Result {
    let recipe = &Datatype::of(datatype)?.recipe;
    let own = [recipe.integers.len(), recipe.addresses.len(), recipe.datatypes.len()];
    lens.into_iter().zip(own).try_for_each(|(into, len)| into.set(len as i64))?;
    combiner.set(recipe.combiner)
}

pub fn type_get_envelope(
    datatype: Handle,
    integers: Numbers,
    addresses: Numbers,
    datatypes: Numbers,
    combiner: Ptr<i32>,
) -> Result {
    refuse_large(datatype)?;
    envelope(datatype, [integers, addresses, datatypes], combiner)
}

pub fn type_get_envelope_c(
    datatype: Handle,
    integers: Numbers,
    addresses: Numbers,
    counts: Numbers,
    datatypes: Numbers,
    combiner: Ptr<i32>,
) -> Result {
    counts.set(Datatype::of(datatype)?.recipe.counts.len() as i64)?;
    envelope(datatype, [integers, addresses, datatypes], combiner)
}

pub fn type_get_contents(
    datatype: Handle,
    integer_room: i64,
    address_room: i64,
    datatype_room: i64,
    integers: Ptr<i32>,
    addresses: Ptr<i64>,
    datatypes: Ptr<Handle>,
) -> Result {
    refuse_large(datatype)?;
    type_get_contents_c(
        datatype,
        integer_room,
        address_room,
        0,
        datatype_room,
        integers,
        addresses,
        addresses,
        datatypes,
    )
}

pub fn type_get_contents_c(
    datatype: Handle,
    integer_room: i64,
    address_room: i64,
    count_room: i64,
    datatype_room: i64,
    integers: Ptr<i32>,
    addresses: Ptr<i64>,
    counts: Ptr<i64>,
    datatypes: Ptr<Handle>,
) -> Result {
    let recipe = Datatype::made(datatype)?.recipe.clone();
    let needed = [recipe.integers.len(), recipe.addresses.len(), recipe.counts.len(), recipe.datatypes.len()];
    let fits = needed
        .iter()
        .zip([integer_room, address_room, count_room, datatype_room])
        .all(|(&len, room)| len as i64 <= room);
    ensure!(fits, ERR_ARG, "the arrays are too short; size them by MPI_Type_get_envelope");
    let handle_of = |datatype: Ref<Datatype>| match datatype {
        Ref::Predefined(datatype) => Ok(datatype.constant.unwrap_or(DATATYPE_NULL)),
        // A type of its own, so that freeing it leaves the original's attributes alone.
        Ref::Made(_) => {
            let mut twin = Datatype::new(vec![Part::block(0, 1, datatype.clone())])?;
            twin.recipe = datatype.recipe.clone();
            DATATYPES.insert(twin)
        }
    };
    integers.set_all(recipe.integers)?;
    addresses.set_all(recipe.addresses)?;
    counts.set_all(recipe.counts)?;
    datatypes.set_all(recipe.datatypes.into_iter().map(handle_of).collect::<Result<Vec<_>>>()?)
}

pub fn pack_size(count: i64, datatype: Handle, comm: Handle, size: Numbers) -> Result {
    Communicator::of(comm)?;
    let len = natural(count)?.checked_mul(Datatype::of(datatype)?.size).and_then(|len| i64::try_from(len).ok());
    size.set(len.unwrap_or(UNDEFINED.into()))
}

/// Where `data` goes in a packed buffer of `size` bytes. The position moves past it.
fn advance(data: &Data, packed: Address, size: i64, position: Numbers, comm: Handle) -> Result<Address> {
    Communicator::of(comm)?;
    let (size, start, len) = (Data::new((packed, size, PACKED))?.len, position.get(0)?, data.len);
    ensure!(start >= 0, ERR_ARG, "the position {start} is negative");
    let fits = (start as usize).saturating_add(len) <= size;
    ensure!(
        fits,
        ERR_TRUNCATE,
        "{len} bytes from position {start} go past the packed buffer's {size}; see MPI_Pack_size"
    );
    position.set(start + len as i64)?;
    Ok(packed.plus(start))
}

pub fn pack(buffer: Buffer, packed: Address, size: i64, position: Numbers, comm: Handle) -> Result {
    let data = Data::new(buffer)?;
    advance(&data, packed, size, position, comm).map(|into| data.pack(into))
}

pub fn unpack(packed: Address, size: i64, position: Numbers, buffer: Buffer, comm: Handle) -> Result {
    let data = Data::new(buffer)?;
    advance(&data, packed, size, position, comm).map(|from| data.unpack(from, data.len))
}
