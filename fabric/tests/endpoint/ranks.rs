//! Runs the calling test in several processes, each with an endpoint that knows the others.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use selvedge_fabric::Rank;
use selvedge_fabric::endpoint::*;
use selvedge_fabric::ofi::{self, Choice, OpenError, OpenOptions};

/// Generous, because the verbs tests run under emulation.
const DEADLINE: Duration = Duration::from_secs(200);
const RANK_VARIABLE: &str = "ENDPOINT_TEST_RANK";
const FOLDER_VARIABLE: &str = "ENDPOINT_TEST_FOLDER";

/// A request for a job of one rank.
pub fn request(provider: &str) -> OpenOptions {
    OpenOptions {
        ports: selvedge_topo::rdma_ports().iter().map(|port| (port.device.clone(), port.is_usable())).collect(),
        library: env::var_os("SELVEDGE_LIBFABRIC").map(PathBuf::from),
        provider: Some(provider.to_owned()),
        job_id: format!("{:x}", fastrand::u64(..)),
        size: 1,
        ..OpenOptions::default()
    }
}

/// Opens an endpoint, or reports the test as skipped if the library or the provider is not installed.
pub fn open_or_skip(request: &OpenOptions) -> Option<(Box<dyn Endpoint>, Choice)> {
    let error = match ofi::open(request) {
        Ok(opened) => return Some(opened),
        Err(error) => error,
    };
    let missing = matches!(error, OpenError::Library(_)) || error.to_string().contains("has no provider named");
    assert!(missing && env::var_os("SELVEDGE_REQUIRE_ALL").is_none_or(|all| all != "1"), "{error}");
    println!("skipped: {error}");
    None
}

/// In a process of [`in_processes`], runs `body` with its rank and the folder that they share. Otherwise starts them.
pub fn in_processes(count: u32, variables: &[(&str, &str)], body: impl FnOnce(Rank, PathBuf)) {
    if let (Ok(rank), Some(folder)) = (env::var(RANK_VARIABLE), env::var_os(FOLDER_VARIABLE)) {
        body(rank.parse().unwrap(), PathBuf::from(&folder));
        return fs::write(PathBuf::from(folder).join(format!("passed-{rank}")), "").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let test = thread::current().name().unwrap().to_owned();
    let start = |rank: Rank| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&test, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command.envs(ofi::job_environment(&folder.path().to_string_lossy(), count)).envs(variables.iter().copied());
        command.env(RANK_VARIABLE, rank.to_string()).env(FOLDER_VARIABLE, folder.path());
        Running(command.spawn().unwrap())
    };
    let mut running: Vec<_> = (0..count).map(start).enumerate().collect();
    let deadline = Instant::now() + DEADLINE;
    while !running.is_empty() {
        assert!(Instant::now() < deadline, "the ranks did not finish");
        thread::sleep(Duration::from_millis(10));
        running.retain_mut(|(rank, process)| {
            let Some(status) = process.0.try_wait().unwrap() else { return true };
            assert!(status.success() && folder.path().join(format!("passed-{rank}")).exists(), "rank {rank}: {status}");
            false
        });
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It may have exited already.
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Job {
    pub provider: &'static str,
    pub size: u32,
    pub strict: bool,
    /// Dealt to the ranks in turn.
    pub devices: &'static [&'static str],
    pub variables: &'static [(&'static str, &'static str)],
}

impl Job {
    pub fn on(provider: &'static str) -> Self {
        Self { provider, size: 4, strict: false, devices: &[], variables: &[] }
    }

    pub fn run(self, body: impl FnOnce(&mut Process)) {
        in_processes(self.size, self.variables, |rank, folder| {
            let job_key =
                folder.as_os_str().as_encoded_bytes().iter().fold(0, |key: u128, &byte| key << 8 | u128::from(byte));
            let request = OpenOptions {
                device: self.devices.iter().cycle().nth(rank as usize).map(|&device| device.to_owned()),
                job_id: format!("{:x}", job_key as u64),
                job_key,
                rank,
                size: self.size,
                strict: self.strict,
                remote_access: Some(true),
                ..request(self.provider)
            };
            let Some((endpoint, choice)) = open_or_skip(&request) else { return };
            assert_eq!(choice.remote_access, choice.provider != "shm", "{choice:?}");
            let mut process = Process::new(endpoint, choice, &request, folder);
            for (peer, address) in process.gather(process.endpoint.address().to_vec()).iter().enumerate().rev() {
                process.endpoint.add_peer(peer as Rank, address).unwrap();
            }
            process.barrier();
            body(&mut process);
            // Closing first could lose sends that have completed.
            process.barrier();
        });
    }
}

/// One rank of a job.
pub struct Process {
    pub endpoint: Box<dyn Endpoint>,
    pub choice: Choice,
    pub rank: Rank,
    pub size: u32,
    /// Completions that no one has taken yet.
    pub done: Vec<Completion>,
    folder: PathBuf,
    gathers: u32,
    deadline: Instant,
}

impl Process {
    pub fn new(endpoint: Box<dyn Endpoint>, choice: Choice, request: &OpenOptions, folder: PathBuf) -> Self {
        let (rank, size, deadline) = (request.rank, request.size, Instant::now() + DEADLINE);
        Self { endpoint, choice, rank, size, done: Vec::with_capacity(4096), folder, gathers: 0, deadline }
    }

    pub fn next(&self) -> Rank {
        (self.rank + 1) % self.size
    }

    pub fn previous(&self) -> Rank {
        (self.rank + self.size - 1) % self.size
    }

    pub fn progress(&mut self) {
        assert!(Instant::now() < self.deadline, "rank {} is stuck", self.rank);
        let before = self.done.len();
        self.endpoint.poll(&mut self.done).unwrap();
        assert!(self.done.len() - before <= 64);
        if self.done.len() == before {
            thread::yield_now();
        }
    }

    /// Repeats `post` until it is accepted.
    pub fn post(&mut self, mut post: impl FnMut(&mut dyn Endpoint) -> Result<Post, EndpointError>) {
        while post(&mut *self.endpoint).unwrap() == Post::Retry {
            self.progress();
        }
    }

    pub fn wait(&mut self, token: u64) -> Result<usize, EndpointError> {
        loop {
            match self.done.iter().position(|completion| completion.token == token) {
                Some(index) => return self.done.swap_remove(index).outcome,
                None => self.progress(),
            }
        }
    }

    /// Every rank's bytes, by way of files. The endpoint is polled meanwhile.
    pub fn gather(&mut self, mine: Vec<u8>) -> Vec<Vec<u8>> {
        self.gathers += 1;
        let stem = self.folder.join(format!("gather-{}", self.gathers));
        let file = |rank: Rank| stem.with_extension(rank.to_string());
        let draft = stem.with_extension(format!("draft{}", self.rank));
        fs::write(&draft, mine).and_then(|()| fs::rename(&draft, file(self.rank))).unwrap();
        let size = self.size;
        let read = |rank| loop {
            match fs::read(file(rank)) {
                Ok(bytes) => return bytes,
                Err(_) => self.progress(),
            }
            thread::sleep(Duration::from_micros(200));
        };

        (0..size).map(read).collect()
    }

    pub fn barrier(&mut self) {
        self.gather(Vec::new());
    }

    /// Registers `bytes`, which are never freed, so that a failed test frees nothing that the network holds.
    pub fn buffer(&mut self, bytes: Vec<u8>) -> Buffer {
        let bytes = bytes.leak();
        let (base, len) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: the bytes are leaked.
        Buffer { registration: unsafe { self.endpoint.register(base, len, Access::ReadWrite) }.unwrap(), base }
    }

    pub fn send(&mut self, peer: Rank, tag: u64, data: Registered, token: u64) {
        // SAFETY: the tests leave their buffers mapped, and wait for the token before they touch them.
        self.post(|endpoint| unsafe { endpoint.send(peer, tag, data, token) });
    }

    pub fn recv(&mut self, tag: u64, into: Registered, token: u64) {
        // SAFETY: as in `send`.
        self.post(|endpoint| unsafe { endpoint.recv(tag, into, token) });
    }
}

pub struct Buffer {
    pub registration: Registration,
    base: *mut u8,
}

impl Buffer {
    pub fn part(&self, offset: usize, len: usize) -> Registered {
        self.registration.slice(self.base.wrapping_add(offset), len).unwrap()
    }

    /// No receive may be posted on this part.
    pub fn read(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the part lies in leaked memory, which the network is not writing.
        unsafe { std::slice::from_raw_parts(self.part(offset, len).start(), len) }
    }
}
