//! The comparison, from made-up samples and against an installed MPI.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

const COMPARE: &str = env!("CARGO_BIN_EXE_selvedge-compare");
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1.json");

/// Standard output with single spaces, or on failure standard error.
fn compare(out: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(COMPARE).args(arguments).arg("--out").arg(out).output().unwrap();
    let words: Vec<_> = str::from_utf8(&output.stdout).unwrap().split_whitespace().collect();
    if output.status.success() { Ok(words.join(" ")) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn saved_samples_give_the_table_and_the_plots() {
    let out = tempfile::tempdir().unwrap();
    let text = compare(out.path(), &["--from", STORED]).unwrap();
    for words in [
        "alltoall (shm, 2 ranks, shared buffers)",
        "| 8 B | 1.00 | 50% | 8.00 | 0% | a<b>&c | 5 | 8.00 |",
        "| 4 KiB | 4.00 | - | 2.00 | - | other | 1 | 0.50 |",
        "no samples at 64 KiB other took over 20 s geometric mean 2.00; worst 0.50, at 4 KiB",
        "barrier (tcp, 2 ranks, C ABI, cores far apart)",
        "| no data | 3.00 | 100% | 9.00 | - | other | 1 | 3.00 |",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    for (plot, words) in [("latency", "a&lt;b&gt;&amp;c"), ("bandwidth", "GB/s"), ("speedup", "alltoall: 2.00×")] {
        let picture = fs::read_to_string(out.path().join(format!("{plot}.svg"))).unwrap();
        assert!(picture.contains(words) && !picture.contains("<b>") && picture.ends_with("</svg>\n"), "{plot}");
    }
    let brief = compare(out.path(), &["--from", STORED, "--brief"]).unwrap();
    assert!(brief.contains("buffers) | 1.00 | 8.00 | 8.00 | 4.00 | 2.00 | **0.50** | 2.00 |"), "{brief}");
    assert!(compare(out.path(), &["--from", STORED, STORED]).unwrap().contains("a<b>&c | 10 | 8.00"));
}

#[test]
fn samples_that_the_first_release_wrote_give_the_table_that_it_printed() {
    let (out, file) = (tempfile::tempdir().unwrap(), STORED.replace("version-1", "written-by-0.1.0"));
    let text = compare(out.path(), &["--from", &file]).unwrap();
    assert!(text.contains("| 4 KiB | 1.43 | 2% | 2.19 | 52% | openmpi-4.1.4 | 2 | 1.53 |"), "{text}");
    assert!(text.contains("geometric mean 1.14; worst 0.85, at 8 B"), "{text}");
}

#[test]
fn samples_of_a_later_format_are_refused() {
    let out = tempfile::tempdir().unwrap();
    let file = out.path().join("later.json");
    fs::write(&file, r#"{"format_version": 2}"#).unwrap();
    assert!(compare(out.path(), &["--from", file.to_str().unwrap()]).unwrap_err().contains("format_version is 2"));
}

#[test]
fn a_real_peer_is_timed_and_one_that_fails_is_named() {
    let selvedge = Path::new(COMPARE).with_file_name("selvedge");
    let lack = match Command::new("mpicc.mpich").arg("-show").output() {
        _ if !selvedge.exists() => Some("the selvedge command is not built"),
        found => found.err().map(|_| "Debian's libmpich-dev is not installed"),
    };
    if let Some(lack) = lack {
        assert!(std::env::var("SELVEDGE_REQUIRE_ALL").as_deref() != Ok("1"), "{lack}");
        return writeln!(std::io::stderr(), "skipped: {lack}").unwrap();
    }
    let out = tempfile::tempdir().unwrap();
    let listed = compare(out.path(), &["--list"]).unwrap();
    let mpich = listed.split(' ').find(|name| name.starts_with("mpich-")).unwrap();
    let only = format!("{mpich},broken");
    let mut arguments = vec!["alltoall", "--sizes", "4k", "--rounds", "1", "--budget-ms", "1", "--timeout", "60"];
    arguments.extend(["--selvedge", selvedge.to_str().unwrap(), "--only", &only, "--append"]);
    arguments.extend(["--peer", "broken", "mpicc.mpich", "false"]);
    compare(out.path(), &arguments).unwrap();
    let text = compare(out.path(), &arguments).unwrap();
    assert!(text.contains("| 4 KiB |") && text.contains(&format!("| {mpich} | 2 |")), "{text}");
    assert!(text.contains("broken failed") && text.contains("peers timed: 1"), "{text}");
    let saved = out.path().join("samples.json");
    assert_eq!(compare(out.path(), &["--from", saved.to_str().unwrap()]).unwrap(), text);
}
