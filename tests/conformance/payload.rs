//! Bytes that differ from message to message and from place to place.

/// The lengths that stand for each protocol: inline, eager, and in several pieces under RDMA's own rendezvous.
pub const LENGTHS: [usize; 3] = [8, 3000, 200_000];

/// The `number`th message of `sender`.
pub fn payload(sender: usize, number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed((sender << 48 ^ number << 24 ^ len) as u64).fill(&mut bytes);
    bytes
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_same(got: &[u8], expected: &[u8]) {
    assert_eq!(got.len(), expected.len());
    if got != expected {
        let at = got.iter().zip(expected).position(|(got, expected)| got != expected);
        panic!("byte {at:?} of {} is wrong", got.len());
    }
}
