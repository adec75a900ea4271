//! Dividing a machine's cores into one share for each rank.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::machine::{Level, cpus_of, group_by};
use crate::{Core, CpuSet, Map};

/// One share for each of `ranks`, neighbours together. `ranks * cpus_per_rank` must not exceed the CPUs of `cores`.
pub(crate) fn shares(cores: &[Core], ranks: usize, map: Map, cpus_per_rank: Option<usize>) -> Vec<CpuSet> {
    let all: Vec<&Core> = cores.iter().collect();
    match cpus_per_rank {
        Some(cpus) => fixed_shares(&fastest(&all, ranks * cpus, map), ranks, map, cpus),
        None if ranks == 1 => vec![cpus_of(cores)],
        None if ranks <= cores.len() => {
            divide(&fastest(&all, ranks, map), ranks, map).into_iter().map(cpus_of).collect()
        }
        None => oversubscribed_shares(&all, ranks, map),
    }
}

/// Every core of the fastest tier, and only as many of each slower one as it takes to have `wanted` cores.
fn fastest<'a>(cores: &[&'a Core], wanted: usize, map: Map) -> Vec<&'a Core> {
    let mut tiers = group_by(cores.iter().copied(), |core| core.tier);
    tiers.sort_by_key(|tier| tier[0].tier);
    let fill = |mut chosen: Vec<&'a Core>, slower: Vec<&'a Core>| {
        chosen.extend(spaced(&slower, wanted.saturating_sub(chosen.len()), map));
        chosen
    };
    tiers.into_iter().reduce(fill).unwrap_or_default()
}

/// `count` of `cores`, or all if there are fewer, spread evenly over the machine.
fn spaced<'a>(cores: &[&'a Core], count: usize, map: Map) -> Vec<&'a Core> {
    divide(cores, count.min(cores.len()), map).iter().map(|share| share[0]).collect()
}

/// Shares of exactly `cpus` threads, on as many different cores as there is room for.
fn fixed_shares(cores: &[&Core], ranks: usize, map: Map, cpus: usize) -> Vec<CpuSet> {
    let packed = |groups: &[Vec<&Core>]| -> Vec<CpuSet> {
        groups.iter().flat_map(|group| group.chunks_exact(cpus)).take(ranks).map(|run| threads(run, cpus)).collect()
    };
    let spread = || -> Vec<CpuSet> {
        divide(cores, ranks.min(cores.len()), map).iter().map(|share| threads(share, cpus)).collect()
    };
    let fits = |shares: &Vec<CpuSet>| shares.len() == ranks && shares.iter().all(|share| share.len() == cpus);
    let whole_cores = |shares: &Vec<CpuSet>| {
        let used: CpuSet = shares.iter().flat_map(CpuSet::iter).collect();
        cores.iter().filter(|core| core.cpus.intersects(&used)).count() == cores.len().min(ranks * cpus)
    };
    let by_node = (map == Map::Block).then(|| packed(&groups(cores, Level::Numa)));
    let mut candidates = by_node.into_iter().chain([spread(), packed(&[cores.to_vec()])]);
    candidates.find(|shares| fits(shares) && whole_cores(shares)).unwrap_or_else(|| {
        let loads = loads(cores, ranks * cpus, map);
        let used: Vec<u32> = cores.iter().zip(loads).flat_map(|(core, load)| core.cpus.iter().take(load)).collect();
        used.chunks(cpus).map(|share| share.iter().copied().collect()).collect()
    })
}

/// Up to `count` threads of `cores`: every core's first before any core's second.
fn threads(cores: &[&Core], count: usize) -> CpuSet {
    let mut threads: Vec<(usize, u32)> = cores.iter().flat_map(|core| core.cpus.iter().enumerate()).collect();
    threads.sort_by_key(|&(sibling, _)| sibling);
    threads.into_iter().take(count).map(|(_, cpu)| cpu).collect()
}

/// Shares for more ranks than cores: the ranks on a core divide its threads, or share them if there are too few.
fn oversubscribed_shares(cores: &[&Core], ranks: usize, map: Map) -> Vec<CpuSet> {
    let mut shares = Vec::with_capacity(ranks);
    for (core, load) in cores.iter().zip(loads(cores, ranks, map)) {
        let threads: Vec<u32> = core.cpus.iter().collect();
        shares.extend((0..load).map(|turn| {
            let first = turn * threads.len() / load;
            let end = ((turn + 1) * threads.len() / load).max(first + 1);
            threads[first..end].iter().copied().collect::<CpuSet>()
        }));
    }
    shares
}

/// How many of `total` tasks each core takes: one for each first thread, then each second, and round again.
fn loads(cores: &[&Core], total: usize, map: Map) -> Vec<usize> {
    let cpus: usize = cores.iter().map(|core| core.cpus.len()).sum();
    let mut loads: Vec<usize> = cores.iter().map(|core| total / cpus * core.cpus.len()).collect();
    let (mut left, mut sibling) = (total % cpus, 0);
    while left > 0 {
        let roomy: Vec<&Core> = cores.iter().copied().filter(|core| core.cpus.len() > sibling).collect();
        let chosen = spaced(&fastest(&roomy, left, map), left, map);
        left -= chosen.len();
        sibling += 1;
        let chosen = cpus_of(chosen);
        for (core, load) in cores.iter().zip(&mut loads) {
            *load += usize::from(core.cpus.intersects(&chosen));
        }
    }
    loads
}

/// Cuts `cores` into `parts`, at most one a core, as equally as the boundaries that `map` respects allow.
fn divide<'a>(cores: &[&'a Core], parts: usize, map: Map) -> Vec<Vec<&'a Core>> {
    let levels: &[Level] = match map {
        Map::Block | Map::Numa => &[Level::Package, Level::Numa],
        Map::Cyclic => return divide_at(cores, parts, &[Level::Package, Level::Numa]),
        Map::Cache => &[Level::Package, Level::Numa, Level::Cache],
    };
    // With a part for every innermost domain, the outer ones have no say, lest one be left empty.
    let innermost = levels.len() - 1;
    let enough = parts >= groups(cores, levels[innermost]).len();
    let aligned = divide_at(cores, parts, if enough { &levels[innermost..] } else { levels });
    if map == Map::Block && lopsided(&aligned) { divide_at(cores, parts, &[]) } else { aligned }
}

/// Whether the smallest share would hold a job back more than crossing a NUMA boundary would.
fn lopsided(shares: &[Vec<&Core>]) -> bool {
    let smallest = shares.iter().map(Vec::len).min().unwrap_or(0);
    shares.iter().any(|share| share.len() > smallest + smallest.div_ceil(2))
}

fn divide_at<'a>(cores: &[&'a Core], parts: usize, levels: &[Level]) -> Vec<Vec<&'a Core>> {
    let Some((&level, inner)) = levels.split_first() else {
        return runs(cores, parts).map(<[_]>::to_vec).collect();
    };
    let groups = groups(cores, level);
    if parts < groups.len() {
        return runs(&groups, parts).map(<[_]>::concat).collect();
    }
    groups.iter().zip(apportion(&groups, parts)).flat_map(|(group, parts)| divide_at(group, parts, inner)).collect()
}

/// One part for each group, and each further part to the group where it would be largest.
fn apportion(groups: &[Vec<&Core>], parts: usize) -> Vec<usize> {
    let mut counts = vec![1; groups.len()];
    // Fixed point, with enough bits to order any two fractions of core counts.
    let claim =
        |group: usize, count: usize| (((groups[group].len() as u64) << 32) / (count as u64 + 1), Reverse(group));
    let mut claims: BinaryHeap<_> = (0..groups.len()).map(|group| claim(group, 1)).collect();
    for _ in groups.len()..parts {
        if let Some((_, Reverse(group))) = claims.pop() {
            counts[group] += 1;
            claims.push(claim(group, counts[group]));
        }
    }
    counts
}

/// `items` as `parts` runs whose lengths differ by at most one.
fn runs<T>(items: &[T], parts: usize) -> impl Iterator<Item = &[T]> {
    (0..parts).map(move |part| &items[part * items.len() / parts..(part + 1) * items.len() / parts])
}

fn groups<'a>(cores: &[&'a Core], level: Level) -> Vec<Vec<&'a Core>> {
    group_by(cores.iter().copied(), |core| level.of(core))
}
