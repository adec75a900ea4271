//! The reduction kernels beside a plain copy of as many bytes, in the cache and out of it.

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use selvedge::{Complex, Max, Op, Pod, Product, Sum, bf16, f16};
use selvedge_coll::schedule::{Form, Forms};

const ELEMENTS: Forms = Forms { left: Form::Element, right: Form::Element, into: Form::Element };

/// Times `left op right`, and checks that it gives `expected`.
fn kernel<T: Pod + PartialEq>(
    group: &mut BenchmarkGroup<WallTime>,
    name: &str,
    len_bytes: usize,
    op: impl Op<T>,
    [left, right, expected]: [T; 3],
) {
    let (reduction, count) = (op.reduction(), len_bytes / size_of::<T>());
    let (left, right, mut out) = (vec![left; count], vec![right; count], vec![T::zeroed(); count]);
    group.bench_function(name, |bencher| {
        // SAFETY: three separate arrays of `count` elements each.
        bencher.iter(|| unsafe {
            reduction.reduce(ELEMENTS, out.as_mut_ptr().cast(), left.as_ptr().cast(), right.as_ptr().cast(), count);
        });
        assert!(out.iter().all(|&value| value == expected), "{name} gives a wrong value");
    });
}

fn main() {
    let criterion = Criterion::default().warm_up_time(Duration::from_millis(300)).sample_size(20);
    let mut criterion = criterion.measurement_time(Duration::from_millis(1500)).configure_from_args();
    for (size, len_bytes) in [("8K", 8 << 10), ("16M", 16 << 20), ("64M", 64 << 20)] {
        let mut group = criterion.benchmark_group(format!("kernels/{size}"));
        group.throughput(Throughput::Bytes(len_bytes as u64));
        let (from, mut into) = (vec![1_u8; len_bytes], vec![0; len_bytes]);
        group.bench_function("copy", |bencher| bencher.iter(|| black_box(&mut into).copy_from_slice(&from)));
        kernel(&mut group, "sum_f32", len_bytes, Sum, [1.5_f32, 2.0, 3.5]);
        kernel(&mut group, "sum_f64", len_bytes, Sum, [1.5_f64, 2.0, 3.5]);
        kernel(&mut group, "sum_i32", len_bytes, Sum, [-1_i32, 3, 2]);
        kernel(&mut group, "sum_f16", len_bytes, Sum, [1.5, 2.0, 3.5].map(f16::from_f32));
        kernel(&mut group, "sum_bf16", len_bytes, Sum, [1.5, 2.0, 3.5].map(bf16::from_f32));
        kernel(&mut group, "max_f32", len_bytes, Max, [1.5_f32, 2.0, 2.0]);
        let complex = [(1.0_f32, 2.0), (3.0, 4.0), (-5.0, 10.0)].map(|(re, im)| Complex::new(re, im));
        kernel(&mut group, "product_complex_f32", len_bytes, Product, complex);
    }
    criterion.final_summary();
}
