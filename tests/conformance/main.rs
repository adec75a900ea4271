//! What every way between ranks must do, shown on real processes.
//!
//! Starting a job costs more than most checks do, so each test runs a list of them in one. `ci/conformance` and
//! `ci/soft-roce` run this binary on every provider.

mod allocation;
mod endings;
mod floods;
mod matching;
mod memory;
mod payload;
mod progress;
mod requests;
mod signals;
mod sizes;
#[path = "../support/mod.rs"]
mod support;
mod ways;

use selvedge::Comm;

/// Runs each check on all ranks. It names each first, so that a failure's output tells how far the job got.
#[macro_export]
macro_rules! checks {
    ($world:expr; $($check:ident),+ $(,)?) => {{
        let (world, began): (&selvedge::Comm, _) = ($world, std::time::Instant::now());
        $(
            eprintln!("{:.1?}: {}", began.elapsed(), stringify!($check));
            $check(world);
            $crate::expect_no_strays(world);
        )+
    }};
}

/// Separates one check's messages from the next one's.
fn expect_no_strays(world: &Comm) {
    world.barrier().unwrap();
    assert_eq!(world.try_probe(selvedge::Source::Any, selvedge::Tag::Any).unwrap(), None);
    world.barrier().unwrap();
}

/// The ranks after and before this one. With two nodes, a ring has both kinds of link.
fn ring(world: &Comm) -> (usize, usize) {
    ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size())
}

#[test]
#[ignore = "repeats other tests, for an emulator in which each job takes long to start"]
fn every_check_passes_in_one_job() {
    let lists = [progress::check, allocation::check, matching::check, sizes::check, requests::check, memory::check];
    for transport in support::transports() {
        transport.run(4, |job| lists.iter().for_each(|check| check(job.world())));
    }
}
