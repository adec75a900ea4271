//! One rank's process, from its start to its reaping.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpid, getppid};

use super::{App, Launch};
use crate::pmi_line::{Line, Lines};
use crate::{ALONE_VARIABLE, Error, JOB_ID_VARIABLE};

/// What the launcher holds open for each rank: its pidfd, its PMI socket and its two output pipes.
pub(super) const DESCRIPTORS: usize = 4;

/// A process that leads a group of its own, so that its children can be signalled with it.
///
/// It is reaped only when dropped. Until then its id cannot pass to another process, so signalling is safe.
struct Leader(Child);

impl Drop for Leader {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(super) struct RankProcess {
    leader: Leader,
    /// Becomes readable when the process has ended.
    pub pidfd: OwnedFd,
    pub socket: UnixStream,
    requests: Lines,
}

impl RankProcess {
    /// Starts the rank. Also returns the pipes of its standard output and error.
    pub fn spawn(
        launch: &Launch,
        app: &App,
        job: &str,
        rank: usize,
        stdin: Stdio,
    ) -> Result<(Self, [OwnedFd; 2]), Error> {
        Self::try_spawn(launch, app, job, rank, stdin).map_err(|cause| {
            let program = app.program.to_string_lossy();
            let overlooked = !program.contains('/') && std::path::Path::new(&app.program).is_file();
            let hint = if overlooked && cause.kind() == ErrorKind::NotFound { " (try ./ before it)" } else { "" };
            Error::System { action: format!("start `{program}`{hint} as rank {rank}"), cause }
        })
    }

    fn try_spawn(launch: &Launch, app: &App, job: &str, rank: usize, stdin: Stdio) -> io::Result<(Self, [OwnedFd; 2])> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let ((stdout, their_stdout), (stderr, their_stderr)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new(&app.program);
        command.args(&app.arguments).stdin(stdin).stdout(their_stdout).stderr(their_stderr).process_group(0);
        // Otherwise libinfinipath, which libfabric may load, turns fatal signals into exit status 1.
        command.env("IPATH_NO_BACKTRACE", "1");
        command.env_remove(ALONE_VARIABLE).envs(launch.rank_variables.iter().map(|name| (name, rank.to_string())));
        if let Some(directory) = &app.directory {
            command.current_dir(directory).env("PWD", directory.canonicalize()?);
        }
        for (name, value) in launch.variables.iter().chain(&app.variables) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.env(JOB_ID_VARIABLE, job).env("PMI_FD", theirs.as_raw_fd().to_string());
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", launch.ranks().to_string());

        let (binding, launcher) = (launch.bindings.get(rank).cloned(), getpid());
        let prepare = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != launcher {
                return Err(Errno::ESRCH.into());
            }
            // SAFETY: plain system calls. A shell makes its background commands ignore the first two signals, but the
            // ranks get them only when the launcher passes them on. And a rank that uses /dev/tty must get an error,
            // where by default it would be stopped without a word.
            unsafe {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGQUIT, libc::SIG_DFL);
                libc::signal(libc::SIGTTIN, libc::SIG_IGN);
                libc::signal(libc::SIGTTOU, libc::SIG_IGN);
                Errno::result(libc::fcntl(theirs.as_raw_fd(), libc::F_SETFD, 0))?;
            }
            SigSet::empty().thread_set_mask()?;
            binding.as_ref().map_or(Ok(()), |binding| binding.apply())
        };
        // SAFETY: `prepare` makes system calls only, and neither allocates nor locks.
        let leader = Leader(unsafe { command.pre_exec(prepare) }.spawn()?);
        // SAFETY: the call takes no pointer, and on success returns a descriptor that nothing else owns.
        let pidfd = unsafe {
            OwnedFd::from_raw_fd(Errno::result(libc::syscall(libc::SYS_pidfd_open, leader.0.id(), 0))? as i32)
        };
        Ok((Self { leader, pidfd, socket, requests: Lines::default() }, [stdout.into(), stderr.into()]))
    }

    pub fn group(&self) -> Pid {
        Pid::from_raw(self.leader.0.id() as i32)
    }

    /// Signals the rank and its children, which may all have ended already.
    pub fn signal(&self, signal: Signal) {
        let _ = killpg(self.group(), signal);
    }

    /// How the process ended, once `pidfd` says that it has. It is not reaped.
    pub fn status(&self) -> io::Result<ExitStatus> {
        // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in a child's status.
        let (kind, value) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            Errno::result(libc::waitid(libc::P_PID, self.leader.0.id(), &mut info, libc::WEXITED | libc::WNOWAIT))?;
            (info.si_code, info.si_status())
        };
        Ok(ExitStatus::from_raw(if kind == libc::CLD_EXITED { value << 8 } else { value }))
    }

    /// The next request, if one has arrived. An error means that there will be no more, and completes "rank 3 ...".
    pub fn next_request(&mut self) -> Result<Option<Line>, String> {
        loop {
            if let Some(line) = self.requests.take().map_err(|error| format!("has misused PMI_FD: {error}"))? {
                return Ok(Some(line));
            }
            let mut bytes = [0; 2048];
            match self.socket.read(&mut bytes) {
                Ok(count @ 1..) => self.requests.extend(&bytes[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                _ => return Err("has exited or left the job".into()),
            }
        }
    }

    /// Sends an answer. A rank that has gone, or never reads its answers, is cut off rather than waited for.
    pub fn answer(&mut self, line: &str) {
        if self.socket.write_all(format!("{line}\n").as_bytes()).is_err() {
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
        }
    }
}
