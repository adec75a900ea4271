//! `selvedge info` as a user runs it, alone and as a job.
#![cfg(feature = "cli")]

use std::process::Command;

use serde_json::{Value, json};

const SELVEDGE: &str = env!("CARGO_BIN_EXE_selvedge");

/// The exit code and output of the command, with `variables` set.
fn selvedge(args: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    let mut command = Command::new(SELVEDGE);
    for variable in ["FI_PROVIDER", "SELVEDGE_PROVIDER", "SELVEDGE_INTERFACE", "SELVEDGE_REQUIRE_RDMA"] {
        command.env_remove(variable);
    }
    let output = command.args(args).envs(variables.iter().copied()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn report(args: &[&str], variables: &[(&str, &str)]) -> Value {
    let (code, text) = selvedge(args, variables);
    assert_eq!(code, 0);
    serde_json::from_str(&text).unwrap()
}

fn has_libfabric() -> bool {
    let found = !report(&["info", "--json"], &[])["libfabric"].is_null();
    if !found {
        assert_ne!(std::env::var("SELVEDGE_REQUIRE_ALL").as_deref(), Ok("1"), "libfabric is not installed");
        println!("skipped: libfabric is not installed");
    }
    found
}

#[test]
fn a_node_without_libfabric_is_told_what_to_install() {
    let (code, text) = selvedge(&["info"], &[("SELVEDGE_LIBFABRIC", "/nonexistent/libfabric.so")]);
    assert!(code == 0 && text.contains("only jobs on one node can run") && text.contains("apt install"), "{text}");
}

#[test]
fn the_choice_follows_the_options_and_a_wrong_one_is_a_problem() {
    if !has_libfabric() {
        return;
    }
    let found = report(&["info", "--json"], &[("FI_PROVIDER", "sockets")]);
    assert_eq!(
        (&found["format"], &found["choice"]["provider"], &found["job"]),
        (&json!(1), &json!("sockets"), &json!(null))
    );
    assert_eq!(found["libfabric"]["available"]["sockets"]["inject_bytes"], 255);

    let (_, text) = selvedge(&["info", "--provider", "tpc", "--interface", "nosuch0"], &[]);
    assert!(text.contains("no provider named tpc") && text.contains("nosuch0 is what was asked for"), "{text}");
    let (code, text) = selvedge(&["info", "--provider", "tcp", "--require-rdma"], &[]);
    assert!(code == 1 && text.contains("does not use RDMA"), "{text}");
}

#[test]
fn a_job_names_the_ranks_that_differ_even_when_they_have_no_fabric() {
    if !has_libfabric() {
        return;
    }
    let script = r#"[ "$PMI_RANK" != 1 ] || export SELVEDGE_LIBFABRIC=/nonexistent; exec "$0" info "$@""#;
    let job = report(&["run", "-n", "3", "sh", "-c", script, SELVEDGE, "--json"], &[])["job"].take();
    assert_eq!((&job["ranks"], &job["nodes"]), (&json!(3), &json!(1)));
    let versions = &job["differences"]["libfabric"];
    assert_eq!((&versions[0]["ranks"], &versions[1]["ranks"]), (&json!([0, 2]), &json!([1])));
    assert!(job["differences"].get("memlock").is_none());

    let (_, text) = selvedge(&["run", "-n", "3", "sh", "-c", script, SELVEDGE], &[]);
    let host = versions[1]["hosts"][0].as_str().unwrap();
    assert!(text.contains(&format!("libfabric is none on {host} (rank 1)")), "{text}");
    assert!(text.contains("(rank 1): only jobs on one node can run"), "{text}");
    assert!(text.contains("(rank 1): the provider is not the other ranks'"), "{text}");
    assert!(selvedge(&["run", "-n", "2", SELVEDGE, "info"], &[]).1.contains("All nodes agree."));
}

#[test]
fn plain_srun_still_gets_a_report_and_the_flag_to_add() {
    let (code, text) = selvedge(&["info"], &[("SLURM_STEP_NUM_TASKS", "2")]);
    assert!(code == 0 && text.contains("memlock") && text.contains("--mpi=pmi2"), "{text}");
}
