//! Converts handles to `int`s and back. An `int` has no room for the generation, so that is looked up again.

use super::{errors, probes};
use crate::handles::Handle;
use crate::{communicator, datatype, members, operation, request};

macro_rules! conversions {
    ($($to_int:ident, $from_int:ident, $current:expr;)+) => {$(
        pub fn $to_int(handle: Handle) -> i32 {
            handle.to_int()
        }

        pub fn $from_int(number: i32) -> Handle {
            restore(number, $current)
        }
    )+};
}

fn restore(number: i32, current: impl Fn(Handle) -> Option<Handle>) -> Handle {
    let bare = Handle(number as u32 as usize);
    current(bare).filter(|handle| handle.to_int() == number).unwrap_or(bare)
}

conversions! {
    comm_toint, comm_fromint, |handle| communicator::COMMUNICATORS.current(handle);
    errhandler_toint, errhandler_fromint, |handle| errors::HANDLERS.current(handle);
    group_toint, group_fromint, |handle| members::GROUPS.current(handle);
    info_toint, info_fromint, |handle| crate::hints::INFOS.current(handle);
    message_toint, message_fromint, |handle| probes::MESSAGES.current(handle);
    op_toint, op_fromint, |handle| operation::OPERATIONS.current(handle);
    request_toint, request_fromint, request::current;
    type_toint, type_fromint, |handle| datatype::DATATYPES.current(handle);
    file_toint, file_fromint, |_| None;
    session_toint, session_fromint, |_| None;
    win_toint, win_fromint, |_| None;
}
