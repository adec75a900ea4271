//! Running out of something gives an error with its remedy.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use selvedge::{Buf, ErrorKind, Sum};

use crate::jobs::{TRANSPORTS, assert_says, descriptors, reports, side_by_side};
use crate::support::Transport;

fn limit(resource: Resource, most: u64) {
    setrlimit(resource, most, getrlimit(resource).unwrap().1).unwrap();
}

fn mapped_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.trim().strip_suffix(" kB")?.parse().ok());
    kib.map(|kib: u64| kib << 10).unwrap()
}

#[test]
fn too_little_memory_fails_one_call_and_not_the_job() {
    side_by_side(TRANSPORTS, |&transport, slot| {
        slot.ranks(transport, 2).run(|job| {
            let world = job.world();
            limit(Resource::RLIMIT_AS, mapped_bytes() + (128 << 20));
            let errors = [
                Buf::<u8>::new(world, 1 << 30).unwrap_err(),
                Buf::<u8>::shared(world, 1 << 30).unwrap_err(),
                world.with_algorithms("alltoall=bruck")?.alltoall_in_place_plan::<u8>(1 << 30).map(drop).unwrap_err(),
            ];
            for error in errors {
                assert!(error.kind() == ErrorKind::Resource && !error.is_fatal(), "{error}");
                assert_says(&error.to_string(), &["ulimit -v"]);
            }
            let mut total = [1];
            world.allreduce_in_place(&mut total, Sum).map(|()| assert_eq!(total, [2]))
        });
    });
}

#[test]
fn too_little_shared_memory_fails_joining() {
    side_by_side(
        [(Resource::RLIMIT_FSIZE, "--shm off"), (Resource::RLIMIT_AS, "ulimit -v")],
        |&(resource, remedy), slot| {
            let job = slot.ranks(Transport("node"), 8).env("MALLOC_ARENA_MAX", "1");
            job.inspect(|exits| assert_says(&exits.iter().map(|exit| &*exit.stdout).collect::<String>(), &[remedy]))
                .launch(|| {
                    limit(
                        resource,
                        if resource == Resource::RLIMIT_AS { mapped_bytes() + (8 << 20) } else { 64 << 10 },
                    );
                    println!("{}", selvedge::init().unwrap_err());
                });
        },
    );
}

/// Wherever the descriptors run out, either the job works or some rank gives the remedy.
#[test]
fn too_few_descriptors_are_named_wherever_they_run_out() {
    let (few, plenty) = (0, 64);
    let on_node = (few..9).chain([plenty]).map(|spare| (Transport("node"), spare));
    side_by_side(
        on_node.chain((2..20).chain([plenty]).map(|spare| (Transport("tcp"), spare))),
        |&(transport, spare), slot| {
            let job = slot.ranks(transport, 3).inspect(|exits| {
                reports(exits);
                let errors: String = exits.iter().map(|exit| &*exit.stdout).collect();
                assert!(errors.contains("ulimit -n") || errors.is_empty() && spare > few);
                assert!(errors.is_empty() || spare < plenty);
            });
            job.launch(|| {
                limit(Resource::RLIMIT_NOFILE, descriptors().len() as u64 + spare);
                let work = |job: selvedge::Job| job.world().alltoall_in_place(&mut [0; 3]).and_then(|()| job.finish());
                selvedge::init().and_then(work).unwrap_or_else(|error| println!("{spare} to spare: {error}"));
            });
        },
    );
}
