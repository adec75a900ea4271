//! What every way between ranks must do, shown on real processes.

#[path = "../support/mod.rs"]
mod support;

#[test]
fn a_message_arrives() {
    for way in support::ways() {
        way.run(2, |job| {
            let (world, mut got) = (job.world(), [9]);
            let other = 1 - world.rank();
            world.sendrecv((&[world.rank()], other, 0), (&mut got, other, 0)).unwrap();
            assert_eq!(got, [other]);
        });
    }
}
