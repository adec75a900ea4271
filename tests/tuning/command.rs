//! `selvedge tune`, and the other subcommands under a tuning file.

use std::fs;
use std::path::Path;
use std::process::Command;

use selvedge::testing;
use selvedge::tuning::Tuning;
use selvedge_coll::select::Collective;
use serde_json::Value;

use crate::STORED;

/// Standard output, or on failure standard error. It runs in `folder`.
fn selvedge(folder: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    command.args(arguments.split(' ')).current_dir(folder).env("SELVEDGE_BIND", "none").env("SELVEDGE_TIMEOUT", "60");
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stderr.contains("no entry"), "{stderr}");
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

fn folder_with(text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t.toml"), text).unwrap();
    folder
}

#[test]
fn tune_measures_every_algorithm_and_adds_an_entry_that_the_same_job_then_finds() {
    for (path, job) in [(testing::Path::NodeLane, "-n 3"), (testing::Path::TwoNodes, "-n 3 --nodes 2")] {
        if path.is_skipped() {
            continue;
        }
        let folder = folder_with(STORED);
        let report = selvedge(folder.path(), &format!("tune {job} --sizes 20k,12 --budget-ms 1 -o t.toml --json"));
        let report: Value = serde_json::from_str(&report.unwrap()).unwrap();
        for (collective, name) in Collective::ALL.into_iter().filter(|(one, _)| one.algorithms().len() > 1) {
            let cells = || report["cells"].as_array().unwrap().iter();
            let case = if collective == Collective::Alltoallv { "alltoallv_bounded" } else { name };
            for algorithm in collective.algorithms() {
                let timed = |cell: &Value| cell["case"] == case && cell["forced_usec"][algorithm].as_f64() > Some(0.0);
                assert!(cells().any(timed), "{name} {algorithm}");
            }
        }
        let entries = Tuning::read(&folder.path().join("t.toml")).unwrap().entries;
        assert_eq!(entries[..3], Tuning::parse(STORED.as_bytes()).unwrap().entries);
        assert_eq!((entries.len(), entries[3].shape.to_string().as_str()), (4, report["job"].as_str().unwrap()));
        let check =
            selvedge(folder.path(), &format!("tune alltoall {job} --sizes 8 --budget-ms 1 --check --tuning t.toml"));
        assert!(check.unwrap().contains("of 1 cells"));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn tuning_one_collective_again_keeps_the_rules_of_the_others() {
    let folder = folder_with("format_version = 1");
    let (file, tune) = (folder.path().join("t.toml"), "tune alltoallv -n 2 --sizes 8 --budget-ms 1 -o t.toml");
    selvedge(folder.path(), tune).unwrap();
    let mut tuning = Tuning::read(&file).unwrap();
    tuning.entries[0].rules = Default::default();
    let rules = "scan = { 8 = 'pairwise' }\nalltoallv = { any = 'windowed:77', 8 = 'bruck' }";
    fs::write(&file, tuning.to_string() + rules).unwrap();
    selvedge(folder.path(), tune).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.contains("8 = \"pairwise\"") && text.contains("8 = \"bruck\"") && !text.contains(":77"), "{text}");
}

#[test]
fn explain_follows_the_file_and_says_so() {
    let folder = folder_with(STORED);
    for (arguments, choice, entry) in [
        ("alltoall -n 4 --size 64", "bruck, as the tuning file says", "for 4 ranks on one node, over shared memory"),
        ("alltoall -n 4 --size 1k", "direct, the cheapest", "for 4 ranks"),
        ("alltoall -n 4 --size 64 --algorithm linear", "linear, as forced", "for 4 ranks"),
        ("alltoall -n 5 --size 64", "direct, the cheapest", "no entry"),
        ("alltoall -n 4 --size 64 --provider tcp", "direct, the cheapest", "no entry"),
        ("allreduce -n 4 --reproducible", "the cheapest", "for 4 ranks"),
        ("alltoallv -n 7 --per-node 5", "hierarchical, as the tuning", "3 to a CPU, over verbs;ofi_rxm"),
        ("alltoallv -n 7 --per-node 5 --unbounded", "windowed, as the tuning", "for 7 ranks"),
    ] {
        let text = selvedge(folder.path(), &format!("explain {arguments} --tuning t.toml")).unwrap();
        assert!(text.contains(choice) && text.contains(entry), "{arguments}: {text}");
    }
}

#[test]
fn what_is_wrong_is_said_once_before_any_rank_starts() {
    let broken = STORED.replace("\"ring\"", "\"rink\"");
    let folder = folder_with(&broken);
    for (arguments, words) in [
        ("run -n 2 --tuning t.toml true", "tuning file t.toml, line 9: allreduce has no algorithm `rink`"),
        ("explain alltoall -n 2 --tuning t.toml", "t.toml, line 9"),
        ("tune -n 2 -o t.toml", "t.toml, line 9"),
        ("bench barrier -n 2 --tuning missing.toml", "cannot read the tuning file missing.toml"),
        ("tune -n 2 -o missing/t.toml", "cannot write missing/t.toml"),
        ("tune -n 2 -o .", "not an ordinary file"),
        ("tune -n 2 pingpong", "no algorithms of its own"),
        ("tune -n 2 --sizes 6", "multiples of 4"),
        ("tune", "nothing to tune on one rank"),
    ] {
        let message = selvedge(folder.path(), arguments).unwrap_err();
        assert!(message.contains(words) && message.lines().count() == 1, "{arguments}: {message}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("t.toml")).unwrap(), broken);
}
