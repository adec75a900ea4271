//! The PMI-1 server's rules, with no I/O: requests and departures go in, answers come out.

use std::collections::HashMap;

use crate::pmi_line::{Line, refusal};

/// What the supervisor must do about a request, beyond sending the answers.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// The rank is done with the job.
    Left,
    /// The rank asks for the job to end with this code.
    Abort(i32),
}

#[derive(Clone, Default)]
struct Member {
    /// How many programs have joined as this rank. A script may run several in turn, and each is a job of its own.
    round: u32,
    finalized: bool,
    /// Why the rank will make no more requests.
    gone: Option<String>,
    in_fence: bool,
}

impl Member {
    /// Why this rank will never enter another fence of `round`.
    fn absence(&self, round: u32) -> Option<&str> {
        let finished = self.round > round || (self.round == round && self.finalized);
        self.gone.as_deref().or(finished.then_some("has finished"))
    }
}

pub(super) struct Server {
    job: String,
    members: Vec<Member>,
    values: HashMap<(u32, String), String>,
    /// Answers to send, each with its rank.
    pub answers: Vec<(usize, String)>,
}

impl Server {
    pub fn new(job: &str, ranks: usize) -> Self {
        Self { job: job.into(), members: vec![Member::default(); ranks], values: HashMap::new(), answers: Vec::new() }
    }

    pub fn request(&mut self, rank: usize, line: &Line) -> Effect {
        let (size, member) = (self.members.len(), &mut self.members[rank]);
        let round = member.round;
        let answer = match (line.command(), line.field("key"), line.field("value")) {
            ("init", ..) if line.field("pmi_version") != Some("1") => {
                refusal("response_to_init", "only PMI-1 is served")
            }
            ("init", ..) => {
                *member = Member { round: round + 1, gone: member.gone.take(), ..Member::default() };
                self.settle_fence(round);
                "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            ("get_maxes", ..) => "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            ("get_appnum", ..) => "cmd=appnum rc=0 appnum=0".into(),
            ("get_universe_size", ..) => format!("cmd=universe_size rc=0 size={size}"),
            ("get_my_kvsname", ..) => format!("cmd=my_kvsname rc=0 kvsname={}-{round}", self.job),
            ("put", Some(key), Some(value)) => {
                self.values.insert((round, key.into()), value.into());
                "cmd=put_result rc=0".into()
            }
            // MPI libraries learn from this that all ranks share a node.
            ("get", Some("PMI_process_mapping"), _) => format!("cmd=get_result rc=0 value=(vector,(0,1,{size}))"),
            ("get", Some(key), _) => match self.values.get(&(round, key.into())) {
                Some(value) => format!("cmd=get_result rc=0 value={value}"),
                None => refusal("get_result", "no such key"),
            },
            ("barrier_in", ..) => {
                member.in_fence = true;
                self.settle_fence(round);
                return Effect::None;
            }
            ("finalize", ..) => {
                (member.finalized, member.in_fence) = (true, false);
                self.answers.push((rank, "cmd=finalize_ack rc=0".into()));
                self.settle_fence(round);
                return Effect::Left;
            }
            ("abort", ..) => return Effect::Abort(line.field("exitcode").and_then(|c| c.parse().ok()).unwrap_or(1)),
            (command, ..) => refusal(&format!("{command}_result"), "unknown or incomplete request"),
        };
        self.answers.push((rank, answer));
        Effect::None
    }

    /// Notes that `rank` will make no more requests. `how` completes "rank 3 ...".
    pub fn gone(&mut self, rank: usize, how: String) {
        (self.members[rank].gone, self.members[rank].in_fence) = (Some(how), false);
        while let Some(round) = self.members.iter().find(|member| member.in_fence).map(|member| member.round) {
            self.settle_fence(round);
        }
    }

    /// Ends the fence of `round` if every rank is in it, or one never will be.
    fn settle_fence(&mut self, round: u32) {
        let waits = |member: &Member| member.in_fence && member.round == round;
        let mut absent = self.members.iter().enumerate().filter(|(_, member)| !waits(member)).peekable();
        let answer = if absent.peek().is_none() {
            "cmd=barrier_out rc=0".into()
        } else if let Some((rank, how)) = absent.find_map(|(rank, member)| Some((rank, member.absence(round)?))) {
            refusal("barrier_out", &format!("rank {rank} {how}, and will never reach this fence"))
        } else {
            return;
        };
        for (rank, member) in self.members.iter_mut().enumerate().filter(|(_, member)| waits(member)) {
            member.in_fence = false;
            self.answers.push((rank, answer.clone()));
        }
    }
}
