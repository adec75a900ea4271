//! `selvedge bench` and `selvedge check`: every case runs, finds its data right, and gives a figure.
#![cfg(feature = "cli")]

use std::process::Command;

use serde_json::Value;

fn results(cases: &str, ranks: &str) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    command.arg("bench").args(cases.split(' ')).args([
        "-n",
        ranks,
        "--sizes",
        "12,40000",
        "--budget-ms",
        "1",
        "--format",
        "json",
    ]);
    let output = command.args(["--timeout", "60"]).output().unwrap();
    assert!(output.status.success(), "{cases}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["results"].as_array().unwrap().clone()
}

#[test]
fn each_case_gives_a_time_for_each_size() {
    let collectives = "alltoall,alltoall_persistent,alltoallv,alltoallv_bounded,alltoallv_inplace,reduce_scatter,\
                       allreduce,reduce,scan,broadcast,gather,scatter,allgather,allgatherv,barrier,sparse,halo,\
                       shuffle_stream";
    for (cases, ranks) in [("pingpong,stream,reqs,reqs_sends_first", "2"), (collectives, "3")] {
        let results = results(cases, ranks);
        let names: Vec<_> = results.iter().map(|result| result["case"].as_str().unwrap()).collect();
        assert_eq!(names, cases.split(',').flat_map(|case| [case; 2]).collect::<Vec<_>>());
        assert!(results.iter().all(|result| result["usec"].as_f64().unwrap() > 0.0));
    }
}

#[test]
fn the_data_is_right_under_the_harder_conditions() {
    assert_eq!(results("alltoallv,alltoallv_inplace,alltoall --vary --pending --read", "3").len(), 6);
}

#[test]
fn overlap_gives_the_part_of_the_exchange_that_is_hidden() {
    let results = results("overlap", "2");
    assert_eq!(results.len(), 6);
    for [alone, beside @ ..] in results.as_chunks::<3>().0 {
        assert_eq!(
            [&alone["case"], &beside[0]["case"], &beside[1]["case"]],
            ["overlap_0x", "overlap_1x", "overlap_3x"]
        );
        for row in beside {
            let shown = row["usec"].as_f64().unwrap() / alone["usec"].as_f64().unwrap();
            assert!((row["hidden"].as_f64().unwrap() + shown.min(1.0) - 1.0).abs() < 1e-9, "{row}");
        }
    }
}

/// `ci/check` has the slow and the broken links.
#[test]
fn check_times_the_links_and_writes_its_report() {
    if selvedge::testing::Path::TwoNodes.is_skipped() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let check = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
        let output = command.args(["check", "--timeout", "60"]).args(arguments).current_dir(&folder).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    // No two nodes have as many ranks, so load cannot make one stand out.
    let (status, said) = check(&["-n", "3", "--nodes", "2"]);
    assert_eq!(status, Some(0), "{said}");
    let report = std::fs::read_to_string(folder.path().join("selvedge-check.svg")).unwrap();
    for words in ["ranks: 3, nodes: 2", "links timed: 1,", "reduce_scatter", "All data was right"] {
        assert!(said.contains(words) && report.contains(words), "{words}: {said}");
    }
    let (status, said) = check(&["-o", "missing/report.svg"]);
    assert!(status == Some(1) && said.contains("ranks: 1,") && said.contains("cannot write missing/"), "{said}");
}
