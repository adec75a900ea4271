//! Where the ranks of a real job run, by their own account and by the kernel's.

use std::process::Command;
use std::{env, fs, thread};

use selvedge::testing::{Path, ranks};
use selvedge::{Job, Sum};
use selvedge_topo::CpuSet;

use crate::LONG;

/// A description in place of the running machine, which hwloc then cannot bind on.
const UNDISCOVERABLE: (&str, &str) = ("HWLOC_SYNTHETIC", "package:2 core:2 pu:1");

/// Runs `body` in each rank of a job that `selvedge run` starts. The test's own process gets their standard error.
pub fn under_selvedge_run(flags: &str, variables: &[(&str, &str)], body: impl FnOnce(&Job)) -> Option<String> {
    const MARK: &str = "PLACEMENT_TEST_RANK";
    if env::var_os(MARK).is_some() {
        let job = selvedge::init().unwrap();
        body(&job);
        job.finish().unwrap();
        return None;
    }
    let mut launcher = Command::new("timeout");
    launcher.arg((4 * LONG).as_secs().to_string()).args([env!("CARGO_BIN_EXE_selvedge"), "run"]).args(flags.split(' '));
    launcher.arg(env::current_exe().unwrap()).args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    launcher.args(["--include-ignored", "--test-threads=1"]).env(MARK, "1").envs(variables.iter().copied());
    let ended = launcher.output().unwrap();
    let said = String::from_utf8_lossy(&ended.stderr).into_owned();
    assert!(ended.status.success() && String::from_utf8_lossy(&ended.stdout).contains("1 passed"), "{said}");
    Some(said)
}

/// The CPUs that the kernel lets a process or thread run on.
fn allowed(status_file: impl AsRef<std::path::Path>) -> String {
    let status = fs::read_to_string(status_file).unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().to_owned()
}

fn launchers_cpus() -> String {
    allowed(format!("/proc/{}/status", std::os::unix::process::parent_id()))
}

fn listed(cpus: impl IntoIterator<Item = usize>) -> String {
    cpus.into_iter().map(|cpu| cpu as u32).collect::<CpuSet>().to_string()
}

/// Checks that every thread runs where the job says, and that no two ranks share a CPU unless they must.
pub fn assert_bound_apart(job: &Job) {
    for thread in fs::read_dir("/proc/self/task").unwrap() {
        assert_eq!(allowed(thread.unwrap().path().join("status")), listed(job.cpus()));
    }
    let mut users = vec![0; 8192];
    job.cpus().into_iter().for_each(|cpu| users[cpu] = 1);
    job.world().allreduce_in_place(&mut users, Sum).unwrap();
    let used: Vec<usize> = (0..users.len()).filter(|&cpu| users[cpu] > 0).collect();
    if users.iter().any(|&ranks| ranks > 1) {
        assert!(used.len() < job.world().size() && listed(used) == launchers_cpus());
    }
}

fn assert_unbound(job: &Job) {
    assert_eq!([listed(job.cpus()), allowed("/proc/thread-self/status")], [launchers_cpus(), launchers_cpus()]);
}

#[test]
fn selvedge_run_binds_ranks_apart() {
    let said = under_selvedge_run("-n 2", &[], |job| {
        assert_bound_apart(job);
        assert_eq!((job.node(), job.node_count(), job.local_rank(), job.local_size()), (0, 1, job.world().rank(), 2));
    });
    assert_eq!(said.unwrap_or_default(), "");
}

#[test]
fn ranks_bind_themselves_under_a_launcher_that_does_not() {
    for size in [1, 2, 3] {
        ranks(size).path(Path::NodeLane).env("SELVEDGE_BIND", "core").run(|job| {
            assert_bound_apart(job);
            assert_eq!((job.node(), job.local_rank(), job.local_size()), (0, job.world().rank(), size));
        });
    }
    ranks(2).run(assert_unbound);
}

#[test]
fn pretended_nodes_have_their_own_local_ranks_and_share_out_the_one_machine() {
    for (size, places) in [(2, &[(0, 0, 1), (1, 0, 1)][..]), (3, &[(0, 0, 2), (0, 1, 2), (1, 0, 1)])] {
        ranks(size).path(Path::TwoNodes).env("SELVEDGE_BIND", "core").run(|job| {
            assert_bound_apart(job);
            assert_eq!((job.node(), job.local_rank(), job.local_size()), places[job.world().rank()]);
        });
    }
}

#[test]
fn selvedge_run_says_once_that_it_cannot_discover_the_machine() {
    if let Some(said) = under_selvedge_run("-n 3", &[UNDISCOVERABLE], assert_unbound) {
        assert!(said.lines().count() == 1 && said.contains("cannot discover") && said.contains("unbound"), "{said}");
    }
}

#[test]
fn ranks_say_once_that_they_cannot_discover_the_machine() {
    ranks(3)
        .env(UNDISCOVERABLE.0, UNDISCOVERABLE.1)
        .env("SELVEDGE_BIND", "core")
        .inspect(|exits| {
            let said: String = exits.iter().map(|exit| exit.stderr.as_str()).collect();
            assert!(exits.iter().all(|exit| exit.status.success()));
            assert!(said.lines().count() == 1 && said.contains("rank 0 and 2 more: cannot discover"), "{said}");
        })
        .run(assert_unbound);
}
