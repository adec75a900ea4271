//! Checks every kernel, in each instruction set that the machine has, against scalar definitions.

use std::cmp::Ordering;

use bytemuck::{Pod, bytes_of, cast_slice, pod_read_unaligned};
use half::{bf16, f16};
use num_complex::{Complex, Complex32};

use super::typed::{Average, Custom, Max, Op, Reproducible, Sum};
use super::*;

const FORMS: [Form; 2] = [Form::Element, Form::Partial];
const ELEMENTS: Forms = Forms { left: Form::Element, right: Form::Element, into: Form::Element };

/// Runs `kernel` at odd addresses, with the result apart and over each operand of its width. All must agree.
fn run_every_way(
    kernel: impl Fn(*mut u8, *const u8, *const u8),
    operands: [&[u8]; 2],
    out_len: usize,
    skew: usize,
) -> Vec<u8> {
    let padded = |bytes: &[u8]| [&vec![0xa5; skew], bytes, &[0xa5; 64]].concat();
    let mut results = Vec::new();
    for target in 0..3 {
        let mut buffers = [padded(operands[0]), padded(operands[1]), padded(&vec![0; out_len])];
        if buffers[target].len() == buffers[2].len() {
            let starts = buffers.each_mut().map(|buffer| buffer[skew..].as_mut_ptr());
            kernel(starts[target], starts[0], starts[1]);
            let result = buffers[target][skew..][..out_len].to_vec();
            assert_eq!(buffers[target], padded(&result), "wrote outside the result");
            results.push(result);
        }
    }
    assert!(results.iter().all(|result| *result == results[0]), "aliasing changed the result");
    results.swap_remove(0)
}

fn run_kernel(kernel: Combine, left: &[u8], right: &[u8]) -> Vec<u8> {
    let count = left.len() / usize::from(kernel.left_bytes);
    assert_eq!(right.len(), count * usize::from(kernel.right_bytes));
    // SAFETY: each buffer holds `count` values of its width, and only those of one width are aliased.
    let run = |out, left, right| unsafe { (kernel.run)(out, left, right, count) };
    run_every_way(run, [left, right], count * usize::from(kernel.out_bytes), count % 7)
}

/// Compares a kernel with `define` on all pairs of `values`, as one vector and in short ones that are mostly tail.
fn check<T: Pod>(element: ElementType, operation: Operation, values: &[T], define: impl Fn(T, T) -> T) {
    let (left, right): (Vec<T>, Vec<T>) = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
    let expected: Vec<T> = left.iter().zip(&right).map(|(&a, &b)| define(a, b)).collect();
    check_bytes(element, operation, cast_slice(&left), cast_slice(&right), cast_slice(&expected));
}

fn check_bytes(element: ElementType, operation: Operation, left: &[u8], right: &[u8], expected: &[u8]) {
    for set in Instructions::available() {
        let kernel = table::combine(element, operation, ELEMENTS, set);
        for piece in [left.len(), 15 * element.bytes(), 37 * element.bytes()] {
            let pieces = left.chunks(piece).zip(right.chunks(piece));
            let result: Vec<u8> = pieces.flat_map(|(left, right)| run_kernel(kernel, left, right)).collect();
            assert!(result == expected, "{operation} of {element} with {set:?} in pieces of {piece} bytes");
        }
    }
}

fn with_random<T: Pod>(special: &[T]) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(11);
    let random = (0..24).map(|_| pod_read_unaligned(&rng.u128(..).to_ne_bytes()[..size_of::<T>()]));
    special.iter().copied().chain(random).collect()
}

#[test]
fn integer_operations_wrap_and_respect_sign() {
    macro_rules! integers {
        ($($type:ident: $element:ident),*) => {$({
            let values = with_random::<$type>(&[0, 1, 2, !0, $type::MIN, $type::MAX]);
            let definitions: [(Operation, fn(i128, i128) -> i128); 10] = [
                (Operation::Sum, |a, b| a + b),
                (Operation::Product, i128::wrapping_mul),
                (Operation::Min, i128::min),
                (Operation::Max, i128::max),
                (Operation::BitAnd, |a, b| a & b),
                (Operation::BitOr, |a, b| a | b),
                (Operation::BitXor, |a, b| a ^ b),
                (Operation::LogicalAnd, |a, b| (a != 0 && b != 0).into()),
                (Operation::LogicalOr, |a, b| (a != 0 || b != 0).into()),
                (Operation::LogicalXor, |a, b| ((a == 0) != (b == 0)).into()),
            ];
            for (operation, define) in definitions {
                check(ElementType::$element, operation, &values, |a, b| define(a.into(), b.into()) as $type);
            }
        })*};
    }
    integers!(u8: U8, u16: U16, u32: U32, u64: U64, i8: I8, i16: I16, i32: I32, i64: I64);
}

#[test]
fn i16_sums_wrap_at_every_length() {
    for set in Instructions::available() {
        for count in 1..=100 {
            let operand = vec![20_000i16; count];
            let kernel = table::combine(ElementType::I16, Operation::Sum, ELEMENTS, set);
            let sum = run_kernel(kernel, cast_slice(&operand), cast_slice(&operand));
            assert_eq!(sum, cast_slice::<i16, u8>(&vec![-25_536; count]), "{count} with {set:?}");
        }
    }
}

#[test]
fn float_operations_give_one_nan_and_order_the_zeros() {
    macro_rules! floats {
        ($($type:ident: $element:ident, $wide:ident, $widen:expr, $narrow:expr;)*) => {$({
            let signalling = $type::from_bits($type::INFINITY.to_bits() + 1);
            let (zero, tiny) = ($type::from_bits(0), $type::from_bits(1));
            let special = [zero, tiny, $type::MIN_POSITIVE, $type::MAX, $type::INFINITY, $type::NAN, signalling];
            let values = with_random(&[special, special.map(|value| -value)].concat());
            let definitions: [(Operation, fn($wide, $wide) -> $wide); 4] = [
                (Operation::Sum, |a, b| a + b),
                (Operation::Product, |a, b| a * b),
                (Operation::Min, |a, b| std::cmp::min_by(a, b, $wide::total_cmp)),
                (Operation::Max, |a, b| std::cmp::max_by(a, b, $wide::total_cmp)),
            ];
            for (operation, define) in definitions {
                check(ElementType::$element, operation, &values, |a, b| {
                    let result = define($widen(a), $widen(b));
                    if a.is_nan() || b.is_nan() || result.is_nan() { $type::NAN } else { $narrow(result) }
                });
            }
        })*};
    }
    floats! {
        f16: F16, f32, f16::to_f32, f16::from_f32;
        bf16: Bf16, f32, bf16::to_f32, bf16::from_f32;
        f32: F32, f32, f32::from, f32::from;
        f64: F64, f64, f64::from, f64::from;
    }
}

#[test]
fn complex_numbers_add_and_multiply() {
    macro_rules! complex {
        ($($type:ident: $element:ident),*) => {$({
            let values = with_random(&[Complex::<$type>::I, Complex::new(1.5, -2.0), Complex::new($type::NAN, 0.0)]);
            let part = |value: $type| if value.is_nan() { $type::NAN } else { value };
            let canonical = |value: Complex<$type>| Complex::new(part(value.re), part(value.im));
            check(ElementType::$element, Operation::Sum, &values, |a, b| canonical(a + b));
            check(ElementType::$element, Operation::Product, &values, |a, b| canonical(a * b));
        })*};
    }
    complex!(f32: ComplexF32, f64: ComplexF64);
}

#[test]
fn a_location_is_the_lowest_index_with_the_extreme_value() {
    fn check_locations<V: Pod + PartialOrd>(element: ElementType, low: V, high: V, nan: Option<V>) {
        let index_at = element.bytes() / 2;
        let encode = |(value, index): (V, i32)| {
            let mut bytes = vec![0; element.bytes()];
            bytes[..size_of::<V>()].copy_from_slice(bytes_of(&value));
            bytes[index_at..][..4].copy_from_slice(bytes_of(&index));
            bytes
        };
        for (operation, wins) in [(Operation::MinLocation, Ordering::Less), (Operation::MaxLocation, Ordering::Greater)]
        {
            let kernel = table::combine(element, operation, ELEMENTS, Instructions::best());
            let (best, worst) = if low.partial_cmp(&high) == Some(wins) { (low, high) } else { (high, low) };
            let mut cases = vec![((best, 7), (worst, 3)), ((worst, 3), (worst, 7))];
            cases.extend(nan.into_iter().flat_map(|nan| [((nan, 7), (best, 3)), ((nan, 3), (nan, 7))]));
            for (winner, loser) in cases {
                assert_eq!(run_kernel(kernel, &encode(winner), &encode(loser)), encode(winner), "{element}");
                assert_eq!(run_kernel(kernel, &encode(loser), &encode(winner)), encode(winner), "{element}");
            }
        }
    }
    check_locations(ElementType::IndexedI16, -2i16, 1, None);
    check_locations(ElementType::IndexedI32, -2i32, 1, None);
    check_locations(ElementType::IndexedI64, -2i64, 1, None);
    check_locations(ElementType::IndexedF32, -2f32, 1.0, Some(f32::NAN));
    check_locations(ElementType::IndexedF64, -2f64, 1.0, Some(f64::NAN));
}

/// Checks conversion of every 16-bit value, and rounding at and beside every tie between two of them.
fn check_conversions(element: ElementType, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
    let canonical = |value: f32| if value.is_nan() { f32::NAN } else { value };
    let all: Vec<u16> = (0..=u16::MAX).collect();
    let widened: Vec<f32> = all.iter().map(|&bits| canonical(widen(bits))).collect();
    let ties = (0..1u32 << 20).map(|high| high << 12).flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]);
    let ties: Vec<f32> = ties.map(f32::from_bits).collect();
    let rounded: Vec<u16> = ties.iter().map(|&value| narrow(canonical(value))).collect();
    for set in Instructions::available() {
        for (from_form, into_form, from, expected, count) in [
            (Form::Element, Form::Partial, cast_slice::<_, u8>(&all), cast_slice::<_, u8>(&widened), all.len()),
            (Form::Partial, Form::Element, cast_slice(&ties), cast_slice(&rounded), ties.len()),
        ] {
            let mut out = vec![0u8; expected.len()];
            let convert = table::convert(element, from_form, into_form, set).unwrap();
            // SAFETY: both buffers hold `count` values of their form.
            unsafe { convert(out.as_mut_ptr(), from.as_ptr(), 1, count) };
            assert!(out == expected, "{element} from {from_form:?} with {set:?}");
        }
    }
}

#[test]
fn sixteen_bit_floats_convert_exactly_and_round_to_even() {
    check_conversions(ElementType::F16, |bits| f16::from_bits(bits).to_f32(), |value| f16::from_f32(value).to_bits());
    check_conversions(ElementType::Bf16, |bits| bf16::from_bits(bits).into(), |value| bf16::from_f32(value).to_bits());
}

#[test]
fn sixteen_bit_floats_reduce_and_average_in_every_form() {
    for element in [ElementType::F16, ElementType::Bf16] {
        let encode = |form, value: f32| match (form, element) {
            (Form::Partial, _) => bytes_of(&value).repeat(21),
            (_, ElementType::F16) => bytes_of(&f16::from_f32(value)).repeat(21),
            _ => bytes_of(&bf16::from_f32(value)).repeat(21),
        };
        for (from, into) in FORMS.into_iter().flat_map(|from| FORMS.map(|into| (from, into))) {
            // 4,099 needs more bits than either type has, so a partial result shows whether it was rounded.
            for (operation, result) in [(Operation::Sum, 4099.0), (Operation::Product, 12288.0)] {
                for right in FORMS {
                    let kernel =
                        Reduction::built_in(element, operation).unwrap().combine(Forms { left: from, right, into });
                    let out = run_kernel(kernel.unwrap(), &encode(from, 4096.0), &encode(right, 3.0));
                    assert_eq!(out, encode(into, result), "{operation} of {element}: {from:?}, {right:?}, {into:?}");
                }
            }
            let average = Reduction::built_in(element, Operation::Average).unwrap();
            for divisor in [1, 3] {
                let (sum, expected) = (encode(from, 10.0), encode(into, 10.0 / divisor as f32));
                // SAFETY: both buffers hold 21 values of their form.
                let run = |out, sum, _| unsafe { average.convert(from, into, divisor, out, sum, 21) };
                assert_eq!(run_every_way(run, [&sum, &sum], expected.len(), 1), expected);
            }
        }
    }
}

#[test]
fn an_average_divides_both_parts_of_a_complex_number() {
    let mut values = [Complex32::new(6.0, -9.0); 19];
    let at = values.as_mut_ptr().cast();
    // SAFETY: the array holds 19 values, and is converted in place.
    unsafe { Op::<Complex32>::reduction(&Average).convert(Form::Partial, Form::Element, 3, at, at, 19) };
    assert_eq!(values, [Complex32::new(2.0, -3.0); 19]);
}

#[test]
fn a_custom_operation_keeps_its_operands_in_order_at_any_alignment() {
    fn check_width<const WORDS: usize>(count: usize)
    where
        [u64; WORDS]: Pod,
    {
        let subtract = Custom::non_commutative(|a: [u64; WORDS], b| std::array::from_fn(|i| a[i] - b[i])).reduction();
        let words = |factor| (0..(WORDS * count) as u64).map(|word| word * factor).collect::<Vec<_>>();
        // SAFETY: each buffer holds `count` elements.
        let run = |out, left, right| unsafe { subtract.reduce(ELEMENTS, out, left, right, count) };
        for skew in [0, 3] {
            let out = run_every_way(run, [cast_slice(&words(5)), cast_slice(&words(2))], 8 * WORDS * count, skew);
            assert_eq!(out, cast_slice::<_, u8>(&words(3)));
        }
    }
    check_width::<1>(0);
    check_width::<3>(1000);
    check_width::<1024>(3);
}

#[test]
fn only_operations_that_depend_on_order_are_ordered() {
    assert!(!Op::<f32>::reduction(&Sum).traits().ordered);
    assert!(Op::<f32>::reduction(&Reproducible(Sum)).traits().ordered);
    assert!(!Op::<f32>::reduction(&Reproducible(Max)).traits().ordered);
    assert!(!Op::<usize>::reduction(&Reproducible(Sum)).traits().ordered);
    assert!(Custom::non_commutative(|a: u8, _| a).reduction().traits().ordered);
    let commutative = Custom::commutative(u8::max);
    assert!(!commutative.reduction().traits().ordered);
    assert!(Reproducible(&commutative).reduction().traits().ordered);
}

#[test]
fn every_defined_pair_has_its_own_code_and_kernels_of_its_widths() {
    let mut codes = std::collections::HashSet::new();
    for &element in ElementType::ALL {
        for &operation in Operation::ALL {
            let Ok(reduction) = Reduction::built_in(element, operation) else { continue };
            assert!(reduction.code() < 1 << 12 && codes.insert(reduction.code()));
            assert_eq!(Reduction::describe(reduction.code()), format!("{operation} of {element}"));
            let kernel = reduction.combine(Forms { into: Form::Partial, ..ELEMENTS }).unwrap();
            let traits = reduction.traits();
            assert_eq!([kernel.left_bytes, kernel.out_bytes].map(usize::from), [element.bytes(), traits.partial_bytes]);
        }
    }
    assert_eq!(codes.len(), 8 * 10 + 4 * 5 + 2 * 3 + 5 * 2);
    assert_eq!(Reduction::describe(Op::<f64>::reduction(&Reproducible(Sum)).code()), "reproducible sum of f64");
    assert_eq!(
        Reduction::describe(Custom::non_commutative(|a: [u32; 3], _| a).reduction().code()),
        "the caller's own non-commutative operation on elements of 12 bytes"
    );
    assert_eq!(Reduction::describe(31), "unknown reduction 0x1f");
}

#[test]
fn meaningless_reductions_are_refused() {
    let error = Reduction::built_in(ElementType::F32, Operation::BitXor).unwrap_err();
    assert!(error.to_string().starts_with("bitwise xor is not defined on f32"));
    for (bytes, align) in [(0, 1), (6, 3), (6, 4), (8, 0)] {
        assert_eq!(Reduction::own(bytes, align, true, |_, _| ()).unwrap_err(), ReductionError::Layout(bytes, align));
    }
}
