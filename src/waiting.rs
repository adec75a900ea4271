//! Waiting for, and testing, any, some or all of many requests.
//!
//! These only tell which are done. Each request's own `wait`, which then returns at once, gives its memory and result.

use std::cell::Cell;
use std::time::Duration;

use selvedge_fabric::{Engine, RequestId, Worker};

use crate::Request;
use crate::memory::sealed::{Held, Token};

/// A longer list is a pool, and a search of it lets the engine move on after each this many.
const SHORT_LIST: usize = 64;

pub(crate) mod sealed {
    use super::{RequestId, Token, Worker};

    pub trait Tracked {
        /// `None` if nothing has been started. The id is `None` if there was nothing to wait for.
        fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)>;
    }
}

use sealed::Tracked;

/// Something that can be waited for with others: a [`Request`], a [`Receive`](crate::Receive), an
/// [`Inbox`](crate::Inbox) or a [`Persistent`](crate::Persistent). A slice of `&dyn Pending` mixes them.
///
/// `None`, and a persistent request that is not started, are passed over.
///
/// It gives no way in to what it tracks:
///
/// ```compile_fail,E0061
/// fn pry(request: impl selvedge::Pending) {
///     request.operation();
/// }
/// ```
pub trait Pending: Tracked {
    /// Waits until it is done, but no longer than `limit`, and says whether it is. One that is not started is.
    ///
    /// Unlike the job's [timeout](crate::Options::timeout), which still applies, this leaves the request and the job as
    /// they are.
    ///
    /// ```
    /// use selvedge::Pending;
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let receive = world.irecv(vec![0u8], world.rank(), 0)?;
    /// assert!(!receive.wait_for(std::time::Duration::from_millis(5)));
    /// world.send(&[7u8], world.rank(), 0)?;
    /// assert_eq!(receive.wait()?.0, [7]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias("timeout", "deadline"))]
    fn wait_for(&self, limit: Duration) -> bool {
        let Some((worker, Some(id))) = self.operation(Token) else { return true };
        worker.lock().wait_within(id, limit, false)
    }

    /// One slice of a blocking wait, for a caller that only looks for an interruption before it waits again.
    ///
    /// Unlike [`wait_for`](Self::wait_for), it lets a receive fail once no rank is left that could send to it.
    fn block_for(&self, slice: Duration) -> bool {
        let Some((worker, Some(id))) = self.operation(Token) else { return true };
        worker.lock().wait_within(id, slice, true)
    }
}

impl<P: Tracked + ?Sized> Pending for P {}

impl<B: Held> Tracked for Request<B> {
    #[inline]
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        Some((self.comm().worker(), self.id()))
    }
}

impl<P: Pending> Tracked for Option<P> {
    #[inline]
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        self.as_ref()?.operation(Token)
    }
}

impl<P: Pending + ?Sized> Tracked for &P {
    #[inline]
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        (**self).operation(Token)
    }
}

/// The positions of the started requests that are done, among those of `worker`.
fn done<'a, P: Pending>(
    requests: &'a [P],
    worker: &'a Worker,
    engine: &'a mut Engine,
) -> impl Iterator<Item = usize> + 'a {
    let mut is_done =
        move |(own, id): (&Worker, Option<RequestId>)| own.is(worker) && id.is_none_or(|id| engine.is_done(id));
    (0..requests.len()).filter(move |&at| requests[at].operation(Token).is_some_and(&mut is_done))
}

/// The engines that the started requests belong to. There is one, unless the process has joined several jobs.
fn workers<P: Pending>(requests: &[P]) -> impl Iterator<Item = &Worker> {
    let mut last: Option<&Worker> = None;
    let all = requests.iter().filter_map(|request| Some(request.operation(Token)?.0));
    all.filter(move |&worker| !last.replace(worker).is_some_and(|last| last.is(worker)))
}

/// The position of the first request that is done, after moving everything on a little if none was.
///
/// See the example of [`wait_any`].
#[doc(alias = "MPI_Testany")]
pub fn test_any<P: Pending>(requests: &[P]) -> Option<usize> {
    workers(requests).find_map(|worker| {
        let mut engine = worker.lock();
        let first = done(requests, worker, &mut engine).next();
        first.or_else(|| engine.progress().then(|| done(requests, worker, &mut engine).next())?)
    })
}

/// The positions of all the requests that are done, ascending, after moving everything on a little.
///
/// See the example of [`wait_any`].
#[doc(alias = "MPI_Testsome")]
pub fn test_some<P: Pending>(requests: &[P]) -> Vec<usize> {
    let mut positions = Vec::new();
    for worker in workers(requests) {
        let mut engine = worker.lock();
        engine.progress();
        positions.extend(done(requests, worker, &mut engine));
    }
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// Whether all the requests are done, after moving everything on a little if they were not.
///
/// See the example of [`wait_all`].
#[doc(alias = "MPI_Testall")]
pub fn test_all<P: Pending>(requests: &[P]) -> bool {
    requests
        .iter()
        .filter_map(|request| request.operation(Token))
        .all(|(worker, id)| id.is_none_or(|id| worker.lock().test(id)))
}

/// Waits until a request is done, and gives its position. `None` if none is started.
///
/// In a long list it looks on from where it last found one, so draining a pool does not take quadratic time.
///
/// A request that has failed is done too. Its own `wait` gives its memory and its error.
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let mut receives = Vec::new();
/// for from in 0..world.size() {
///     receives.push(Some(world.irecv(vec![0], from, 7)?));
/// }
/// for to in 0..world.size() {
///     world.send(&[world.rank()], to, 7)?;
/// }
/// // A request stays done until it is taken out of the list.
/// while let Some(from) = selvedge::wait_any(&receives) {
///     let (data, _status) = receives[from].take().expect("it is started").wait()?;
///     assert_eq!(data, [from]);
/// }
/// # Ok::<(), selvedge::Error>(())
/// ```
#[doc(alias = "MPI_Waitany")]
pub fn wait_any<P: Pending>(requests: &[P]) -> Option<usize> {
    thread_local!(static LAST_FOUND: Cell<usize> = const { Cell::new(0) });
    if requests.len() <= SHORT_LIST {
        return wait_for_first(requests);
    }
    let found = search_from(requests, LAST_FOUND.get().min(requests.len() - 1)).or_else(|| wait_for_first(requests));
    found.inspect(|&at| LAST_FOUND.set(at))
}

/// Goes once round the list. The longer that takes, the more requests it brings to their end for later searches.
fn search_from<P: Pending>(requests: &[P], start: usize) -> Option<usize> {
    let positions = (start..requests.len()).chain(0..start);
    let mut started = positions.filter_map(|at| Some((at, requests[at].operation(Token)?))).peekable();
    let worker = started.peek()?.1.0;
    let mut engine = worker.lock();
    started.enumerate().find_map(|(seen, (at, (own, id)))| {
        if seen % SHORT_LIST == SHORT_LIST - 1 {
            engine.progress();
        }
        (own.is(worker) && id.is_none_or(|id| engine.is_done(id))).then_some(at)
    })
}

fn wait_for_first<P: Pending>(requests: &[P]) -> Option<usize> {
    let worker = workers(requests).next()?;
    let mut found = test_any(requests);
    if found.is_none() && workers(requests).nth(1).is_none() {
        // The requests are looked through again only when one of the engine's has ended.
        let mut ended = None;
        worker.lock().wait_until(|engine| {
            if ended.replace(engine.ended()) != ended {
                found = done(requests, worker, engine).next();
            }
            found.is_some()
        });
    }
    while found.is_none() {
        std::thread::yield_now();
        found = test_any(requests);
    }
    found
}

/// Waits until a request is done, and gives the positions of all that are. Empty if none is started.
///
/// See the example of [`wait_any`].
#[doc(alias = "MPI_Waitsome")]
pub fn wait_some<P: Pending>(requests: &[P]) -> Vec<usize> {
    wait_any(requests).map_or_else(Vec::new, |_| test_some(requests))
}

/// Waits until all the requests are done.
///
/// It returns no error. Each request's own `wait` then returns at once, with its memory and its result.
///
/// ```
/// use selvedge::Pending;
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
/// let receive = world.irecv(vec![0], previous, 7)?;
/// let send = world.isend(vec![world.rank()], next, 7)?;
/// selvedge::wait_all(&[&receive as &dyn Pending, &send]);
/// assert!(receive.test() && send.test());
/// assert_eq!(receive.wait()?.0, [previous]);
/// send.wait()?;
/// # Ok::<(), selvedge::Error>(())
/// ```
#[doc(alias = "MPI_Waitall")]
pub fn wait_all<P: Pending>(requests: &[P]) {
    for (worker, id) in requests.iter().filter_map(|request| request.operation(Token)) {
        if let Some(id) = id {
            worker.lock().wait_for(id);
        }
    }
}
