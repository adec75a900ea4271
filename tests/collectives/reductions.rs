//! Each type and operation, and the promises about a result's bits.

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use selvedge::testing::{Path, ranks};
use selvedge::{
    Average, BitAnd, BitOr, BitXor, Comm, Complex, Custom, Max, Min, Op, Pod, Product, Reproducible, Sum, bf16, f16,
};
use selvedge_coll::select::Collective;

use crate::case::forced;
use crate::case::{assert_same, each, element, refusal};
use crate::support::transports;

/// Checks allreduce, reduce-scatter and reduce against `expected(position)`, for inputs `value(rank, position)`.
#[track_caller]
fn assert_reduces<T: Pod + PartialEq + Debug>(
    comm: &Comm,
    share: usize,
    op: impl Op<T>,
    value: impl Fn(usize, usize) -> T,
    expected: impl Fn(usize) -> T,
) {
    let (me, len, what) = (comm.rank(), share * comm.size(), (std::any::type_name_of_val(&op), size_of::<T>(), share));
    let (send, expected): (Vec<_>, Vec<_>) = (0..len).map(|at| (value(me, at), expected(at))).unzip();
    let mut recv = vec![T::zeroed(); len];
    comm.allreduce(&send, &mut recv, &op).unwrap();
    assert_same(&recv, &expected, ("allreduce", what));
    recv.fill(T::zeroed());
    comm.reduce_scatter_block(&send, &mut recv[..share], &op).unwrap();
    assert_same(&recv[..share], &expected[me * share..][..share], ("reduce_scatter", what));
    recv.copy_from_slice(&send);
    comm.reduce_in_place(&mut recv, &op, 1).unwrap();
    assert_same(&recv, if me == 1 { &expected } else { &send }, ("reduce", what));
}

/// The same for an operation whose result does not depend on the order.
#[track_caller]
fn assert_folds<T: Pod + PartialEq + Debug>(
    comm: &Comm,
    op: impl Op<T>,
    value: impl Fn(usize, usize) -> T,
    fold: impl Fn(T, T) -> T,
) {
    let expected = |at| (0..comm.size()).map(|rank| value(rank, at)).reduce(&fold).unwrap();
    assert_reduces(comm, 67, op, &value, expected);
}

/// The tree of ordered reductions: a run of ranks is split after the largest power of two below its length.
fn tree<T>(ranks: Range<usize>, value: &impl Fn(usize) -> T, join: &impl Fn(T, T) -> T) -> T {
    if ranks.len() == 1 {
        return value(ranks.start);
    }
    let middle = ranks.start + ranks.len().next_power_of_two() / 2;
    join(tree(ranks.start..middle, value, join), tree(middle..ranks.end, value, join))
}

/// A whole number from -3 to 3, whose sums and products over five ranks are exact even in `bf16`.
fn small(rank: usize, at: usize) -> f32 {
    (element(rank, 0, at) % 7) as f32 - 3.0
}

#[test]
fn every_operation_is_right_on_every_type() {
    ranks(5).path(Path::TwoNodes).run(|job| {
        let world = job.world();
        macro_rules! integers {
            ($($type:ty),*) => {$(
                let value = |rank, at| (u64::from(element(rank, 0, at)) << 32 | u64::from(element(rank, 1, at))) as $type;
                assert_folds(world, Sum, value, <$type>::wrapping_add);
                assert_folds(world, Product, value, <$type>::wrapping_mul);
                assert_folds(world, Min, value, Ord::min);
                assert_folds(world, Max, value, Ord::max);
                assert_folds(world, BitAnd, value, |a, b| a & b);
                assert_folds(world, BitOr, value, |a, b| a | b);
                assert_folds(world, BitXor, value, |a, b| a ^ b);
            )*};
        }
        integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
        macro_rules! numbers {
            ($($value:expr, $five:expr);*) => {$(
                assert_folds(world, Sum, $value, |a, b| a + b);
                assert_folds(world, Product, $value, |a, b| a * b);
                let total = |at| (1..5).fold($value(0, at), |total, rank| total + $value(rank, at));
                assert_reduces(world, 67, Average, $value, |at| total(at) / $five);
            )*};
        }
        macro_rules! floats {
            ($($from:expr),*) => {$(
                let value = |rank, at| $from(small(rank, at));
                numbers!(value, $from(5f32));
                assert_folds(world, Min, value, |a, b| a.min(b));
                assert_folds(world, Max, value, |a, b| a.max(b));
            )*};
        }
        floats!(f16::from_f32, bf16::from_f32, f32::from, f64::from);
        let single = |rank, at| Complex::new(small(rank, at), small(rank + 5, at));
        let double = |rank, at| Complex::<f64>::new(small(rank, at).into(), small(rank + 5, at).into());
        numbers!(single, 5.0; double, 5.0);
        refusal(world.scan_in_place(&mut [1f32], Average), "average");
    });
}

/// `comm` with each algorithm that reduces forced, for every collective that has one of that name.
fn reducing(comm: &Comm, names: &[&str]) -> Vec<Comm> {
    let choices = |name: &str| {
        let all = [Collective::ReduceScatter, Collective::Allreduce, Collective::Reduce, Collective::Scan];
        let known = all.into_iter().filter(|collective| collective.algorithms().contains(&name));
        known.map(|collective| format!("{collective}={name},")).collect::<String>()
    };
    names.iter().map(|name| comm.with_algorithms(&choices(name)).unwrap()).collect()
}

const ORDERED: [&str; 5] = ["auto", "pairwise", "halving", "binomial", "doubling"];
const UNORDERED: [&str; 4] = ["ring", "circulant", "hierarchical", "leaders"];

#[test]
fn half_floats_are_rounded_once_and_small_integers_wrap() {
    ranks(5).path(Path::TwoNodes).run(|job| {
        for comm in reducing(job.world(), &[&ORDERED[..], &UNORDERED].concat()) {
            for share in [3, 5000] {
                // Adding 1 to the large term alone changes nothing, so a sum rounded on the way ends too low.
                let term = |large: f32, rank: usize, at: usize| if at % 5 == rank { large } else { 1.0 };
                assert_reduces(
                    &comm,
                    share,
                    Sum,
                    |rank, at| f16::from_f32(term(2048.0, rank, at)),
                    |_| f16::from_f32(2052.0),
                );
                assert_reduces(
                    &comm,
                    share,
                    Sum,
                    |rank, at| bf16::from_f32(term(256.0, rank, at)),
                    |_| bf16::from_f32(260.0),
                );
                // The sum is past the largest `f16`, but the average is not.
                assert_reduces(&comm, share, Average, |_, _| f16::from_f32(60_000.0), |_| f16::from_f32(60_000.0));
            }
        }
        if let Some(pair) = job.world().subset(&[0, 1]).unwrap() {
            for len in 1..=100 {
                let mut data = vec![20_000i16; len];
                pair.allreduce_in_place(&mut data, Sum).unwrap();
                assert_eq!(data, vec![-25_536; len]);
            }
        }
    });
}

/// Floats of both signs and of very different magnitudes, whose sum depends on its order.
fn wild(rank: usize, at: usize) -> f32 {
    let bits = element(rank, 2, at);
    f32::from_bits(bits & 0x807f_ffff | (110 + (bits >> 23) % 24) << 23)
}

/// Checks that every collective that reduces follows the tree, under every algorithm that accepts to.
fn assert_ordered<T: Pod + PartialEq + Debug>(
    comm: &Comm,
    op: impl Op<T>,
    value: impl Fn(usize, usize) -> T,
    join: impl Fn(T, T) -> T,
) {
    let over = |ranks: Range<usize>, at| tree(ranks, &|rank| value(rank, at), &join);
    for comm in reducing(comm, &ORDERED) {
        for share in [2, 4500] {
            assert_reduces(&comm, share, &op, &value, |at| over(0..comm.size(), at));
            let (mut data, expected): (Vec<_>, Vec<_>) =
                (0..share).map(|at| (value(comm.rank(), at), over(0..comm.rank() + 1, at))).unzip();
            comm.scan_in_place(&mut data, &op).unwrap();
            assert_same(&data, &expected, ("scan", share));
        }
    }
    refusal(reducing(comm, &["ring"])[0].allreduce_in_place(&mut [value(0, 0)], &op), "`ring`");
}

#[test]
fn ordered_reductions_give_the_same_bits_on_any_way_placement_and_algorithm() {
    let in_rank_order = |at| (0..7).map(|rank| wild(rank, at)).sum::<f32>();
    assert!((0..14).any(|at| in_rank_order(at) != tree(0..7, &|rank| wild(rank, at), &|a, b| a + b)));
    for transport in transports() {
        transport.run(7, |job| {
            let scattered = job.world().subset(&[5, 0, 6, 2, 4, 1, 3]).unwrap().unwrap();
            assert_ordered(job.world(), Reproducible(Sum), wild, |a, b| a + b);
            assert_ordered(&scattered, Reproducible(Sum), wild, |a, b| a + b);
            // Composes the maps x -> a x + b, with a third field so that an element is not a power of two long.
            let compose = |[a, b, n]: [u32; 3], [c, d, m]: [u32; 3]| {
                [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d), n + m]
            };
            let map = |rank, at| [element(rank, 0, at) | 1, element(rank, 1, at), 1];
            assert_ordered(&scattered, Custom::non_commutative(compose), map, compose);
        });
    }
}

#[test]
fn a_sum_has_the_same_bits_on_every_rank_whichever_arrives_last() {
    ranks(5).path(Path::TwoNodes).run(|job| {
        let me = job.world().rank();
        let xor = Custom::commutative(|a: u32, b| a ^ b);
        for collective in [Collective::Allreduce, Collective::ReduceScatter] {
            for (name, comm) in forced(job.world(), collective) {
                assert_folds(&comm, &xor, |rank, at| element(rank, 0, at), |a, b| a ^ b);
                let runs = each(&comm, |late| {
                    let mut data: Vec<_> = (0..25_000).map(|at| wild(me, at)).collect();
                    comm.barrier().unwrap();
                    std::thread::sleep(Duration::from_millis(((me + 4 - late) % 5) as u64));
                    if collective == Collective::Allreduce {
                        comm.allreduce_in_place(&mut data, Sum).unwrap();
                        let mut first = data.clone();
                        comm.broadcast(&mut first, 0).unwrap();
                        assert_same(&data, &first, (name, "against rank 0"));
                    } else {
                        comm.reduce_scatter_block_in_place(&mut data, Sum).unwrap();
                        data.truncate(5000);
                    }
                    data
                });
                runs.iter().for_each(|run| assert_same(run, &runs[0], (collective, name)));
            }
        }
    });
}
