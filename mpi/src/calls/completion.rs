//! Starts, tests, waits for, cancels and frees requests.

use selvedge::raw::InFlight;

use crate::callbacks::Generalized;
use crate::constants::*;
use crate::error::{Error, Result};
use crate::ffi::{Address, Ptr, natural};
use crate::handler;
use crate::handles::{Handle, Kind};
use crate::request::{self, Conclusion, Progress, lock, poll};
use crate::status::Status;

/// How far a call goes with a list of requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Wait,
    Test,
    /// As a test, but the requests stay as they are.
    Peek,
}

#[inline]
pub fn start(request: Ptr<Handle>) -> Result {
    request::start(&mut lock()?, request.get()?)
}

pub fn startall(count: i32, requests: Ptr<Handle>) -> Result {
    let mut flight = lock()?;
    (0..natural(count)?).try_for_each(|at| request::start(&mut flight, requests.at(at).get()?))
}

pub fn grequest_start(query: Address, free: Address, cancel: Address, state: Address, made: Ptr<Handle>) -> Result {
    made.set(REQUEST_NULL)?;
    made.set(request::generalized::start(Generalized { query, free, cancel, state })?)
}

pub use request::generalized::complete as grequest_complete;

pub fn cancel(request: Ptr<Handle>) -> Result {
    request::cancel(request.get()?)
}

pub fn request_free(request: Ptr<Handle>) -> Result {
    match request.get()? {
        REQUEST_NULL => Err(Kind::Request.invalid(REQUEST_NULL)),
        handle => request::free(handle).and_then(|()| request.set(REQUEST_NULL)),
    }
}

#[inline(never)]
fn await_conclusion(mut flight: InFlight<'static>, handle: Handle) -> Result<Conclusion> {
    while let Progress::Running(id) = poll(&mut flight, handle)? {
        flight.wait_for(id);
    }
    request::conclude(flight, handle, true)
}

/// Whether a test is to call a request complete.
#[inline(always)]
fn is_over(flight: &mut InFlight, handle: Handle) -> Result<bool> {
    Ok(matches!(poll(flight, handle)?, Progress::Done | Progress::Inactive))
}

/// Whether `holds`, after one step of progress if it did not.
#[inline(always)]
fn holds_soon(flight: &mut InFlight, mut holds: impl FnMut(&mut InFlight) -> Result<bool>) -> Result<bool> {
    Ok(holds(flight)? || {
        flight.progress();
        holds(flight)?
    })
}

/// Hands a conclusion to the program.
#[inline(always)]
fn report(conclusion: Conclusion, request: Option<Ptr<Handle>>, status: Ptr<Status>) -> Result {
    conclusion.status.report(status);
    request.map_or(Ok(()), |request| request.set(conclusion.handle))?;
    conclusion.result
}

#[inline(always)]
pub fn wait(request: Ptr<Handle>, status: Ptr<Status>) -> Result {
    let handle = request.get()?;
    if let Some(conclusion) = Conclusion::of_constant(handle) {
        return report(conclusion, Some(request), status);
    }
    let mut flight = lock()?;
    if let Some(_comm) = request::try_conclude(&mut flight, handle, true, status) {
        drop(flight);
        return request.set(REQUEST_NULL);
    }
    report(await_conclusion(flight, handle)?, Some(request), status)
}

#[inline(always)]
fn test_one(handle: Handle, request: Option<Ptr<Handle>>, flag: Ptr<i32>, status: Ptr<Status>) -> Result {
    flag.set(true)?;
    if let Some(conclusion) = Conclusion::of_constant(handle) {
        return report(conclusion, request, status);
    }
    let mut flight = lock()?;
    if let Some(request) = request
        && let Some(_comm) = request::try_conclude(&mut flight, handle, false, status)
    {
        drop(flight);
        return request.set(REQUEST_NULL);
    }
    if !holds_soon(&mut flight, |flight| is_over(flight, handle))? {
        return flag.set(false);
    }
    report(request::conclude(flight, handle, request.is_some())?, request, status)
}

#[inline]
pub fn test(request: Ptr<Handle>, flag: Ptr<i32>, status: Ptr<Status>) -> Result {
    test_one(request.get()?, Some(request), flag, status)
}

pub fn request_get_status(request: Handle, flag: Ptr<i32>, status: Ptr<Status>) -> Result {
    test_one(request, None, flag, status)
}

/// Concludes one request of a list, which is not running unless the effort is to wait.
#[inline(always)]
fn conclude(request: Ptr<Handle>, status: Ptr<Status>, effort: Effort) -> Result {
    match effort {
        Effort::Peek => report(request::conclude(lock()?, request.get()?, false)?, None, status),
        _ => wait(request, status),
    }
}

/// Concludes the requests at `positions`, into one status after another.
#[inline(always)]
fn conclude_each(
    requests: Ptr<Handle>,
    positions: impl Iterator<Item = usize>,
    statuses: Ptr<Status>,
    effort: Effort,
) -> Result {
    let mut first_failure: Option<Error> = None;
    for (done, position) in positions.enumerate() {
        let result = conclude(requests.at(position), statuses.at(done), effort);
        let code = result.as_ref().map_or_else(handler::code_of, |()| SUCCESS);
        statuses.at(done).update(|status| status.error = code);
        if let (Err(mut error), None) = (result, &first_failure) {
            (error.0.class, error.0.cause) = (ERR_IN_STATUS, format!("request {position}: {}", error.0.cause));
            error.0.verbatim = true;
            first_failure = Some(error);
        }
    }
    first_failure.map_or(Ok(()), Err)
}

#[inline]
pub fn waitall(count: i32, requests: Ptr<Handle>, statuses: Ptr<Status>) -> Result {
    if count > 0 {
        requests.get()?;
    }
    conclude_each(requests, 0..natural(count)?, statuses, Effort::Wait)
}

fn all(count: i32, requests: Ptr<Handle>, flag: Ptr<i32>, statuses: Ptr<Status>, effort: Effort) -> Result {
    let (count, mut over) = (natural(count)?, 0);
    let complete = holds_soon(&mut lock()?, |flight| {
        while over < count && is_over(flight, requests.at(over).get()?)? {
            over += 1;
        }
        Ok(over == count)
    })?;
    flag.set(complete)?;
    conclude_each(requests, 0..if complete { count } else { 0 }, statuses, effort)
}

/// Finds up to `most` requests that are done, writes their positions, and counts them. `None` if none is active.
fn find(count: i32, requests: Ptr<Handle>, most: usize, positions: Ptr<i32>, effort: Effort) -> Result<Option<usize>> {
    let (count, mut flight, mut running) = (natural(count)?, lock()?, Vec::new());
    for pass in 0u64.. {
        let (mut found, mut active, mut unmatchable) = (0, false, None);
        running.clear();
        for position in 0..count {
            let progress = poll(&mut flight, requests.at(position).get()?)?;
            active |= progress != Progress::Inactive;
            match progress {
                Progress::Running(id) if effort == Effort::Wait && found == 0 => running.push(id),
                Progress::Unmatchable => unmatchable = Some(position),
                Progress::Done => {
                    positions.at(found).set(position as i32)?;
                    found += 1;
                    if found == most {
                        break;
                    }
                }
                _ => {}
            }
        }
        match unmatchable {
            _ if found > 0 || !active => return Ok(active.then_some(found)),
            _ if effort != Effort::Wait => {
                if pass > 0 || !flight.progress() {
                    break;
                }
            }
            // Nothing else could end the wait, so now it is an error.
            Some(position) if running.is_empty() => return positions.set(position as i32).map(|()| Some(1)),
            _ => flight.wait_for_any(&running),
        }
    }
    Ok(Some(0))
}

fn any(
    count: i32,
    requests: Ptr<Handle>,
    position: Ptr<i32>,
    flag: Option<Ptr<i32>>,
    status: Ptr<Status>,
    effort: Effort,
) -> Result {
    position.set(UNDEFINED)?;
    let found = find(count, requests, 1, position, effort)?;
    flag.map_or(Ok(()), |flag| flag.set(found != Some(0)))?;
    match found {
        None => Status::OF_NO_REQUEST.report(status),
        Some(0) => {}
        Some(_) => conclude(requests.at(position.get()? as usize), status, effort)?,
    }
    Ok(())
}

fn some(
    count: i32,
    requests: Ptr<Handle>,
    done: Ptr<i32>,
    positions: Ptr<i32>,
    statuses: Ptr<Status>,
    effort: Effort,
) -> Result {
    let found = find(count, requests, usize::MAX, positions, effort)?;
    done.set(found.map_or(UNDEFINED, |found| found as i32))?;
    let positions = (0..found.unwrap_or(0)).filter_map(|at| Some(positions.at(at).get().ok()? as usize));
    conclude_each(requests, positions, statuses, effort)
}

pub fn testall(count: i32, requests: Ptr<Handle>, flag: Ptr<i32>, statuses: Ptr<Status>) -> Result {
    all(count, requests, flag, statuses, Effort::Test)
}

pub fn request_get_status_all(count: i32, requests: Ptr<Handle>, flag: Ptr<i32>, statuses: Ptr<Status>) -> Result {
    all(count, requests, flag, statuses, Effort::Peek)
}

pub fn waitany(count: i32, requests: Ptr<Handle>, position: Ptr<i32>, status: Ptr<Status>) -> Result {
    any(count, requests, position, None, status, Effort::Wait)
}

pub fn testany(count: i32, requests: Ptr<Handle>, position: Ptr<i32>, flag: Ptr<i32>, status: Ptr<Status>) -> Result {
    any(count, requests, position, Some(flag), status, Effort::Test)
}

pub fn request_get_status_any(
    count: i32,
    requests: Ptr<Handle>,
    position: Ptr<i32>,
    flag: Ptr<i32>,
    status: Ptr<Status>,
) -> Result {
    any(count, requests, position, Some(flag), status, Effort::Peek)
}

pub fn waitsome(
    count: i32,
    requests: Ptr<Handle>,
    done: Ptr<i32>,
    positions: Ptr<i32>,
    statuses: Ptr<Status>,
) -> Result {
    some(count, requests, done, positions, statuses, Effort::Wait)
}

pub fn testsome(
    count: i32,
    requests: Ptr<Handle>,
    done: Ptr<i32>,
    positions: Ptr<i32>,
    statuses: Ptr<Status>,
) -> Result {
    some(count, requests, done, positions, statuses, Effort::Test)
}

pub fn request_get_status_some(
    count: i32,
    requests: Ptr<Handle>,
    done: Ptr<i32>,
    positions: Ptr<i32>,
    statuses: Ptr<Status>,
) -> Result {
    some(count, requests, done, positions, statuses, Effort::Peek)
}
