//! The client of PMI-1, as served by `selvedge run`, MPICH's and Intel's `mpiexec`, and `srun --mpi=pmi2`.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::libc;

use super::{Client, KeyOwner};
use crate::pmi_line::{Line, Lines};
use crate::readable::first_readable;
use crate::{Error, JOB_ID_VARIABLE};

/// A value travels in fragments of this size, in hexadecimal. Some servers limit a whole line to 1,024 bytes.
pub(super) const FRAGMENT_BYTES: usize = 384;

/// How long the launcher may take over a request that involves no other rank. Large jobs queue at one server.
const ANSWER_TIME: Duration = Duration::from_secs(300);

pub(super) struct Pmi1 {
    socket: UnixStream,
    lines: Lines,
    store_name: String,
    in_fence: bool,
}

impl Pmi1 {
    pub fn connect() -> Result<Self, Error> {
        Self::greet(take_descriptor()?)
    }

    fn greet(socket: UnixStream) -> Result<Self, Error> {
        const ACTION: &str = "accept this rank";
        let mut client = Self { socket, lines: Lines::default(), store_name: String::new(), in_fence: false };
        client.demand(ACTION, "cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let answer = client.demand(ACTION, "cmd=get_my_kvsname", "my_kvsname")?;
        client.store_name = answer.field("kvsname").ok_or_else(|| Error::launcher(ACTION, "it named no store"))?.into();
        Ok(client)
    }

    fn send(&mut self, action: &'static str, request: &str) -> Result<(), Error> {
        let sent = self.socket.write_all(format!("{request}\n").as_bytes());
        sent.map_err(|error| Error::launcher(action, format!("it has gone ({error})")))
    }

    /// The next answer, which must be `expected`, or `None` at the deadline.
    fn receive(&mut self, expected: &str, deadline: Option<Instant>) -> io::Result<Option<Line>> {
        loop {
            match self.lines.take().map_err(io::Error::other)? {
                Some(line) if line.command() == expected => return Ok(Some(line)),
                // The end of a fence that was abandoned.
                Some(line) if line.command() == "barrier_out" => continue,
                Some(line) => return Err(io::Error::other(format!("it answered {}, not {expected}", line.command()))),
                None if first_readable([self.socket.as_fd()], deadline)?.is_none() => return Ok(None),
                None => {}
            }
            let mut bytes = [0; 2048];
            match self.socket.read(&mut bytes)? {
                0 => return Err(io::Error::other("it has closed the connection")),
                count => self.lines.extend(&bytes[..count]),
            }
        }
    }

    fn ask(&mut self, action: &'static str, request: &str, expected: &str) -> Result<Line, Error> {
        self.send(action, request)?;
        self.receive(expected, Some(Instant::now() + ANSWER_TIME))
            .map_err(|error| Error::launcher(action, error))?
            .ok_or_else(|| Error::launcher(action, format!("it gave no answer in {ANSWER_TIME:?}")))
    }

    /// Like `ask`, for a request that may not be refused.
    fn demand(&mut self, action: &'static str, request: &str, expected: &str) -> Result<Line, Error> {
        let answer = self.ask(action, request, expected)?;
        answer.refusal().map_or(Ok(answer), |reason| Err(Error::launcher(action, reason)))
    }
}

/// Each fragment starts with a letter that says whether another follows, so that none is empty.
const MORE: &str = "m";
const LAST: &str = "z";

fn full_key(owner: KeyOwner, key: &str, fragment: usize) -> String {
    match owner {
        KeyOwner::Rank(rank) => format!("sv.{key}.{rank}.{fragment}"),
        KeyOwner::Anyone => format!("sv.{key}.any.{fragment}"),
    }
}

impl Client for Pmi1 {
    fn shares_keys(&self) -> bool {
        true
    }

    fn put(&mut self, owner: KeyOwner, key: &str, value: &[u8]) -> Result<(), Error> {
        let mut rest = value;
        for number in 0.. {
            let fragment;
            (fragment, rest) = rest.split_at(rest.len().min(FRAGMENT_BYTES));
            let mark = if rest.is_empty() { LAST } else { MORE };
            let (store, key, fragment) = (&self.store_name, full_key(owner, key, number), hex::encode(fragment));
            let request = format!("cmd=put kvsname={store} key={key} value={mark}{fragment}");
            self.demand("store a value", &request, "put_result")?;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn get(&mut self, owner: KeyOwner, key: &str) -> Result<Option<Vec<u8>>, Error> {
        const ACTION: &str = "look up a value";
        let mut value = Vec::new();
        for number in 0.. {
            let key = full_key(owner, key, number);
            let request = format!("cmd=get kvsname={} key={key}", self.store_name);
            let answer = self.ask(ACTION, &request, "get_result")?;
            if answer.refusal().is_some() {
                return Ok(None);
            }
            let text = answer.field("value").unwrap_or_default();
            let fragment =
                text.strip_prefix(MORE).or(text.strip_prefix(LAST)).and_then(|fragment| hex::decode(fragment).ok());
            value.extend(fragment.ok_or_else(|| Error::launcher(ACTION, format!("`{key}` is garbled")))?);
            if text.starts_with(LAST) {
                break;
            }
        }
        Ok(Some(value))
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        if !std::mem::replace(&mut self.in_fence, true) {
            self.send(super::FENCE_ACTION, "cmd=barrier_in")?;
        }
        Ok(())
    }

    fn wait_fence(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        if !self.in_fence {
            return Ok(true);
        }
        let answer = self.receive("barrier_out", deadline);
        let Some(answer) = answer.map_err(|error| Error::launcher(super::FENCE_ACTION, error))? else {
            return Ok(false);
        };
        self.in_fence = false;
        answer.refusal().map_or(Ok(true), |reason| Err(Error::launcher(super::FENCE_ACTION, reason)))
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.demand("release this rank", "cmd=finalize", "finalize_ack").map(drop)
    }

    fn abort(&mut self, code: i32, _message: &str) {
        // If the launcher has gone, exiting is all that is left to do.
        let _ = self.send("end the job", &format!("cmd=abort exitcode={code}"));
    }

    fn app_number(&mut self) -> Option<usize> {
        self.demand("tell the program's number", "cmd=get_appnum", "appnum").ok()?.field("appnum")?.parse().ok()
    }

    fn notify(&mut self, line: &str) -> bool {
        // The variable alone may be inherited from an outer job.
        let is_ours =
            std::env::var(JOB_ID_VARIABLE).is_ok_and(|job| !job.is_empty() && self.store_name.starts_with(&job));
        is_ours && self.send("take a notice", line).is_ok()
    }
}

/// Takes over the socket that `PMI_FD` names, and keeps it from this process's children.
fn take_descriptor() -> Result<UnixStream, Error> {
    let text = std::env::var("PMI_FD").unwrap_or_default();
    let not_ours = || Error::Inherited(format!("PMI_FD={text} is not a connection to a launcher"));
    let descriptor: RawFd = text.trim().parse().map_err(|_| not_ours())?;
    // SAFETY: reading a descriptor's flags harms nothing, whatever the number refers to.
    let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFD) };
    // In a rank's child the number is free, or reused for something opened since the exec. That is close-on-exec
    // if Rust opened it, which an inherited descriptor cannot be.
    let is_socket = std::fs::read_link(format!("/proc/self/fd/{descriptor}"))
        .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"));
    if flags != 0 || !is_socket {
        return Err(not_ours());
    }
    // SAFETY: the launcher left this socket for the process's one PMI client, and `Bootstrap::detect` comes here once.
    unsafe {
        libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(UnixStream::from_raw_fd(descriptor))
    }
}
