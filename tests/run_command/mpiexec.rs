//! The command lines and variables of MPICH's and Open MPI's launchers.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{Ended, SELVEDGE, finish, run};

/// Prints its rank, the job's size, its program's number, its directory's name, `$V` and its arguments.
const SHOW: &str = r#"#!/bin/bash
echo cmd=init pmi_version=1 >&$PMI_FD; read -ru $PMI_FD; echo cmd=get_appnum >&$PMI_FD; read -ru $PMI_FD
echo $OMPI_COMM_WORLD_RANK$PMI_RANK/$PMI_SIZE app${REPLY##*=} $(basename "$(pwd -P)") $V "$@"
"#;

/// A directory named `top`, with the program `show`, a directory `sub`, and files that name hosts and programs.
fn playground() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let top = root.path().join("top");
    fs::create_dir_all(top.join("sub")).unwrap();
    // Written by another process, since one that a parallel test forks would keep it open, and so unfit to execute.
    let mut write = Command::new("sh");
    assert!(
        write.args(["-c", r#"echo "$0" >show; chmod +x show"#, SHOW]).current_dir(&top).status().unwrap().success()
    );
    for (name, text) in [
        ("hosts", "# this machine\r\nlocalhost slots=1 max_slots=4\r\n\r\n127.0.0.1:1\r\n"),
        ("cluster", "localhost\nnode17.invalid:8\n"),
        ("apps", "# two programs\n-np 1 ./show 'a b'\n\n-np 1 -wdir sub show c\n"),
        ("loop", "--app loop\n"),
    ] {
        fs::write(top.join(name), text).unwrap();
    }
    root
}

fn launcher(root: &Path, line: &str) -> Command {
    let mut command = Command::new(SELVEDGE);
    command.args(line.split(' ')).current_dir(root.join("top")).env_remove("V");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[test]
fn common_flags_start_two_ranks() {
    let root = playground();
    for flags in [
        "-np 2",
        "-n2 --oversubscribe --allow-run-as-root --mca btl self,vader -launcher fork",
        "--np=2 -H localhost",
        "-host 127.0.0.1:2",
        "-hosts LOCALHOST,::1",
        "-hostfile hosts",
        "-n 2 -f hosts",
        "-ppn 2",
        "--map-by ppr:2:node",
        "-n 2 --bind-to hwthread --map-by slot:OVERSUBSCRIBE",
        "-n 2 -bind-to Socket:overload-allowed -map-by socket --rank-by core",
        "-n 2 --grace 2s --timeout 1m --stdin none -provider tcp --",
    ] {
        let ended = finish(&mut launcher(root.path(), &format!("mpiexec {flags} show -n -h")));
        assert_eq!(ended.sorted_lines(), ["00/2 app0 top -n -h", "11/2 app0 top -n -h"], "{flags}: {}", ended.stderr);
        assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""), "{flags}");
    }
}

#[test]
fn several_programs_are_one_job_and_each_has_its_own_flags() {
    let root = playground();
    let cases: [(&str, &[&str]); 7] = [
        (
            "mpiexec -genv V all -n 1 ./show x : -n 2 -env V own -wdir sub ./show y",
            &["00/3 app0 top all x", "11/3 app1 sub own y", "22/3 app1 sub own y"],
        ),
        ("mpiexec -x V=a=b -x HOME ./show : -path . show", &["00/2 app0 top a=b", "11/2 app1 top a=b"]),
        ("mpiexec -configfile apps", &["00/2 app0 top a b", "11/2 app1 sub c"]),
        ("run -n 1 ./show : -np 1 ./show", &["0/2 app0 top", "1/2 app1 top"]),
        ("run -ln 1 ./show -d : -f", &["[0] 0/1 app0 top -d : -f"]),
        ("run -n 1 -- ./show : -n 1", &["0/1 app0 top : -n 1"]),
        ("mpiexec -prepend-rank -n 1 ./show", &["[0] 00/1 app0 top"]),
    ];
    for (line, expected) in cases {
        let ended = finish(&mut launcher(root.path(), line));
        assert_eq!(ended.sorted_lines(), expected, "{line}: {}", ended.stderr);
    }
}

#[test]
fn what_cannot_be_done_here_is_refused_by_name() {
    let root = playground();
    for (line, words) in [
        ("mpiexec -n 2 -host node17.invalid ./show", ["`node17.invalid`", "srun"]),
        ("run -n 2 -hostfile cluster ./show", ["`node17.invalid`", "srun"]),
        ("mpiexec -machinefile missing ./show", ["-machinefile", "missing"]),
        ("mpiexec -n 2 -hwloc ./show", ["-hwloc", "not a flag"]),
        ("mpiexec -n 2 --cpu-set 0 ./show", ["--cpu-set", "taskset"]),
        ("mpiexec -n 2 --bind-to user:0,1 ./show", ["--bind-to", "taskset"]),
        ("mpiexec -n 1 ./show : -wdir missing ./show", ["-wdir", "not a directory"]),
        ("mpiexec -n 1 ./show :", ["no program", ":"]),
        ("mpiexec -n two ./show", ["-n", "`two`"]),
        ("mpiexec -n 16000 --nooversubscribe ./show", ["16000", "do not fit"]),
        ("mpiexec --app loop", ["--app", "names itself"]),
        ("mpiexec -n", ["-n", "must follow"]),
    ] {
        let Ended { code, stdout, stderr } = finish(&mut launcher(root.path(), line));
        assert!(
            code == Some(2) && stdout.is_empty() && words.iter().all(|word| stderr.contains(word)),
            "{line}: {stderr}"
        );
    }
}

#[test]
fn a_time_limit_ends_the_job() {
    let root = playground();
    for (flag, variable) in [("", "0.1"), (" --timeout 100ms", "1000")] {
        let ended =
            finish(launcher(root.path(), &format!("mpiexec{flag} -n 2 sleep 100")).env("MPIEXEC_TIMEOUT", variable));
        assert!(ended.code == Some(124) && ended.stderr.contains("still running after 100ms"), "{}", ended.stderr);
    }
}

#[test]
fn a_job_that_nobody_joined_and_a_misspelt_variable_are_pointed_out_once() {
    let ended = finish(run("-n 2", "true").env("SELVEDGE_PROVDER", "tcp"));
    assert_eq!((ended.code, ended.stderr.matches("no rank joined").count()), (Some(0), 1));
    assert_eq!(ended.stderr.matches("did you mean SELVEDGE_PROVIDER?").count(), 1);
    let ended =
        finish(run("-n 2", &format!("exec '{SELVEDGE}' bench barrier --budget-ms 1")).env("SELVEDGE_PROVDER", "tcp"));
    assert_eq!((ended.code, ended.stderr.lines().count()), (Some(0), 1), "{}", ended.stderr);
    assert!(ended.stderr.contains("did you mean SELVEDGE_PROVIDER?"), "{}", ended.stderr);
}
