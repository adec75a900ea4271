//! Arguments that are refused, ranks that disagree, and ranks that fail in the middle of a collective.

use selvedge::testing::{Exit, Path, ranks};
use selvedge::{Blocks, Comm, Custom, Error, ErrorKind, Result, Sum};

use crate::case::{Case, MemoryKind, refusal};
use crate::exchanges::Exchange;

#[test]
fn buffers_that_do_not_fit_their_counts_are_refused_before_anything_is_sent() {
    ranks(3).path(Path::TwoNodes).run(|job| {
        let (world, me, before) = (job.world(), job.world().rank(), job.counters());
        let (send, mut recv, twos, huge) = ([1u32; 6], [7u32; 6], [2; 3], [usize::MAX / 2; 3]);
        let errors = [
            refusal(world.alltoall(&send, &mut recv[..3]), "the send buffer has 6 elements and the receive buffer 3"),
            refusal(world.alltoall_in_place(&mut recv[..5]), "5 elements do not divide among 3 ranks"),
            refusal(world.alltoallv(&send[..5], &twos, &mut recv, &twos), "the send buffer holds 20 bytes"),
            refusal(world.alltoallv(&send, &twos, &mut recv, Blocks::new(&twos).at(&[0, 2, 5])), "the counts need 28"),
            refusal(
                world.alltoallv(&send, &twos, &mut recv, Blocks::new(&twos).at(&[0, 4, 1])),
                "ranks 0 and 2 overlap",
            ),
            refusal(world.alltoallv(&send, &[2; 2], &mut recv, &twos), "send counts have 2 entries where 3"),
            refusal(world.alltoallv(&send, &twos, &mut recv, &[1; 3]), "sends itself 8 bytes but expects 4"),
            refusal(world.alltoallv(&send, Blocks::new(&twos).at_most(1), &mut recv, &twos), "over the stated largest"),
            refusal(world.alltoallv(&send, &huge, &mut recv, &huge), "overflows"),
            refusal(
                world.alltoallv_each(&send, &twos, &mut recv[..5], &twos, |_, _| panic!()),
                "receive buffer holds 20",
            ),
            refusal(world.ialltoallv_in_place(vec![0u32; 5], &twos), "the counts need 24"),
            refusal(world.alltoall_plan(2).unwrap().run(&send, &mut recv[..5]), "the counts need 24"),
            refusal(world.alltoall_plan::<u32>(usize::MAX / 8), "overflows"),
            refusal(world.reduce_scatter(&send, &mut recv[..1], &twos, Sum), "the receive buffer holds 4 bytes"),
            refusal(world.reduce_scatter_plan::<f64>(&[1 << 60; 3], Sum), "overflows"),
            refusal(world.reduce_scatter_block(&send, &mut recv[..1], Sum), "6 elements is not 3 blocks of 1"),
            refusal(world.allreduce(&send, &mut recv[..5], Sum), "make them equal"),
            refusal(world.reduce(&send, &mut recv[..5], Sum, me), "make them equal"),
            refusal(world.exclusive_scan(&send, &mut recv[..5], Sum), "make them equal"),
            refusal(world.broadcast(&mut recv, 3), "root 3 is not one of the 3 ranks"),
            refusal(world.gather(&send[..1], &mut recv, me), "6 elements is not 3 blocks of 1"),
            refusal(world.scatter_in_place(&mut recv[..5], me), "5 elements do not divide"),
            refusal(world.gatherv(&send[..2], &mut recv[..5], &twos, me), "the counts need 24"),
            refusal(world.scatterv(&send, &mut recv[..1], &twos, me), "sends itself 8 bytes but expects 4"),
            refusal(world.allgather(&send[..3], &mut recv), "6 elements is not 3 blocks of 3"),
            refusal(world.allgatherv(&send[..1], &mut recv, &twos), "the send buffer holds 4 bytes"),
            refusal(world.shuffle(&send, &twos, 2), "the send counts make 48 bytes"),
            refusal(world.shuffle(&send, &[1; 4], 1), "send counts have 4 entries"),
            refusal(world.shuffle(&send, &[], 1), "send counts have 0 entries"),
            refusal(world.shuffle_in_place(&mut recv, &twos, 0, 1 << 20), "the width is 0"),
        ];
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::InvalidArgument && !error.is_fatal()));
        assert_eq!((job.counters(), recv), (before, [7; 6]));
        Case::new(world, 2, MemoryKind::Private).in_turn(0).all();
    });
}

/// Runs `call` between barriers, since a rank may hear of the failure early or late. Each that lives prints its error.
#[track_caller]
fn failing(size: usize, path: Path, call: impl FnOnce(&Comm) -> Result<()>, judge: impl FnOnce(&[Exit])) {
    ranks(size).path(path).inspect(judge).launch(|| {
        let job = selvedge::init().unwrap();
        let world = job.world();
        let error: Error = world.barrier().and_then(|()| call(world)).and_then(|()| world.barrier()).unwrap_err();
        assert!(error.is_fatal(), "{error}");
        println!("{:?} by {:?}: {error}", error.kind(), error.culprit().unwrap());
    });
}

#[track_caller]
fn assert_all_say(exits: &[Exit], words: &[&str]) {
    for exit in exits {
        assert!(exit.status.success() && words.iter().all(|words| exit.stdout.contains(words)), "{exit:?}");
    }
}

#[test]
fn ranks_that_disagree_on_a_count_fail_the_job_under_every_alltoallv() {
    for (algorithm, expected) in [("linear", 1), ("hierarchical", 1), ("hierarchical", 0), ("bruck", 3)] {
        let call = |world: &Comm| {
            let comm = world.with_algorithms(&format!("alltoallv={algorithm}"))?;
            let received = [2, 2, 2, if comm.rank() == 0 { expected } else { 2 }];
            let outcome = comm.alltoallv(&[1u32; 8], Blocks::new(&[2; 4]).at_most(3), &mut [0; 9], &received);
            assert!(comm.rank() != 0 || outcome.is_err());
            outcome
        };
        failing(4, Path::TwoNodes, call, |exits| assert_all_say(exits, &["Disagreement by 3", "sent 8 bytes"]));
    }
}

#[test]
fn ranks_that_disagree_on_a_shuffle_or_on_their_algorithms_fail_the_job() {
    let kinds = |world: &Comm| match world.rank() {
        0 => world.shuffle(&[0u8; 6], &[1; 6], 1).map(drop),
        _ => world.shuffle_in_place(&mut [0u8; 2], &[1; 2], 1, 1 << 20).map(drop),
    };
    failing(2, Path::NodeLane, kinds, |exits| {
        assert_all_say(exits, &["Disagreement", " shuffle (", " shuffle_in_place ("])
    });
    let radixes = |world: &Comm| {
        world.with_algorithms(&format!("alltoall=bruck:{}", 2 + world.rank()))?.alltoall_in_place(&mut [0u8; 2])
    };
    failing(2, Path::NodeLane, radixes, |exits| assert_all_say(exits, &["Disagreement"]));
}

#[test]
fn a_rank_that_dies_while_all_send_to_one_is_named_by_the_others() {
    for path in Path::ALL {
        let call = |world: &Comm| {
            let exchange = Exchange::new(world, |_, to| if to == 0 { 1 << 20 } else { 0 });
            exchange.run(world)?;
            if world.rank() == 2 {
                // Its block is on offer, and most of it has not moved.
                let _in_flight = world.ialltoallv(exchange.send, &exchange.sent, Vec::new(), &exchange.received)?;
                nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
                unreachable!();
            }
            exchange.run(world)
        };
        failing(4, *path, call, |exits| {
            assert_all_say(&[0, 1, 3].map(|rank| exits[rank].clone()), &["PeerDied by 2"]);
        });
    }
}

#[test]
fn a_panic_in_the_callers_operation_fails_the_job_and_names_its_rank() {
    let call = |world: &Comm| {
        let me = world.rank();
        let touchy = Custom::commutative(move |a: u32, b| if me == 1 { panic!("on purpose") } else { a + b });
        world.reduce_scatter_block(&[1; 30_000], &mut [0; 10_000], &touchy)
    };
    for path in [Path::NodeLane, Path::TwoNodes] {
        failing(3, path, call, |exits| assert_all_say(exits, &["Aborted by 1", "panicked"]));
    }
}
