//! Groups, and the set operations on them.

use selvedge::raw::Rank;

use crate::constants::*;
use crate::error::{Result, ensure};
use crate::ffi::Ptr;
use crate::handles::Handle;
use crate::members::{GROUPS, Members};
use crate::runtime;

fn make(ranks: impl IntoIterator<Item = Rank>, made: Ptr<Handle>) -> Result {
    made.set(Members::new(ranks).into_handle()?)
}

fn rank_in(group: &Members, member: Rank) -> i32 {
    group.position(member).map_or(UNDEFINED, |rank| rank as i32)
}

/// Makes the group of `ranks`, in their order, or if not `included`, of the others.
fn select(group: Handle, ranks: impl IntoIterator<Item = i32>, included: bool, made: Ptr<Handle>) -> Result {
    let group = Members::of(group)?;
    let (mut named, mut listed) = (vec![false; group.len()], Vec::new());
    for rank in ranks {
        listed.push(group.member(rank)?);
        ensure!(!std::mem::replace(&mut named[rank as usize], true), ERR_RANK, "rank {rank} is listed twice");
    }
    let others = group.iter().zip(named).filter(|(_, named)| !named).map(|(member, _)| member);
    if included { make(listed, made) } else { make(others, made) }
}

fn expand(count: i32, ranges: Ptr<[i32; 3]>) -> Result<impl Iterator<Item = i32>> {
    let ranges = ranges.to_vec(count)?;
    for &[first, last, stride] in &ranges {
        let arrives = stride != 0 && (first == last || (first < last) == (stride > 0));
        ensure!(arrives, ERR_ARG, "steps of {stride} do not lead from rank {first} to rank {last}");
    }
    Ok(ranges.into_iter().flat_map(|range| {
        let [first, last, stride] = range.map(i64::from);
        (0..=(last - first) / stride).map(move |step| (first + step * stride) as i32)
    }))
}

pub fn group_size(group: Handle, size: Ptr<i32>) -> Result {
    size.set(Members::of(group)?.len() as i32)
}

pub fn group_rank(group: Handle, rank: Ptr<i32>) -> Result {
    rank.set(rank_in(&*Members::of(group)?, runtime::get()?.everyone.rank() as Rank))
}

pub fn group_translate_ranks(from: Handle, count: i32, ranks: Ptr<i32>, into: Handle, translated: Ptr<i32>) -> Result {
    let (from, into) = (Members::of(from)?, Members::of(into)?);
    let translate =
        |rank| if rank == PROC_NULL { Ok(rank) } else { from.member(rank).map(|member| rank_in(&into, member)) };
    translated.set_all(ranks.to_vec(count)?.into_iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub fn group_compare(first: Handle, second: Handle, result: Ptr<i32>) -> Result {
    result.set(Members::of(first)?.compare(&*Members::of(second)?))
}

pub fn group_union(first: Handle, second: Handle, made: Ptr<Handle>) -> Result {
    let (first, second) = (Members::of(first)?, Members::of(second)?);
    make(first.iter().chain(second.iter().filter(|&member| !first.contains(member))), made)
}

pub fn group_intersection(first: Handle, second: Handle, made: Ptr<Handle>) -> Result {
    let second = Members::of(second)?;
    make(Members::of(first)?.iter().filter(|&member| second.contains(member)), made)
}

pub fn group_difference(first: Handle, second: Handle, made: Ptr<Handle>) -> Result {
    let second = Members::of(second)?;
    make(Members::of(first)?.iter().filter(|&member| !second.contains(member)), made)
}

pub fn group_incl(group: Handle, count: i32, ranks: Ptr<i32>, made: Ptr<Handle>) -> Result {
    select(group, ranks.to_vec(count)?, true, made)
}

pub fn group_excl(group: Handle, count: i32, ranks: Ptr<i32>, made: Ptr<Handle>) -> Result {
    select(group, ranks.to_vec(count)?, false, made)
}

pub fn group_range_incl(group: Handle, count: i32, ranges: Ptr<[i32; 3]>, made: Ptr<Handle>) -> Result {
    select(group, expand(count, ranges)?, true, made)
}

pub fn group_range_excl(group: Handle, count: i32, ranges: Ptr<[i32; 3]>, made: Ptr<Handle>) -> Result {
    select(group, expand(count, ranges)?, false, made)
}

pub fn group_free(group: Ptr<Handle>) -> Result {
    if group.get()? != GROUP_EMPTY {
        GROUPS.remove(group.get()?)?;
    }
    group.set(GROUP_NULL)
}
