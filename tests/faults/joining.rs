//! One rank's error while joining ends the others' joining with that cause, with no help from the launcher.

use selvedge::{ErrorKind, Options, Shm};

use crate::jobs::{assert_says, reports, side_by_side};
use crate::support::Transport;

/// Changes one rank's options so that it cannot join.
type Spoil = fn(Options) -> Options;

#[test]
fn a_rank_that_cannot_join_tells_the_others_why() {
    let cases: [(&str, usize, Spoil, &str); 4] = [
        ("node", 0, |options| options.algorithm("alltoall=no-such"), "no-such"),
        ("node", 2, |options| options.shm(Shm::Off), "shm is off here, but auto on rank 0"),
        ("tcp", 1, |options| options.libfabric("/missing/libfabric.so"), "/missing/libfabric.so"),
        ("two-nodes", 3, |options| options.libfabric("/missing/libfabric.so"), "/missing/libfabric.so"),
    ];
    side_by_side(cases, |&(transport, culprit, spoil, cause), slot| {
        slot.ranks(Transport(transport), 4).inspect(|exits| drop(reports(exits))).launch(|| {
            let is_culprit = selvedge_job::Identity::peek().unwrap().rank == culprit;
            let options = Options::from_env().unwrap();
            let error = selvedge::init_with(if is_culprit { spoil(options) } else { options }).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Setup, "{error}");
            assert_says(&error.to_string(), &[cause]);
            if !is_culprit {
                assert_eq!(error.culprit(), Some(culprit));
                assert_says(&error.to_string(), &[&format!("rank {culprit} could not join")]);
            }
        });
    });
}
