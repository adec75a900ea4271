//! The summary and the log.

use std::process::Command;

use crate::jobs::{TRANSPORTS, assert_says, compute, reports, side_by_side};

#[test]
fn the_summary_counts_calls_and_bytes_and_names_the_slowest_rank() {
    side_by_side(TRANSPORTS, |&way, slot| {
        let job = slot.ranks(way, 3).env("SELVEDGE_SUMMARY", "on").inspect(|exits| {
            let summary = reports(exits).join("\n");
            let transport = if way.provider().is_some() { "network" } else { "shared memory" };
            let traffic = format!("{transport}: 6 messages, 6000 bytes");
            assert_says(&summary, &["summary of 3 of 3 ranks", "calls: 3 in all", &traffic, "slowest: rank 2,"]);
            assert_eq!(summary.matches("summary of").count(), 1);
        });
        job.run(|job| {
            compute(if job.world().rank() == 2 { 2 } else { 0 });
            job.world().with_algorithms("alltoall=linear")?.alltoall(&[0u8; 3000], &mut [0; 3000])
        });
    });
}

#[test]
fn the_command_logs_at_the_level_asked_for() {
    let run = |level: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
        command.args(["bench", "allreduce", "-n", "2", "--sizes", "8", "--bind", "none"]).env("SELVEDGE_LOG", level);
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let [debug, quiet, wrong] = [" Debug ", "", "loud"].map(run);
    assert!(debug.0 && quiet.0 && !wrong.0 && !quiet.1.contains("DEBUG"), "{debug:?} {quiet:?}");
    assert_says(
        &debug.1,
        &["joined the job rank=0", "joined the job rank=1", "planned allreduce (", "closed the transports"],
    );
    assert_says(&wrong.1, &["SELVEDGE_LOG", "debug"]);
}
