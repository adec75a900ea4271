//! Collecting the ranks' output, on a thread of its own so that a slow reader never holds up the supervisor.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A line longer than this is passed on in parts.
const MAX_LINE_BYTES: usize = 1 << 20;

/// One read of this size empties any pipe that an ordinary process can make.
const READ_BYTES: usize = 1 << 20;

/// Where the ranks' standard output and error go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputMode {
    /// To the launcher's own, by whole lines.
    Lines,
    /// Likewise, with `[rank] ` before each line.
    Labelled,
    /// Into the job's outcome.
    Captured,
}

/// What the thread leaves.
#[derive(Default)]
pub(super) struct Collected {
    /// Each rank's captured output and error.
    pub captured: Vec<[Vec<u8>; 2]>,
    /// Why some output could not be passed on.
    pub lost: Option<io::Error>,
}

/// The thread. Its descriptor becomes readable when it is done.
pub(super) struct Collector {
    thread: JoinHandle<Collected>,
    control: UnixStream,
}

impl Collector {
    pub fn start(output: OutputMode, pipes: Vec<[OwnedFd; 2]>) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let sinks = [Sink::new(io::stdout().as_fd())?, Sink::new(io::stderr().as_fd())?];
        let ranks =
            pipes.into_iter().map(|pipes| pipes.map(|pipe| RankStream { pipe: Some(pipe.into()), held: Vec::new() }));
        let mut relay = Relay { output, ranks: ranks.collect(), sinks, lost: None };
        let thread = thread::Builder::new().spawn(move || {
            relay.run(&theirs);
            let _ = theirs.shutdown(std::net::Shutdown::Both);
            let captured = relay.ranks.into_iter().map(|sources| sources.map(|source| source.held)).collect();
            Collected { captured, lost: relay.lost }
        })?;
        Ok(Self { thread, control })
    }

    /// Asks the thread to pass on what has been written so far and end, though some pipes are still open.
    pub fn flush_and_stop(&self) {
        let _ = self.control.shutdown(std::net::Shutdown::Write);
    }

    pub fn join(self) -> Collected {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl AsFd for Collector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }
}

/// One rank's standard output or error.
struct RankStream {
    pipe: Option<File>,
    /// What has been read and not passed on.
    held: Vec<u8>,
}

/// The launcher's standard output or error.
struct Sink {
    file: File,
    /// The rank whose last line here has no newline yet.
    open_line: Option<usize>,
}

impl Sink {
    fn new(descriptor: BorrowedFd) -> io::Result<Self> {
        Ok(Self { file: descriptor.try_clone_to_owned()?.into(), open_line: None })
    }

    /// Writes `bytes`, never on a line that another rank began.
    fn write(&mut self, rank: usize, label: &str, bytes: &[u8]) -> io::Result<()> {
        let mut text = Vec::with_capacity(bytes.len());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.open_line != Some(rank) {
                text.extend(self.open_line.map(|_| b'\n'));
                text.extend_from_slice(label.as_bytes());
            }
            text.extend_from_slice(line);
            self.open_line = (!line.ends_with(b"\n")).then_some(rank);
        }
        let mut rest = &text[..];
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(count) => rest = &rest[count..],
                // Some parents hand over a nonblocking descriptor.
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let _ = poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

struct Relay {
    output: OutputMode,
    ranks: Vec<[RankStream; 2]>,
    sinks: [Sink; 2],
    lost: Option<io::Error>,
}

impl Relay {
    fn run(&mut self, control: &UnixStream) {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let all = (0..self.ranks.len()).flat_map(|rank| [(rank, 0), (rank, 1)]);
            let pipes =
                all.filter_map(|(rank, stream)| Some(((rank, stream), self.ranks[rank][stream].pipe.as_ref()?)));
            let (open, mut polled): (Vec<_>, Vec<_>) =
                pipes.map(|(source, pipe)| (source, PollFd::new(pipe.as_fd(), PollFlags::POLLIN))).unzip();
            if open.is_empty() {
                return;
            }
            polled.push(PollFd::new(control.as_fd(), PollFlags::POLLIN));
            if let Some(error) = poll(&mut polled, PollTimeout::NONE).err().filter(|error| *error != Errno::EINTR) {
                self.lost = Some(error.into());
                return;
            }
            let ready: Vec<_> = polled.iter().map(|descriptor| descriptor.any() != Some(false)).collect();
            let stopping = ready[open.len()];
            for (&(rank, stream), ready) in open.iter().zip(ready) {
                let fresh = if ready { self.read(rank, stream, &mut buffer) } else { 0 };
                if stopping {
                    self.ranks[rank][stream].pipe = None;
                }
                self.pass_on(rank, stream, fresh);
            }
        }
    }

    /// Returns the number of new bytes.
    fn read(&mut self, rank: usize, stream: usize, buffer: &mut [u8]) -> usize {
        let source = &mut self.ranks[rank][stream];
        let count = source.pipe.as_mut().and_then(|pipe| pipe.read(buffer).ok()).unwrap_or(0);
        source.held.extend_from_slice(&buffer[..count]);
        if count == 0 {
            source.pipe = None;
        }
        count
    }

    /// Writes out the whole lines that the last `fresh` bytes completed.
    fn pass_on(&mut self, rank: usize, stream: usize, fresh: usize) {
        let alone = self.ranks.len() == 1;
        let RankStream { pipe, held } = &mut self.ranks[rank][stream];
        let old = held.len() - fresh;
        let end = match held[old..].iter().rposition(|&byte| byte == b'\n') {
            _ if self.output == OutputMode::Captured => 0,
            // A lone rank's prompts and progress bars need not wait for a newline.
            _ if alone || pipe.is_none() => held.len(),
            Some(newline) => old + newline + 1,
            None if held.len() > MAX_LINE_BYTES => held.len(),
            None => 0,
        };
        if end == 0 {
            return;
        }
        let label = if self.output == OutputMode::Labelled { format!("[{rank}] ") } else { String::new() };
        let written = self.sinks[stream].write(rank, &label, held.drain(..end).as_slice());
        if let Err(error) = written {
            // The ranks now meet a closed pipe, as they would with no launcher between them and `head`.
            for sources in &mut self.ranks {
                sources[stream] = RankStream { pipe: None, held: Vec::new() };
            }
            if error.kind() != ErrorKind::BrokenPipe {
                self.lost = Some(error);
            }
        }
    }
}
