//! Reads and writes the fields of a status.

pub use self::{get_elements as get_elements_x, status_set_elements as status_set_elements_x};
use crate::constants::UNDEFINED;
use crate::datatype::Datatype;
use crate::error::Result;
use crate::ffi::{Numbers, Ptr, natural};
use crate::handles::Handle;
use crate::status::Status;

fn report(count: Option<usize>, into: Numbers) -> Result {
    into.set(count.map_or(UNDEFINED.into(), |count| count as i64))
}

fn change(status: Ptr<Status>, change: impl FnOnce(&mut Status)) -> Result {
    status.get().map(|_| status.update(change))
}

pub fn get_count(status: Ptr<Status>, datatype: Handle, count: Numbers) -> Result {
    let (len, size) = (status.get()?.len_bytes(), Datatype::of(datatype)?.size);
    report(len.is_multiple_of(size).then(|| len / size.max(1)), count)
}

pub fn get_elements(status: Ptr<Status>, datatype: Handle, count: Numbers) -> Result {
    report(Datatype::of(datatype)?.elements_in(status.get()?.len_bytes()), count)
}

pub fn status_set_elements(status: Ptr<Status>, datatype: Handle, count: i64) -> Result {
    let len = Datatype::of(datatype)?.bytes_of(natural(count)?);
    change(status, |status| status.set_len_bytes(len))
}

macro_rules! fields {
    ($($field:ident: $get:ident, $set:ident;)+) => {$(
        pub fn $get(status: Ptr<Status>, value: Ptr<i32>) -> Result {
            value.set(status.get()?.$field)
        }

        pub fn $set(status: Ptr<Status>, value: i32) -> Result {
            change(status, |status| status.$field = value)
        }
    )+};
}

fields! {
    cancelled: test_cancelled, status_set_cancelled;
    error: status_get_error, status_set_error;
    source: status_get_source, status_set_source;
    tag: status_get_tag, status_set_tag;
}
