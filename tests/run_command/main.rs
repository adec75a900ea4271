//! `selvedge run` as a user meets it, with shell scripts for ranks.

mod mpiexec;
#[path = "../support/patience.rs"]
mod patience;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use patience::wait_until;

const SELVEDGE: &str = env!("CARGO_BIN_EXE_selvedge");

/// Makes a file as libfabric's shm provider would, starts a child, and prints the file and both process ids.
const UNTIDY: &str = "file=/dev/shm/selvedge-$SELVEDGE_JOB_ID-$PMI_RANK; : >$file; sleep 100 & echo $file $$ $!";

fn run(flags: &str, script: &str) -> Command {
    // The tests themselves may run under nohup.
    let mut command = Command::new("env");
    command.args(["--default-signal", SELVEDGE, "run"]).args(flags.split_whitespace()).args(["bash", "-c", script]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ended {
    fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort();
        lines
    }
}

/// A launcher, which a failing test does not leave running.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    fn lines(&mut self) -> Lines<BufReader<ChildStdout>> {
        BufReader::new(self.0.stdout.take().unwrap()).lines()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    fn finish(mut self) -> Ended {
        fn read(pipe: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<String> {
            std::thread::spawn(|| pipe.map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default())
        }
        let (stdout, stderr) = (read(self.0.stdout.take()), read(self.0.stderr.take()));
        wait_until("the launcher ends", || self.0.try_wait().unwrap().is_some());
        Ended { code: self.0.wait().unwrap().code(), stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn finish(command: &mut Command) -> Ended {
    Running::start(command).finish()
}

/// A process's state as `ps` gives it; `Z` also if it is gone.
fn state(pid: &str) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).unwrap_or('Z')
}

/// Checks a line that [`UNTIDY`] printed.
fn assert_tidied(line: &str) {
    let [file, rank, child] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line:?}") };
    wait_until(&format!("{line} are gone"), || !Path::new(file).exists() && state(rank) == 'Z' && state(child) == 'Z');
}

#[test]
fn many_ranks_start_under_a_low_limit_on_open_files() {
    let script = format!("ulimit -Sn 64; '{SELVEDGE}' run -n 300 sh -c 'echo $PMI_RANK $PMI_SIZE $IPATH_NO_BACKTRACE'");
    let ended = finish(&mut run("-n 1 --bind none", &script));
    let mut expected: Vec<_> = (0..300).map(|rank| format!("{rank} 300 1")).collect();
    expected.sort();
    assert_eq!(ended.sorted_lines(), expected, "{}", ended.stderr);
    assert_eq!(ended.code, Some(0));
}

#[test]
fn lines_stay_whole_and_can_be_labelled() {
    let script = r#"for i in {1..200}; do printf "$PMI_RANK%05000d" 0; printf "$PMI_RANK\n"; done
        printf "end$PMI_RANK"; echo "error$PMI_RANK" >&2"#;
    let ended = finish(&mut run("-n 3 --label", script));
    for rank in 0..3 {
        let mut expected = vec![format!("[{rank}] {rank}{}{rank}", "0".repeat(5000)); 200];
        expected.push(format!("[{rank}] end{rank}"));
        assert!(ended.stdout.lines().filter(|line| line.starts_with(&format!("[{rank}] "))).eq(&expected));
        assert!(ended.stderr.contains(&format!("[{rank}] error{rank}\n")));
    }
    assert_eq!(ended.stdout.lines().count(), 3 * 201);
}

#[test]
fn input_goes_to_rank_0_and_its_output_is_unchanged() {
    let input = format!("a\0b\r\n{}", "x".repeat(3 << 20));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    let script = "if ((PMI_RANK)); then ! read -r; else cat; fi";
    let ended = finish(run("-n 3", script).stdin(file.reopen().unwrap()));
    assert!(ended.code == Some(0) && ended.stdout == input, "{}", ended.stderr);
}

#[test]
fn a_terminal_is_read_by_rank_0_and_ctrl_c_ends_the_job() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = Command::new("setsid");
    command.args(["--ctty", SELVEDGE, "run", "-n", "2", "sh", "-c", "read word && echo $PMI_RANK $word; sleep 100"]);
    let mut job = Running::start(command.stdin(terminal.slave).stdout(Stdio::piped()).stderr(Stdio::null()));
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"hello\n").unwrap();
    assert_eq!(job.lines().next().unwrap().unwrap(), "0 hello");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(job.finish().code, Some(130));
}

#[test]
fn a_failed_rank_is_named_and_the_rest_are_ended_even_if_they_resist() {
    let directory = tempfile::tempdir().unwrap();
    let script = format!(
        "trap '' TERM; {UNTIDY}; : >$PMI_RANK; ((PMI_RANK == 1)) || wait
        until [[ -e 0 && -e 2 ]]; do sleep 0.01; done; exit 42"
    );
    let ended = finish(run("-n 3 --grace 0.1", &script).current_dir(&directory));
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(42), "selvedge: rank 1 exited with status 42\n"));
    assert_eq!(ended.stdout.lines().inspect(|line| assert_tidied(line)).count(), 3);
}

#[test]
fn the_culprit_is_blamed_though_a_survivor_exits_first() {
    // Rank 1 leaves the job, which fails rank 0's fence, and ends only once rank 0 has.
    for (ending, code, verdict) in
        [("kill -KILL $$", 137, "was killed by signal 9"), ("exit 7", 7, "exited with status 7")]
    {
        let directory = tempfile::tempdir().unwrap();
        let script = format!(
            r#"if ((PMI_RANK == 0)); then
                echo $$ >pid; echo cmd=barrier_in >&$PMI_FD; read -ru $PMI_FD; echo "$REPLY" >&2; exit 1
            fi
            exec {{PMI_FD}}>&-
            until grep -qs ') Z' "/proc/$(cat pid 2>/dev/null)/stat"; do sleep 0.01; done; sleep 0.05; {ending}"#
        );
        let ended = finish(run("-n 2 --grace 50", &script).current_dir(&directory));
        assert_eq!(ended.code, Some(code), "{}", ended.stderr);
        assert!(ended.stderr.contains("rank_1_has_exited_or_left"), "{}", ended.stderr);
        assert!(ended.stderr.contains(&format!("selvedge: rank 1 {verdict}")), "{}", ended.stderr);
    }
}

#[test]
fn ranks_that_follow_a_culprit_leave_it_one_error_and_its_status() {
    // The others blame rank 1, each with an error that is its own number in hexadecimal, and abort. It outlasts the grace time.
    let followers = r#"if ((PMI_RANK != 1)); then
            until [[ -e left ]]; do sleep 0.01; done
            printf "cmd=selvedge_blame rank=1 error=3$PMI_RANK\ncmd=abort exitcode=16\n" >&$PMI_FD; exit 16
        fi; echo cmd=selvedge_left >&$PMI_FD; touch left; sleep 0.5"#;
    let early = "rank 1 had exited with status 0, without calling finish or MPI_Finalize";
    for (status, code, verdict) in [
        (3, 3, "rank 1 exited with status 3".into()),
        (0, 16, format!("the job failed because of rank 1\nselvedge: {early}")),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let ended = finish(run("-n 4 --grace 100ms", &format!("{followers}; exit {status}")).current_dir(&directory));
        assert_eq!((ended.code, ended.stderr), (Some(code), format!("selvedge: 0\nselvedge: {verdict}\n")));
    }
}

#[test]
fn a_job_that_is_stuck_in_joining_says_who_is_missing() {
    let script = format!("((PMI_RANK == 1)) && exec sleep 100; exec '{SELVEDGE}' bench barrier");
    let mut job = Running::start(run("-n 2", &script).env("SELVEDGE_STALL_REPORT", "100ms"));
    let report = BufReader::new(job.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(report, "selvedge: stall: joining the job waits for rank 1, which did not call init or MPI_Init yet");
}

#[test]
fn a_rank_that_ends_without_joining_is_blamed() {
    let ended = finish(&mut run("-n 2", &format!("((PMI_RANK == 1)) || exec '{SELVEDGE}' bench barrier")));
    assert_eq!(
        (ended.code, ended.stderr.lines().last()),
        (Some(1), Some("selvedge: the job failed because of rank 1"))
    );
}

#[test]
fn survivors_can_be_left_running() {
    let ended = finish(&mut run("-n 2 --keep-going --grace 0", "((PMI_RANK)) || exit 3; sleep 0.5; echo survived"));
    assert_eq!((ended.code, ended.stdout.as_str()), (Some(3), "survived\n"));
    assert!(ended.stderr.starts_with("selvedge: rank 0 exited with status 3; leaving"), "{}", ended.stderr);
}

#[test]
fn nothing_is_left_behind_however_the_launcher_ends() {
    use Signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
    for (signal, code) in [(SIGINT, Some(130)), (SIGTERM, Some(143)), (SIGHUP, Some(129)), (SIGKILL, None)] {
        let mut job = Running::start(&mut run("-n 3", &format!("{UNTIDY}; wait")));
        let lines: Vec<_> = job.lines().take(3).map(Result::unwrap).collect();
        assert!(lines.iter().all(|line| Path::new(line.split(' ').next().unwrap()).exists()));
        job.signal(signal);
        assert_eq!(job.finish().code, code);
        lines.iter().for_each(|line| assert_tidied(line));
    }
    let ended = finish(&mut run("-n 1", UNTIDY));
    assert_eq!(ended.code, Some(0));
    assert_tidied(ended.stdout.trim());
}

#[test]
fn signals_reach_the_ranks() {
    let script =
        "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo $$; while :; do read -ru $PMI_FD -t 0.05; done";
    let mut job = Running::start(&mut run("-n 2 --grace 50", script));
    let mut lines = job.lines().map(Result::unwrap);
    let pids: Vec<_> = lines.by_ref().take(2).collect();
    job.signal(Signal::SIGTSTP);
    wait_until("all stop", || pids.iter().chain([&job.0.id().to_string()]).all(|pid| state(pid) == 'T'));
    job.signal(Signal::SIGCONT);
    for (signal, answer) in [(Signal::SIGUSR1, "usr1"), (Signal::SIGTERM, "term")] {
        job.signal(signal);
        assert_eq!(lines.by_ref().take(2).collect::<Vec<_>>(), [answer; 2]);
    }
    assert_eq!(job.finish().code, Some(143));
}

#[test]
fn output_that_is_unread_closed_or_unwritable_never_hangs_the_job() {
    let mut unread = Running::start(&mut run("-n 2", "exec yes"));
    let mut lines = unread.lines();
    lines.next();
    unread.signal(Signal::SIGTERM);
    assert_eq!(unread.finish().code, Some(143));

    let mut closed = Running::start(&mut run("-n 2", "exec yes"));
    closed.lines().next();
    assert_eq!(closed.finish().code, Some(128 + Signal::SIGPIPE as i32));

    let full = finish(run("-n 1", "echo result").stdout(File::create("/dev/full").unwrap()));
    assert!(full.code == Some(1) && full.stderr.contains("No space left"), "{}", full.stderr);
}

#[test]
fn flags_reach_the_ranks_as_variables() {
    let script =
        "echo $SELVEDGE_PROVIDER $SELVEDGE_NODES $SELVEDGE_REQUIRE_RDMA $SELVEDGE_TIMEOUT ${FI_PROVIDER-unset}";
    let mut command = run("-n 2 --provider tcp --nodes 2 --require-rdma --", script);
    let ended = finish(command.env("SELVEDGE_TIMEOUT", "9").env("SELVEDGE_NODES", "5").env("FI_PROVIDER", "verbs"));
    assert_eq!(ended.sorted_lines(), ["tcp 2 on 9 unset"; 2]);

    let ended =
        finish(Command::new(SELVEDGE).args("run -n 1 printf %s -n --help --".split(' ')).stdout(Stdio::piped()));
    assert_eq!(ended.stdout, "-n--help--");
}

#[test]
fn a_wrong_option_or_program_is_refused_before_any_rank_runs() {
    for (flags, code, complaint) in [
        ("-n 0", 1, "0"),
        ("-n 0 --bind none", 1, "not 0"),
        ("-n 99999999 --bind none", 1, "99999999"),
        ("-n 2 --shm sometimes", 1, "--shm: expected auto, on or off"),
        ("-n 2 --cpus-per-rank 100000", 1, "100000"),
        ("-n 2 --algorithm quickest", 1, "not `quickest`"),
        ("-n 2 --provder tcp", 2, "--provder"),
        ("-n 2 no-such-program", 127, "`no-such-program`"),
        ("-n 2 /dev/null", 126, "Permission denied"),
    ] {
        let ended = finish(&mut run(flags, "echo started"));
        assert_eq!((ended.code, ended.stdout.as_str()), (Some(code), ""), "{flags}");
        assert!(ended.stderr.contains(complaint), "{flags}: {}", ended.stderr);
    }
    let ended = finish(run("-n 1", "echo started").env("SELVEDGE_STRICT", "very"));
    assert!(ended.stdout.is_empty() && ended.stderr.contains("SELVEDGE_STRICT"));
}

#[test]
fn a_bare_algorithm_applies_to_every_collective_that_has_it() {
    let forced = |text| selvedge::Options::default().algorithm(text).settings().unwrap().to_string();
    assert!(["alltoall=bruck", "allgather=bruck"].iter().all(|item| forced("Bruck").contains(item)));
    assert_eq!(finish(&mut run("-n 2 --algorithm bruck", "true")).code, Some(0));
}

#[test]
fn ranks_run_where_the_report_says() {
    let script = r#"echo "rank $PMI_RANK: cpus $(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status), ""#;
    for bind in ["core", "none"] {
        let ended = finish(&mut run(&format!("-n 2 --report-bindings --bind {bind}"), script));
        let lines = ended.sorted_lines();
        assert!(lines.len() == 2 && lines.iter().all(|line| ended.stderr.contains(line)), "{lines:?} {}", ended.stderr);
        let shared = lines[0].split_once(':').unwrap().1 == lines[1].split_once(':').unwrap().1;
        assert_eq!(shared, bind == "none" || selvedge_topo::CpuSet::inherited().len() == 1);
    }
}
