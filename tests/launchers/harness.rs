//! The harness that runs a test on several ranks.

use std::panic::catch_unwind;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use selvedge::testing::{Path, ranks};
use selvedge_job::Identity;

fn panic_message(test: impl FnOnce() + std::panic::UnwindSafe) -> Option<String> {
    catch_unwind(test).err().map(|panic| *panic.downcast::<String>().unwrap())
}

fn in_test_process() -> bool {
    std::env::var_os("SELVEDGE_TEST_JOB").is_none()
}

#[test]
fn each_rank_runs_only_its_own_iteration() {
    let mut inspected = 0;
    for round in 0..2 {
        for path in Path::ALL {
            ranks(2)
                .path(path)
                .env("ROUND", round.to_string())
                .inspect(|exits| {
                    let printed: Vec<_> = exits.iter().map(|exit| exit.stdout.as_str()).collect();
                    assert_eq!(printed, [0, 1].map(|rank| format!("{rank} {round} {round} {path:?}")));
                    inspected += 1;
                })
                .launch(|| {
                    let variable = |name| std::env::var(name).unwrap_or_default();
                    assert_eq!(variable("SELVEDGE_PROVIDER") == "tcp", *path == Path::Tcp);
                    print!("{} {} {round} {path:?}", variable("PMI_RANK"), variable("ROUND"));
                });
        }
    }
    assert_eq!(inspected, 8);
}

#[test]
fn the_harness_shows_how_each_rank_ended() {
    ranks(4)
        .inspect(|exits| {
            let codes: Vec<_> = exits.iter().map(|exit| exit.status.code()).collect();
            assert_eq!(codes, [Some(0), Some(1), Some(101), None]);
            assert!(exits[1].stderr.contains("an error") && exits[2].stderr.contains("a panic"));
        })
        .launch(|| match Identity::peek().unwrap().rank {
            0 => Ok(()),
            1 => Err("an error"),
            2 => panic!("a panic"),
            _ => raise(Signal::SIGKILL).or(Ok(())),
        });
}

#[test]
fn the_harness_fails_a_job_that_fails_hangs_or_never_ran() {
    let failed = panic_message(|| ranks(2).launch(|| assert_eq!(Identity::peek().unwrap().rank, 0)));
    let deadlock = |job: &selvedge::Job| job.world().recv(&mut [0u8], 1 - job.world().rank(), 0).map(drop);
    let hung = panic_message(|| ranks(2).path(Path::NodeLane).deadline(Duration::from_secs(2)).run(deadlock));
    if in_test_process() {
        let skipped = panic_message(|| ranks(2).launch(|| ()));
        assert!(failed.unwrap().contains("rank 1 exited with status 101"));
        assert!(hung.as_ref().unwrap().contains("still running after 2s\ndeadlock: 2 rank"), "{hung:?}");
        assert!(skipped.unwrap().contains("never reached its body"));
    }
}

#[test]
fn a_missing_provider_is_skipped_unless_all_are_required() {
    const CHILD: &str = "LAUNCHERS_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return ranks(2).path(Path::Tcp).run(|_| ());
    }
    for required in ["0", "1"] {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", std::thread::current().name().unwrap()]).env(CHILD, "1");
        let ended = test.env("SELVEDGE_LIBFABRIC", "/missing").env("SELVEDGE_REQUIRE_ALL", required).output().unwrap();
        let skipped = String::from_utf8_lossy(&ended.stderr).contains("skipped: the path Tcp: cannot load libfabric");
        assert_eq!([ended.status.success(), skipped], [required == "0"; 2], "{ended:?}");
    }
}

#[test]
fn a_communicator_can_abort_the_whole_job() {
    let codes = |exits: &[selvedge::testing::Exit]| {
        assert_eq!(exits.iter().map(|exit| exit.status.code()).collect::<Vec<_>>(), [Some(0), Some(42)]);
    };
    ranks(2).path(Path::NodeLane).inspect(codes).launch(|| {
        let job = selvedge::init().unwrap();
        if let Some(alone) = job.world().subset(&[1]).unwrap() {
            // Otherwise the abort could end rank 0's joining.
            job.world().recv(&mut [0u8], 0, 0).unwrap();
            alone.abort(42);
        }
        let error = job.world().sendrecv((&[0u8], 1, 0), (&mut [0u8], 1, 0)).unwrap_err();
        assert_eq!((error.culprit(), error.abort_code()), (Some(1), Some(42)));
    });
}

#[test]
fn a_rank_that_fails_the_job_tells_the_others_why() {
    ranks(2).path(Path::NodeLane).launch(|| {
        let job = selvedge::init().unwrap();
        if job.world().rank() == 1 {
            job.world().recv(&mut [0u8], 0, 0).unwrap();
            return selvedge::raw::core(job.world()).fail_job("the data is wrong".into());
        }
        let error = job.world().sendrecv((&[0u8], 1, 0), (&mut [0u8], 1, 0)).unwrap_err();
        assert!(error.culprit() == Some(1) && error.to_string().contains("the data is wrong"), "{error}");
    });
}
