//! Real jobs under `selvedge run`: what the user is told when they go wrong, and what they leave behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use selvedge::testing;
use tempfile::TempDir;

use crate::inputs::{numbers, system_sort};
use crate::patience::wait_until;

const SELVEDGE: &str = env!("CARGO_BIN_EXE_selvedge");
const NO_LIBFABRIC: (&str, &str) = ("SELVEDGE_LIBFABRIC", "/missing/libfabric.so.1");

/// `cargo test` builds the examples, but `cargo test --test sort` does not.
static SORT: LazyLock<PathBuf> = LazyLock::new(|| {
    let example = Path::new(SELVEDGE).with_file_name("examples/sort");
    if !example.exists() {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let built = Command::new(env!("CARGO")).args(["build", "--example", "sort", "--profile", profile]).status();
        assert!(built.unwrap().success());
    }
    example
});

/// A folder that holds the file `in`.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), numbers((0..10_000).map(|value| value * 7919 % 10_007))).unwrap();
    folder
}

fn selvedge(folder: &TempDir, arguments: &str) -> Command {
    // The tests themselves may run under nohup.
    let mut command = Command::new("env");
    let word = |word| if word == "SORT" { SORT.as_path() } else { Path::new(word) };
    command.args(["--default-signal", SELVEDGE]).args(arguments.split_whitespace().map(word));
    command.current_dir(folder).env("TMPDIR", folder.path()).env("SELVEDGE_TIMEOUT", "60").env_remove("FI_PROVIDER");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

/// A launcher, which a failing test does not leave running.
struct Running(Child);

impl Running {
    /// Its exit code and what it wrote to standard error.
    fn finish(mut self) -> (Option<i32>, String) {
        wait_until("the job ends", || self.0.try_wait().unwrap().is_some());
        (self.0.wait().unwrap().code(), std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn finish(command: &mut Command) -> (Option<i32>, String) {
    Running(command.spawn().unwrap()).finish()
}

#[track_caller]
fn assert_refused(command: &mut Command, complaints: &[&str]) {
    let (code, said) = finish(command);
    assert!(code.is_some_and(|code| code != 0), "{code:?}: {said}");
    assert!(complaints.iter().all(|complaint| said.contains(complaint)) && !said.contains("panicked"), "{said}");
}

#[test]
fn with_no_libfabric_one_node_sorts_and_tcp_says_what_to_install() {
    let folder = folder();
    assert_refused(
        selvedge(&folder, "run -n 3 --provider tcp SORT in out").envs([NO_LIBFABRIC]),
        &["cannot load libfabric", "apt install libfabric1"],
    );
    assert!(!folder.path().join("out").exists());
    assert_eq!(finish(selvedge(&folder, "run -n 3 SORT in out").envs([NO_LIBFABRIC])), (Some(0), String::new()));
    assert!(fs::read(folder.path().join("out")).unwrap() == system_sort(&folder.path().join("in")));
}

#[test]
fn started_alone_it_sorts_a_file_that_gives_no_length() {
    let (folder, input) = (folder(), Path::new("/proc/filesystems"));
    assert!(Command::new(&*SORT).arg(input).arg("alone").current_dir(&folder).status().unwrap().success());
    assert_eq!(finish(&mut selvedge(&folder, "run -n 3 SORT /proc/filesystems three")).0, Some(0));
    for output in ["alone", "three"] {
        assert_eq!(fs::read(folder.path().join(output)).unwrap(), system_sort(input));
    }
}

#[test]
fn a_wrong_option_or_provider_is_refused_before_anything_is_written() {
    let folder = folder();
    assert_refused(&mut selvedge(&folder, "run -n 2 --nodes many SORT in out"), &["--nodes", "whole number"]);
    assert_refused(&mut selvedge(&folder, "run -n 2 --algorithm quickest SORT in out"), &["quickest"]);
    assert_refused(&mut selvedge(&folder, "run -n 2 SORT in"), &["<OUTPUT>", "Usage"]);
    if !testing::Path::Tcp.is_skipped() {
        let complaints = ["no provider named pigeon", "Providers available here", "tcp"];
        assert_refused(&mut selvedge(&folder, "run -n 2 --provider pigeon SORT in out"), &complaints);
    }
    assert!(!folder.path().join("out").exists());
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let folder = folder();
    nix::unistd::mkfifo(&folder.path().join("pipe"), Mode::S_IRWXU).unwrap();
    for (files, complaint) in [
        ("absent out", "cannot read absent: No such file"),
        ("pipe out", "cannot read pipe: it must be a regular file"),
        (". out", "cannot read .: it must be a regular file"),
        ("in absent/out", "cannot write absent/out: No such file"),
        ("in pipe", "cannot write pipe: it must be a regular file"),
        ("in /dev/stderr", "cannot write /dev/stderr: it must be a regular file"),
    ] {
        assert_refused(&mut selvedge(&folder, &format!("run -n 3 SORT {files}")), &[complaint]);
    }
    assert!(!folder.path().join("out").exists());
}

/// The processes that run in `folder`, each with the value that it has of `variable`.
fn processes(folder: &TempDir, variable: &str) -> Vec<(Pid, Option<String>)> {
    let (folder, prefix) = (folder.path().canonicalize().unwrap(), format!("{variable}="));
    let describe = |process: PathBuf| {
        let pid = Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?);
        fs::read_link(process.join("cwd")).ok().filter(|cwd| *cwd == folder)?;
        let variables = String::from_utf8_lossy(&fs::read(process.join("environ")).ok()?).into_owned();
        Some((pid, variables.split('\0').find_map(|pair| pair.strip_prefix(&prefix)).map(String::from)))
    };
    fs::read_dir("/proc").unwrap().filter_map(|entry| describe(entry.ok()?.path())).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().to_string_lossy().into());
    names.collect()
}

/// Disturbs a job of three ranks that has joined and cannot end by itself, and checks that nothing of it is left.
fn disturb(flags: &str, disturbance: impl FnOnce(Pid, Pid)) -> (Option<i32>, String) {
    let folder = folder();
    // Seconds of work, so that rank 1 is stopped long before the end. The others then wait for it.
    fs::write(folder.path().join("in"), vec![b'\n'; 64 << 20]).unwrap();
    let job = Running(selvedge(&folder, &format!("run -n 3 --grace 0.5 {flags} SORT in out")).spawn().unwrap());
    wait_until("the job has joined", || folder.path().join("out").exists());
    let (rank_1, _) = processes(&folder, "PMI_RANK").into_iter().find(|found| found.1.as_deref() == Some("1")).unwrap();
    kill(rank_1, Signal::SIGSTOP).unwrap();

    let id = processes(&folder, "SELVEDGE_JOB_ID").into_iter().find_map(|found| found.1).unwrap();
    let shared_files = || names_in(Path::new("/dev/shm")).iter().filter(|name| name.contains(&id)).count();
    assert_eq!(shared_files(), if flags == "--provider shm" { 3 } else { 0 });
    disturbance(Pid::from_raw(job.0.id() as i32), rank_1);
    let ended = job.finish();

    wait_until("the job's processes are gone", || processes(&folder, "PMI_RANK").is_empty());
    assert_eq!(shared_files(), 0);
    assert_eq!(names_in(folder.path()).len(), 2, "only `in` and `out` may remain");
    ended
}

fn every_lane() -> &'static [&'static str] {
    if testing::Path::Tcp.is_skipped() { &[""] } else { &["", "--provider tcp", "--provider shm", "--nodes 2"] }
}

#[test]
fn ctrl_c_in_the_middle_leaves_no_process_or_file() {
    for flags in every_lane() {
        let (code, said) = disturb(flags, |launcher, _| kill(launcher, Signal::SIGINT).unwrap());
        assert_eq!(code, Some(130), "{flags}: {said}");
    }
}

#[test]
fn a_rank_that_dies_in_the_middle_is_named_and_the_job_ends() {
    for flags in every_lane() {
        let (code, said) = disturb(flags, |_, rank_1| kill(rank_1, Signal::SIGKILL).unwrap());
        assert!(code == Some(137) && said.contains("selvedge: rank 1 was killed by signal 9"), "{flags}: {said}");
    }
}
