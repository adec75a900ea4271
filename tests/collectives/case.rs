//! Runs one call in each style, on memory of some kind, and compares what it leaves with what is expected.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;

use selvedge::{Buf, Comm, Error, Result};
use selvedge_coll::select::Collective;

/// What a receive buffer holds before a call.
pub const BLANK: u32 = 0xdead_beef;

/// Element `index` of what rank `from` has for rank `to`.
pub fn element(from: usize, to: usize, index: usize) -> u32 {
    (((from * 64 + to + 1) << 32 | index) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32) as u32
}

/// The first `len` of those.
pub fn block(from: usize, to: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| element(from, to, index)).collect()
}

/// One value for each rank.
pub fn each<T>(comm: &Comm, value: impl FnMut(usize) -> T) -> Vec<T> {
    (0..comm.size()).map(value).collect()
}

/// `comm` with each of a collective's algorithms forced.
pub fn forced(comm: &Comm, collective: Collective) -> impl Iterator<Item = (&'static str, Comm)> {
    let force = move |name| (name, comm.with_algorithms(&format!("{collective}={name}")).unwrap());
    collective.algorithms().into_iter().map(force)
}

/// Names the first element that is wrong, and does not print them all.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(got: &[T], expected: &[T], what: impl Debug) {
    assert_eq!(got.len(), expected.len(), "{what:?}");
    if let Some(at) = got.iter().zip(expected).position(|(got, expected)| got != expected) {
        panic!("{what:?}: element {at} of {} is {:?}, not {:?}", got.len(), got[at], expected[at]);
    }
}

/// The error of a call that must fail and say `words`.
#[track_caller]
pub fn refusal<T, E: Into<Error>>(result: Result<T, E>, words: &str) -> Error {
    let error = result.err().unwrap_or_else(|| panic!("a call that should say `{words}` succeeded")).into();
    assert!(error.to_string().contains(words), "`{error}` does not say `{words}`");
    error
}

#[derive(Clone, Copy, Debug)]
pub enum Style {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone, Copy, Debug)]
pub enum MemoryKind {
    /// Plain, unregistered memory.
    Private,
    Shared,
    /// Shared on even ranks, and a private `Buf` on odd ones.
    Mixed,
}

type Pool = Box<dyn AsMut<[u32]>>;

/// A communicator, a typical length of block, and the memory and styles to try.
pub struct Case<'a> {
    pub comm: &'a Comm,
    pub len: usize,
    kind: MemoryKind,
    /// The next style, if each call is made in only one.
    turn: Option<Cell<usize>>,
    pools: RefCell<[Pool; 2]>,
}

impl<'a> Case<'a> {
    /// Makes each call in all three styles.
    pub fn new(comm: &'a Comm, len: usize, kind: MemoryKind) -> Self {
        let room = (2 * len + 4) * comm.size().max(6);
        let pool = || -> Pool {
            match kind {
                MemoryKind::Private => Box::new(vec![0; room]),
                MemoryKind::Mixed if comm.rank() % 2 == 1 => Box::new(Buf::new(comm, room).unwrap()),
                _ => Box::new(Buf::shared(comm, room).unwrap()),
            }
        };
        Self { comm, len, kind, turn: None, pools: RefCell::new([pool(), pool()]) }
    }

    /// Makes each call in one style, and the next call in the next.
    pub fn in_turn(self, first: usize) -> Self {
        Self { turn: Some(Cell::new(first)), ..self }
    }

    /// Gives `call` copies of `send` and `before`. It must leave `expected` at the front of the second.
    pub fn check(
        &self,
        name: &str,
        [send, before, expected]: [&[u32]; 3],
        mut call: impl FnMut(Style, &[u32], &mut [u32]) -> Result<()>,
    ) {
        let all = [Style::Blocking, Style::Nonblocking, Style::Persistent];
        let one = self.turn.as_ref().map(|turn| turn.replace(turn.get() + 1) % 3);
        let [sent, received] = &mut *self.pools.borrow_mut();
        let (sent, received) = (&mut (**sent).as_mut()[..send.len()], &mut (**received).as_mut()[..before.len() + 1]);
        sent.copy_from_slice(send);
        for &style in one.map_or(&all[..], |one| &all[one..=one]) {
            let what = (name, style, self.kind, self.len, self.comm);
            received[..before.len()].copy_from_slice(before);
            received[before.len()] = BLANK;
            call(style, sent, &mut received[..before.len()]).unwrap_or_else(|error| panic!("{what:?}: {error}"));
            assert_same(&received[..expected.len()], expected, what);
            assert_eq!(received[before.len()], BLANK, "{what:?} wrote past its buffer");
            assert_same(sent, send, (what, "the input"));
        }
    }
}

/// Checks a call from `send` into blanks, given its three names, its arguments, and a plan's lengths.
macro_rules! apart {
    ($case:expr, [$call:ident, $start:ident, $plan:ident], $send:expr => $expected:expr, ($($arg:expr),*), ($($len:expr),*)) => {{
        let (comm, expected): (_, &[u32]) = ($case.comm, &$expected);
        $case.check(stringify!($call), [&$send, &vec![BLANK; expected.len()], expected], |style, send, recv| match style {
            Style::Blocking => comm.$call(send, recv, $($arg),*),
            Style::Nonblocking => selvedge::scope(|scope| {
                Ok(comm.$start(scope.lend(send), scope.lend_mut(recv), $($arg),*)?.wait().map(drop)?)
            }),
            Style::Persistent => comm.$plan($($len,)* $($arg),*)?.run(send, recv),
        })
    }};
}

/// The same for a call in place.
macro_rules! in_place {
    ($case:expr, [$call:ident, $start:ident, $plan:ident], $before:expr => $expected:expr, ($($arg:expr),*), ($($len:expr),*)) => {{
        let comm = $case.comm;
        $case.check(stringify!($call), [&[], &$before, &$expected], |style, _, data| match style {
            Style::Blocking => comm.$call(data, $($arg),*),
            Style::Nonblocking => {
                selvedge::scope(|scope| Ok(comm.$start(scope.lend_mut(data), $($arg),*)?.wait().map(drop)?))
            }
            Style::Persistent => {
                let mut plan = comm.$plan($($len,)* $($arg),*)?;
                selvedge::scope(|scope| Ok(plan.start(scope.lend_mut(data))?.wait().map(drop)?))
            }
        })
    }};
}

pub(crate) use {apart, in_place};
