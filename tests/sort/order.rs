//! Every input comes out as `LC_ALL=C sort` has it, at each number of ranks and on each path.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::{env, fs};

use clap::Parser;
use selvedge::Comm;
use selvedge::testing::{Path, ranks};

use crate::example::{Args, sort};
use crate::inputs::{self, system_sort};

const FOLDER: &str = "SORT_TEST_FOLDER";

/// Makes a folder for each input, holding it and the expected output.
fn write_inputs(folder: &std::path::Path) {
    for (name, text, even) in inputs::all() {
        let case = folder.join(name).with_extension(if even { "even" } else { "" });
        fs::create_dir(&case).unwrap();
        fs::write(case.join("in"), text).unwrap();
        fs::write(case.join("expected"), system_sort(&case.join("in"))).unwrap();
    }
}

fn sorts(world: &Comm, case: &std::path::Path, input: &str, flags: &[&str]) {
    let (input, output) = (case.join(input), case.join("out"));
    if world.rank() == 0 {
        // An old output that is longer than the new one, or the input itself.
        let stale = if input == output { Vec::new() } else { vec![b'?'; 100] };
        fs::write(&output, [fs::read(case.join("in")).unwrap(), stale].concat()).unwrap();
    }
    world.barrier().unwrap();
    let words = ["sort"].iter().chain(flags).map(OsStr::new).chain([input.as_os_str(), output.as_os_str()]);
    let held_bytes = sort(world, &Args::parse_from(words)).unwrap() as u64;
    world.barrier().unwrap();

    let expected = case.join("expected");
    let total_bytes = fs::metadata(&expected).unwrap().len();
    if case.extension().is_some() {
        assert!(held_bytes * world.size() as u64 <= total_bytes * 3 / 2, "{case:?}: {held_bytes} of {total_bytes}");
    } else if case.ends_with("long-lines") {
        assert!(held_bytes * world.size() as u64 <= total_bytes * 7 / 4, "{case:?}: {held_bytes} of {total_bytes}");
    }
    if world.rank() == 0 {
        assert!(fs::read(output).unwrap() == fs::read(expected).unwrap(), "{case:?} {flags:?} is sorted wrongly");
    }
}

fn sorts_everything_over(path: Path) {
    let scratch = env::var_os(FOLDER).is_none().then(|| tempfile::tempdir().unwrap());
    let folder =
        scratch.as_ref().map_or_else(|| PathBuf::from(env::var_os(FOLDER).unwrap()), |made| made.path().into());
    if scratch.is_some() {
        write_inputs(&folder);
    }
    for size in [1, 2, 3, 5, 8] {
        ranks(size).path(path).env(FOLDER, &folder).run(|job| {
            let mut cases: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
            cases.sort();
            assert!(cases.len() >= 11);
            for case in cases {
                sorts(job.world(), &case, "in", &[]);
                // The output over the input, and the exchange in place.
                if matches!(size, 2 | 5) {
                    sorts(job.world(), &case, "out", &["--in-place", "256k"]);
                }
            }
            assert_eq!(job.counters().network_bytes > 0, size > 1 && path != Path::NodeLane);
        });
    }
}

#[test]
fn over_the_node_lane() {
    sorts_everything_over(Path::NodeLane);
}

#[test]
fn over_tcp() {
    sorts_everything_over(Path::Tcp);
}

#[test]
fn over_sockets() {
    sorts_everything_over(Path::Sockets);
}

#[test]
fn over_two_nodes() {
    sorts_everything_over(Path::TwoNodes);
}
