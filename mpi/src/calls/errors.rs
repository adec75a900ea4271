//! Error classes, codes, strings and handlers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use parking_lot::Mutex;

use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Error, Result, ensure, error};
use crate::ffi::{Address, Ptr, Text};
use crate::handler::{self, Handler, OwnHandler};
use crate::handles::{Handle, Kind, Table};

pub static HANDLERS: Table<OwnHandler> = Table::new(Kind::Errhandler);

/// The class and text of each code that the program has added, above `MPI_ERR_LASTCODE`.
static ADDED: Mutex<BTreeMap<i32, (i32, Vec<u8>)>> = Mutex::new(BTreeMap::new());
/// The value of the attribute `MPI_LASTUSEDCODE`.
pub static LAST_CLASS: AtomicI32 = AtomicI32::new(ERR_LASTCODE);

/// What a bare class means. The library raises no others.
fn meaning(class: i32) -> String {
    let text = match class {
        SUCCESS => "no error",
        ERR_BUFFER => "invalid buffer",
        ERR_COUNT => "invalid count",
        ERR_TYPE => "invalid datatype",
        ERR_TAG => "invalid tag",
        ERR_COMM => "invalid communicator",
        ERR_RANK => "invalid rank",
        ERR_REQUEST => "invalid request",
        ERR_ROOT => "invalid root",
        ERR_GROUP => "invalid group",
        ERR_OP => "invalid operation",
        ERR_TOPOLOGY => "invalid topology",
        ERR_DIMS => "invalid dimensions",
        ERR_ARG => "invalid argument",
        ERR_TRUNCATE => "the data is longer than its buffer",
        ERR_OTHER => "an error with no class of its own",
        ERR_INTERN => "a fault in the MPI library",
        ERR_IN_STATUS => "a request failed; the MPI_ERROR field of its status has the cause",
        ERR_BASE => "invalid address to free",
        ERR_INFO | ERR_INFO_KEY | ERR_INFO_NOKEY | ERR_INFO_VALUE => "invalid info object, key or value",
        ERR_KEYVAL => "invalid attribute key",
        ERR_NO_MEM => "out of memory",
        ERR_NOT_SAME => "the ranks made different collective calls",
        ERR_UNSUPPORTED_OPERATION => "the library does not provide the call",
        ERR_PROC_ABORTED => "a rank has died or aborted",
        ERR_ERRHANDLER => "invalid error handler",
        _ => return format!("an error of MPI's class {class}"),
    };
    text.into()
}

fn not_added(what: &str, code: i32) -> Error {
    error!(ERR_ARG, "{code} is no {what} that the program has added")
}

/// The class and text of any code.
fn explain(code: i32) -> Result<(i32, Vec<u8>)> {
    let class = handler::class_of(code);
    if (0..=ERR_LASTCODE).contains(&code) {
        let class = if code == ERR_LASTCODE { code } else { class };
        return Ok((class, handler::recall(code).map_or_else(|| meaning(class), |raised| raised.text).into()));
    }
    ADDED.lock().get(&code).cloned().ok_or_else(|| error!(ERR_ARG, "{code} is no error code"))
}

pub fn error_class(code: i32, class: Ptr<i32>) -> Result {
    class.set(explain(code)?.0)
}

pub fn error_string(code: i32, text: Text, len: Ptr<i32>) -> Result {
    len.set(text.write(explain(code)?.1, MAX_ERROR_STRING)?)
}

/// Without a class, the code is a new one.
fn add(class: Option<i32>) -> i32 {
    let mut added = ADDED.lock();
    let code = added.keys().next_back().unwrap_or(&ERR_LASTCODE) + 1;
    added.insert(code, (class.unwrap_or(code), Vec::new()));
    code
}

pub fn add_error_class(class: Ptr<i32>) -> Result {
    let added = add(None);
    LAST_CLASS.fetch_max(added, Ordering::Relaxed);
    class.set(added)
}

pub fn add_error_code(class: i32, code: Ptr<i32>) -> Result {
    ensure!(explain(class)?.0 == class, ERR_ARG, "{class} is a code, not a class; pass its MPI_Error_class");
    code.set(add(Some(class)))
}

fn set_text(code: i32, text: Vec<u8>) -> Result {
    ADDED.lock().get_mut(&code).map(|entry| entry.1 = text).ok_or_else(|| not_added("code", code))
}

pub fn add_error_string(code: i32, text: Text) -> Result {
    set_text(code, text.read()?)
}

pub fn remove_error_string(code: i32) -> Result {
    set_text(code, Vec::new())
}

fn remove(code: i32, is_class: bool) -> Result {
    let mut added = ADDED.lock();
    let entry = added.get(&code).filter(|entry| (entry.0 == code) == is_class);
    let (_, text) = entry.ok_or_else(|| not_added(if is_class { "class" } else { "code" }, code))?;
    ensure!(text.is_empty(), ERR_ARG, "{code} still has its string; call MPI_Remove_error_string first");
    let has_codes = added.iter().any(|(&other, entry)| other != code && entry.0 == code);
    ensure!(!has_codes, ERR_ARG, "class {code} still has codes; call MPI_Remove_error_code first");
    added.remove(&code);
    LAST_CLASS.store(added.values().fold(ERR_LASTCODE, |last, entry| last.max(entry.0)), Ordering::Relaxed);
    Ok(())
}

pub fn remove_error_code(code: i32) -> Result {
    remove(code, false)
}

pub fn remove_error_class(class: i32) -> Result {
    remove(class, true)
}

/// The handle of a handler, which the program is to free once more.
fn lend(own: &Arc<OwnHandler>) -> Result<Handle> {
    let (handle, times) = &mut *own.lent.lock();
    if *times == 0 {
        *handle = HANDLERS.insert(own.clone())?;
    }
    *times += 1;
    Ok(*handle)
}

pub fn handler_of(handle: Handle) -> Result<Handler> {
    match handle {
        ERRORS_ARE_FATAL | ERRORS_ABORT | ERRORS_RETURN => Ok(Handler::Predefined(handle)),
        _ => HANDLERS.get(handle).map(Handler::Own),
    }
}

pub fn comm_create_errhandler(function: Address, made: Ptr<Handle>) -> Result {
    ensure!(function.0 != 0, ERR_ARG, "the handler's function is null");
    made.set(lend(&Arc::new(OwnHandler { function, lent: Mutex::new((ERRHANDLER_NULL, 0)) }))?)
}

pub fn comm_set_errhandler(comm: Handle, handler: Handle) -> Result {
    *Communicator::of(comm)?.handler.lock() = Some(handler_of(handler)?);
    Ok(())
}

pub fn comm_get_errhandler(comm: Handle, handler: Ptr<Handle>) -> Result {
    handler.set(match &*Communicator::of(comm)?.handler.lock() {
        None => ERRORS_ARE_FATAL,
        Some(Handler::Predefined(handle)) => *handle,
        Some(Handler::Own(own)) => lend(own)?,
    })
}

pub fn errhandler_free(handler: Ptr<Handle>) -> Result {
    if let Handler::Own(own) = handler_of(handler.get()?)? {
        let (handle, times) = &mut *own.lent.lock();
        *times -= 1;
        if *times == 0 {
            HANDLERS.remove(*handle)?;
        }
    }
    handler.set(ERRHANDLER_NULL)
}

pub fn comm_call_errhandler(comm: Handle, code: i32) -> Result {
    let text = explain(code).map(|(_, text)| String::from_utf8_lossy(&text).into_owned()).unwrap_or_default();
    let (text, raised) = (format!("the program raised error {code}: {text}"), handler::recall(code));
    handler::handle(Some(&*Communicator::of(comm)?), code, &text, raised.as_ref());
    Ok(())
}
