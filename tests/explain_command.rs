//! `selvedge explain`, and the traffic that it reports for large jobs.
#![cfg(feature = "cli")]

use std::process::{Command, Output};

use selvedge_coll::select::Collective;
use serde_json::Value;

fn explain(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_selvedge")).arg("explain").args(arguments.split(' ')).output().unwrap()
}

fn json(arguments: &str) -> Value {
    let output = explain(&format!("{arguments} --json"));
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn network(report: &Value) -> [u64; 2] {
    ["network_messages", "network_bytes"].map(|key| report[key].as_u64().unwrap())
}

#[test]
fn a_small_alltoall_on_1024_ranks_sends_a_hundredth_of_the_messages_and_no_more_payload() {
    for (map, wire) in ["block", "cyclic", "random"].into_iter().flat_map(|map| [(map, "tcp"), (map, "rdma")]) {
        let job = format!("alltoall --ranks 1024 --per-node 32 --size 8 --map {map} --network {wire}");
        let [messages, bytes] = network(&json(&format!("{job} --algorithm permuted")));
        assert_eq!([messages, bytes], [1024 * 992, 1024 * 992 * 8]);
        let chosen = network(&json(&job));
        assert!(chosen[0] <= messages / 100 && chosen[1] <= bytes * 11 / 10, "{job}: {chosen:?}");
    }
}

#[test]
fn a_large_reduce_scatter_on_1024_ranks_sends_one_vector_for_each_node_but_one() {
    for (map, wire) in ["block", "cyclic", "random"].into_iter().flat_map(|map| [(map, "tcp"), (map, "rdma")]) {
        let job = format!("reduce_scatter --ranks 1024 --per-node 32 --size 1MiB --map {map} --network {wire}");
        let [_, bytes] = network(&json(&job));
        assert!((31 << 30..=(31 << 30) * 21 / 20).contains(&bytes), "{job}: {bytes}");
    }
}

/// On nodes of 128 ranks with an RDMA network.
fn assert_within_budgets(ranks: u64, maps: &[&str], cases: &[&str]) {
    for (map, case, size) in maps
        .iter()
        .flat_map(|map| cases.iter().flat_map(move |case| [8, 4 << 10, 1 << 20].map(|size| (map, case, size))))
    {
        let job = format!("{case} --ranks {ranks} --per-node 128 --network rdma --map {map} --size {size}");
        let (report, flat) = (json(&job), ranks * (ranks - 128));
        assert!(report["connections_per_node"].as_u64().unwrap() <= 32_768, "{job}: {report}");
        if case.starts_with("alltoall") {
            let [messages, bytes] = network(&report);
            assert!(report["scratch_bytes"].as_u64().unwrap() < 64 << 20, "{job}: {report}");
            assert!(if size == 8 { messages <= flat / 100 } else { bytes <= flat * size }, "{job}: {report}");
        }
    }
}

#[test]
fn exchanges_keep_to_the_budgets_where_flat_ones_run_out_of_queue_pairs() {
    let flat = json("alltoall --ranks 1152 --per-node 128 --network rdma --algorithm permuted");
    assert_eq!(flat["connections_per_node"], 128 * 1024);
    assert_within_budgets(1152, &["cyclic"], &["alltoall", "alltoallv --unbounded", "alltoallv_inplace"]);
}

#[test]
#[ignore = "slow: it lists the steps of thousands of ranks, over two hundred times"]
fn every_collective_keeps_to_the_budgets_on_many_nodes() {
    let cases = Vec::from_iter(Collective::ALL.map(|(_, name)| name).into_iter().chain(["alltoallv --unbounded"]));
    [256, 1152, 4096].into_iter().for_each(|ranks| assert_within_budgets(ranks, &["block", "cyclic"], &cases));
    assert_within_budgets(32_768, &["block", "cyclic"], &["alltoall", "alltoallv --unbounded", "alltoallv_inplace"]);
}

#[test]
fn every_collective_is_explained_on_uneven_nodes() {
    for (collective, name) in Collective::ALL {
        let report = json(&format!("{name} --ranks 7 --per-node 3 --size 4k --map CYCLIC --in-place"));
        assert!(collective.algorithms().contains(&report["algorithm"].as_str().unwrap()));
        assert!(network(&report)[0] >= 2 && report["predicted_usec"].as_f64().unwrap() > 0.0, "{report}");
        assert!(report["scratch_bytes"].is_u64());
    }
}

#[test]
fn the_table_shows_the_choice_and_why_others_are_unfit() {
    let text = String::from_utf8(explain("alltoall --ranks 8 --per-node 4 --size 8 --in-place").stdout).unwrap();
    for words in ["hierarchical, the cheapest", "cannot work in place", "between nodes  2 messages, 256 bytes"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn wrong_arguments_are_refused_with_the_cause() {
    for (arguments, words) in [
        ("pingpong --ranks 2", "not a collective"),
        ("alltoall --ranks 0", "1..=32768"),
        ("alltoall --ranks 2 --per-node 0", "--per-node"),
        ("alltoall --ranks 2 --size big", "1MiB"),
        ("alltoall --ranks 2 --algorithm ring", "use one of auto, direct"),
        ("alltoall --ranks 2 --algorithm linear --in-place", "cannot work in place"),
        ("alltoall --ranks 64 --size 1EiB", "overflows"),
        ("allreduce --ranks 2 --size 6", "multiple of 4"),
    ] {
        let output = explain(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(words), "{arguments}: {message}");
    }
}
