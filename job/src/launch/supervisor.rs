//! The launcher's event loop: it serves requests, notes exits and signals, and ends a job that has failed.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::{Signal, raise};

use super::outcome::{JobFailure, JobOutcome, RankOutcome, ending};
use super::output::{Collected, Collector};
use super::rank::RankProcess;
use super::server::{Effect, Server};
use super::signals::{FATAL, SignalCatcher};
use super::sweeper::Sweeper;
use super::{Launch, terminal};
use crate::readable::first_readable;
use crate::{Blame, Error};

/// How long the ranks' children, such as a `tee`, may go on writing after the last rank has ended.
const LINGER: Duration = Duration::from_secs(1);

/// How much longer a culprit may take to exit once it has begun to leave the job. It may need some seconds to find that
/// the others have ended before acknowledging its goodbye.
const LEAVING_GRACE: Duration = Duration::from_secs(10);

/// An event's number is twice the rank, plus one for its exit; or one of these.
const SIGNAL_EVENT: u64 = u64::MAX;
const OUTPUT_EVENT: u64 = u64::MAX - 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ShutdownStage {
    Running,
    /// Something has failed, and the other ranks may still report it and end by themselves.
    Grace,
    /// The grace time is over, but the job's status is that of a rank which is still on its way out.
    CulpritLeaving,
    /// The ranks have been signalled, so how they end is no fault of theirs.
    Signalled,
    Killed,
}

#[derive(Default)]
struct RankRecord {
    /// When the rank showed that it was leaving. One that fails does so before the ranks that notice it, though it
    /// may take longer to exit.
    left: Option<Instant>,
    disconnected: bool,
    aborted: bool,
    blame: Option<Blame>,
    status: Option<ExitStatus>,
}

pub(super) struct Supervisor<'a> {
    launch: &'a Launch,
    /// Dropped before `ranks`, whose process ids must stay reserved until it has used them.
    sweeper: Sweeper,
    ranks: Vec<RankProcess>,
    states: Vec<RankRecord>,
    server: Server,
    events: Epoll,
    collector: Collector,
    output_done: bool,
    signals: Option<SignalCatcher>,
    stage: ShutdownStage,
    stage_ends: Option<Instant>,
    failures: Vec<(Instant, JobFailure)>,
}

impl<'a> Supervisor<'a> {
    pub fn start(launch: &'a Launch) -> Result<Self, Error> {
        // Not the thread's own generator, which a test may have seeded.
        let job = format!("{:016x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
        let signals =
            launch.foreground.then(SignalCatcher::catch).transpose().map_err(Error::system("catch signals"))?;
        let (mut ranks, mut pipes) = (Vec::new(), Vec::new());
        let mut sweeper = Sweeper::start(&job).map_err(Error::system("start /bin/sh to clean up after the job"))?;
        for (number, app) in launch.app_numbers().enumerate() {
            let stdin = if launch.input == Some(number) { terminal::input_for_rank() } else { Ok(Stdio::null()) };
            let (rank, output) = RankProcess::spawn(
                launch,
                &launch.apps[app],
                &job,
                number,
                stdin.map_err(Error::system("relay the input"))?,
            )?;
            sweeper.watch(rank.group()).map_err(Error::system("prepare to clean up after the job"))?;
            ranks.push(rank);
            pipes.push(output);
        }
        let collector = Collector::start(launch.output, pipes).map_err(Error::system("collect the job's output"))?;
        let events = watch(&ranks, &collector, signals.as_ref()).map_err(Error::system("watch the ranks"))?;
        Ok(Self {
            launch,
            sweeper,
            states: ranks.iter().map(|_| RankRecord::default()).collect(),
            ranks,
            server: Server::new(&job, launch.app_numbers()),
            events,
            collector,
            output_done: false,
            signals,
            stage: ShutdownStage::Running,
            stage_ends: launch.deadline.and_then(after),
            failures: Vec::new(),
        })
    }

    pub fn supervise(mut self) -> Result<JobOutcome, Error> {
        self.run_to_end().map_err(Error::system("watch the ranks"))?;
        let Collected { mut captured, lost } =
            if self.output_done { self.collector.join() } else { Collected::default() };
        captured.resize_with(self.ranks.len(), Default::default);

        for (rank, state) in self.states.iter_mut().enumerate().filter(|(_, state)| state.blame.is_none()) {
            state.blame = self.server.stood_up_by(rank).map(|culprit| Blame { culprit, error: String::new() });
        }
        self.failures.sort_by_key(|(when, failure)| (failure.may_be_a_reaction(), *when));
        let mut failures = without_followers(self.failures.into_iter().map(|(_, failure)| failure), &self.states);
        failures.splice(..0, lost.map(|error| JobFailure::OutputLost(error.to_string())));
        let cause =
            self.states.iter().filter_map(|state| Some(state.blame.clone()?.error)).find(|error| !error.is_empty());
        let statuses = self.states.iter().filter_map(|state| state.status);
        let ranks = statuses.zip(captured).map(|(status, [stdout, stderr])| RankOutcome { status, stdout, stderr });
        let has_left = |&rank: &usize| {
            let RankRecord { status, blame, .. } = &self.states[rank];
            self.server.has_left_early(rank) && blame.is_none() && status.is_some_and(|status| status.success())
        };
        let leavers = (0..self.states.len()).filter(has_left).map(|rank| rank as u32).collect();
        Ok(JobOutcome { ranks: ranks.collect(), failures, cause, leavers, joined: self.server.has_been_joined() })
    }

    fn run_to_end(&mut self) -> io::Result<()> {
        while self.states.iter().any(|state| state.status.is_none()) {
            self.handle_events(self.stage_ends)?;
            if has_passed(self.stage_ends) || self.stage == ShutdownStage::CulpritLeaving && !self.is_culprit_leaving()
            {
                self.escalate();
            }
        }
        let lingered = after(LINGER);
        while !self.output_done && !has_passed(lingered) {
            self.handle_events(lingered)?;
        }
        self.sweeper.sweep();
        self.collector.flush_and_stop();
        // A pager may take its time over the rest, but not once the user has interrupted.
        let mut given_up = None;
        while !self.output_done && !has_passed(given_up) {
            if self.is_interrupted() {
                given_up = given_up.or(after(LINGER));
            }
            self.handle_events(given_up)?;
        }
        Ok(())
    }

    fn handle_events(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        first_readable([self.events.0.as_fd()], deadline)?;
        let mut events = [EpollEvent::empty(); 64];
        let count = self.events.wait(&mut events, EpollTimeout::ZERO)?;
        for event in &events[..count] {
            match event.data() {
                SIGNAL_EVENT => self.pass_on_signals(),
                OUTPUT_EVENT => {
                    self.events.delete(&self.collector)?;
                    self.output_done = true;
                }
                number if number % 2 == 0 => self.serve(number as usize / 2)?,
                number => self.note_exit(number as usize / 2)?,
            }
        }
        for (rank, answer) in self.server.answers.drain(..) {
            self.ranks[rank].answer(&answer);
        }
        Ok(())
    }

    fn serve(&mut self, rank: usize) -> io::Result<()> {
        while !self.states[rank].disconnected {
            match self.ranks[rank].next_request() {
                Ok(None) => break,
                Ok(Some(request)) => match self.server.request(rank, &request) {
                    Effect::None => self.states[rank].left = None,
                    Effect::Left => self.states[rank].left = Some(Instant::now()),
                    Effect::Blame(blame) => self.states[rank].blame = Some(blame),
                    Effect::Stalled(report) => drop(io::stderr().write_all(format!("selvedge: {report}\n").as_bytes())),
                    Effect::Abort(code) => {
                        self.states[rank].aborted = true;
                        self.note_failure(rank, JobFailure::Aborted { rank, code });
                        self.enter(ShutdownStage::Grace);
                    }
                },
                Err(how) => {
                    self.events.delete(&self.ranks[rank].socket)?;
                    let _ = self.ranks[rank].socket.shutdown(std::net::Shutdown::Both);
                    self.states[rank].disconnected = true;
                    self.states[rank].left.get_or_insert_with(Instant::now);
                    self.server.gone(rank, how);
                }
            }
        }
        Ok(())
    }

    fn note_exit(&mut self, rank: usize) -> io::Result<()> {
        // Its last request may be an abort.
        self.serve(rank)?;
        self.events.delete(&self.ranks[rank].pidfd)?;
        let status = self.ranks[rank].status()?;
        self.states[rank].status = Some(status);
        self.server.gone(rank, ending(status));
        if !status.success() && !self.states[rank].aborted {
            let failure = JobFailure::Ended { rank, status };
            match self.launch.keep_going {
                Some(announce) if self.stage == ShutdownStage::Running => announce(&failure),
                _ => self.enter(ShutdownStage::Grace),
            }
            self.note_failure(rank, failure);
        }
        Ok(())
    }

    fn note_failure(&mut self, rank: usize, failure: JobFailure) {
        if self.stage < ShutdownStage::Signalled {
            self.failures.push((self.states[rank].left.unwrap_or_else(Instant::now), failure));
        }
    }

    fn pass_on_signals(&mut self) {
        while let Some(signal) = self.signals.as_ref().and_then(SignalCatcher::take) {
            if FATAL.contains(&signal) {
                if !self.is_interrupted() {
                    self.failures.push((Instant::now(), JobFailure::Interrupted(signal as i32)));
                }
                self.end_ranks(signal);
            } else {
                self.signal_ranks(signal);
            }
            if signal == Signal::SIGTSTP {
                let _ = raise(Signal::SIGSTOP);
            }
        }
    }

    fn is_interrupted(&self) -> bool {
        self.failures.iter().any(|(_, failure)| matches!(failure, JobFailure::Interrupted(_)))
    }

    fn is_culprit_leaving(&self) -> bool {
        let mut culprits = self.states.iter().filter_map(|state| Some(state.blame.as_ref()?.culprit));
        culprits.any(|rank| self.server.has_left_early(rank) && self.states[rank].status.is_none())
    }

    /// Takes the next step when a stage's time is up.
    fn escalate(&mut self) {
        if self.stage == ShutdownStage::Grace && self.is_culprit_leaving() {
            (self.stage, self.stage_ends) = (ShutdownStage::CulpritLeaving, after(LEAVING_GRACE));
            return;
        }
        if self.stage == ShutdownStage::Running {
            self.failures.push((Instant::now(), JobFailure::Overdue(self.launch.deadline.unwrap_or_default())));
        }
        self.end_ranks(if self.stage < ShutdownStage::Signalled { Signal::SIGTERM } else { Signal::SIGKILL });
    }

    fn end_ranks(&mut self, signal: Signal) {
        self.signal_ranks(signal);
        // A stopped rank would not act on it.
        self.signal_ranks(Signal::SIGCONT);
        self.enter(if signal == Signal::SIGKILL { ShutdownStage::Killed } else { ShutdownStage::Signalled });
    }

    fn signal_ranks(&self, signal: Signal) {
        self.ranks.iter().for_each(|rank| rank.signal(signal));
    }

    /// Moves on to `stage`, unless the job is already that far.
    fn enter(&mut self, stage: ShutdownStage) {
        if stage > self.stage {
            self.stage = stage;
            self.stage_ends = after(self.launch.grace).filter(|_| stage != ShutdownStage::Killed);
        }
    }
}

/// Leaves out the ranks that failed only because of another. If no other has failed, the one blamed is named.
fn without_followers(failures: impl Iterator<Item = JobFailure>, states: &[RankRecord]) -> Vec<JobFailure> {
    // A rank that crashed has a fault of its own, whomever it blamed before.
    let culprit = |failure: &JobFailure| match failure {
        JobFailure::Ended { status, .. } if status.code().is_none() => None,
        _ => Some(states[failure.rank()?].blame.as_ref()?.culprit),
    };
    let (followers, mut own): (Vec<_>, Vec<_>) = failures.partition(|failure| culprit(failure).is_some());
    if let Some((rank, code)) = followers.first().and_then(|first| Some((culprit(first)?, first.exit_code()))) {
        // What struck the whole job stays in front.
        let front = own.iter().take_while(|failure| failure.rank().is_none()).count();
        match own.iter().position(|failure| failure.rank() == Some(rank)) {
            Some(at) => own[front..=at].rotate_right(1),
            None if front == own.len() => own.push(JobFailure::Blamed { rank, code }),
            None => {}
        }
    }
    own
}

fn watch(ranks: &[RankProcess], collector: &Collector, signals: Option<&SignalCatcher>) -> nix::Result<Epoll> {
    let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let ranks = ranks.iter().flat_map(|rank| [rank.socket.as_fd(), rank.pidfd.as_fd()]).zip(0..);
    let signals = signals.map(|signals| (signals.as_fd(), SIGNAL_EVENT));
    for (descriptor, number) in ranks.chain(signals).chain([(collector.as_fd(), OUTPUT_EVENT)]) {
        events.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, number))?;
    }
    Ok(events)
}

fn after(time: Duration) -> Option<Instant> {
    Instant::now().checked_add(time)
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
