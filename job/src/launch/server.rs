//! The PMI-1 server's rules, with no I/O: requests and departures go in, answers come out.

use std::collections::HashMap;

use selvedge_topo::ranges;

use crate::Blame;
use crate::pmi_line::{Line, refusal};

/// What the supervisor must do about a request, beyond sending the answers.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// The rank is done with the job.
    Left,
    /// The rank asks for the job to end with this code.
    Abort(i32),
    /// The rank is about to end because of another.
    Blame(Blame),
    /// The ranks have waited long to join, for this reason.
    Stalled(String),
}

#[derive(Clone, Default)]
struct ClientState {
    app_number: usize,
    /// A rank that ended without ever joining, and so failed a fence of this one.
    stood_up_by: Option<usize>,
    /// Its latest program has said that it goes without finishing.
    left_early: bool,
    /// How many programs have joined as this rank. A script may run several in turn, and each is a job of its own.
    round: u32,
    finalized: bool,
    /// Why the rank will make no more requests.
    gone: Option<String>,
    in_fence: bool,
    /// How many departures came before its latest. The first to leave is blamed, not those that followed it.
    departure: u64,
}

impl ClientState {
    /// Why this rank will never enter another fence of `round`.
    fn absence(&self, round: u32) -> Option<&str> {
        let finished = self.round > round || (self.round == round && self.finalized);
        self.gone.as_deref().or(finished.then_some("has finished"))
    }
}

pub(super) struct Server {
    job: String,
    members: Vec<ClientState>,
    values: HashMap<(u32, String), String>,
    departures: u64,
    /// The present fence has been reported as stalled.
    reported: bool,
    /// Answers to send, each with its rank.
    pub answers: Vec<(usize, String)>,
}

impl Server {
    pub fn new(job: &str, app_numbers: impl IntoIterator<Item = usize>) -> Self {
        let members =
            app_numbers.into_iter().map(|app_number| ClientState { app_number, ..Default::default() }).collect();
        Self { job: job.into(), members, values: HashMap::new(), departures: 0, reported: false, answers: Vec::new() }
    }

    pub fn request(&mut self, rank: usize, line: &Line) -> Effect {
        let (size, member) = (self.members.len(), &mut self.members[rank]);
        let round = member.round;
        let answer = match (line.command(), line.field("key"), line.field("value")) {
            ("init", ..) if line.field("pmi_version") != Some("1") => {
                refusal("response_to_init", "only PMI-1 is served")
            }
            ("init", ..) => {
                self.depart(rank);
                self.members[rank].round += 1;
                (self.members[rank].finalized, self.members[rank].left_early) = (false, false);
                self.settle_fence(round);
                "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            ("get_maxes", ..) => "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            ("get_appnum", ..) => format!("cmd=appnum rc=0 appnum={}", member.app_number),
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
                self.depart(rank);
                self.members[rank].finalized = true;
                self.answers.push((rank, "cmd=finalize_ack rc=0".into()));
                self.settle_fence(round);
                return Effect::Left;
            }
            ("abort", ..) => return Effect::Abort(line.field("exitcode").and_then(|c| c.parse().ok()).unwrap_or(1)),
            ("selvedge_blame", ..) => {
                let error = hex::decode(line.field("error").unwrap_or_default()).unwrap_or_default();
                let culprit = line.field("rank").and_then(|rank| rank.parse().ok()).filter(|&culprit| culprit < size);
                let blame = |culprit| Effect::Blame(Blame { culprit, error: String::from_utf8_lossy(&error).into() });
                return culprit.map_or(Effect::None, blame);
            }
            ("selvedge_left", ..) => {
                member.left_early = true;
                return Effect::None;
            }
            ("selvedge_stalled", ..) if member.in_fence && !std::mem::replace(&mut self.reported, true) => {
                return Effect::Stalled(self.describe_stall(round));
            }
            ("selvedge_stalled", ..) => return Effect::None,
            (command, ..) => refusal(&format!("{command}_result"), "unknown or incomplete request"),
        };
        self.answers.push((rank, answer));
        Effect::None
    }

    /// Whether any rank has ever connected.
    pub fn has_been_joined(&self) -> bool {
        self.members.iter().any(|member| member.round > 0)
    }

    pub fn stood_up_by(&self, rank: usize) -> Option<usize> {
        self.members[rank].stood_up_by
    }

    pub fn has_left_early(&self, rank: usize) -> bool {
        self.members[rank].left_early
    }

    fn describe_stall(&self, round: u32) -> String {
        let clause = |is_of: &dyn Fn(&ClientState) -> bool, what: &str| {
            let ranks: Vec<u32> =
                (0..).zip(&self.members).filter(|(_, member)| is_of(member)).map(|(rank, _)| rank).collect();
            let plural = if ranks.len() > 1 { "s" } else { "" };
            (!ranks.is_empty()).then(|| format!("rank{plural} {}, which {what}", ranges(&ranks)))
        };
        let late = clause(&|member| member.round < round, "did not call init or MPI_Init yet");
        let stuck =
            clause(&|member| member.round == round && !member.in_fence, "began to, and stopped or hung in init");
        format!(
            "stall: joining the job waits for {}",
            late.into_iter().chain(stuck).collect::<Vec<_>>().join(", and for ")
        )
    }

    /// Notes that `rank` will make no more requests. `how` completes "rank 3 ...".
    pub fn gone(&mut self, rank: usize, how: String) {
        self.depart(rank);
        self.members[rank].gone = Some(how);
        while let Some(round) = self.members.iter().find(|member| member.in_fence).map(|member| member.round) {
            self.settle_fence(round);
        }
    }

    /// Takes `rank` out of its round, unless it has left already.
    fn depart(&mut self, rank: usize) {
        let member = &mut self.members[rank];
        member.in_fence = false;
        if member.absence(member.round).is_none() {
            member.departure = self.departures;
            self.departures += 1;
        }
    }

    /// Ends the fence of `round` if every rank is in it, or one never will be.
    fn settle_fence(&mut self, round: u32) {
        let waits = |member: &ClientState| member.in_fence && member.round == round;
        let members = self.members.iter().enumerate();
        let absent = members.filter_map(|(rank, member)| Some((member.departure, rank, member.absence(round)?)));
        let absent = absent.min();
        let never_joined = absent.map(|(_, rank, _)| rank).filter(|&rank| self.members[rank].round < round);
        let answer = if let Some((_, rank, how)) = absent {
            refusal("barrier_out", &format!("rank {rank} {how}, and will never reach this fence"))
        } else if self.members.iter().all(waits) {
            "cmd=barrier_out rc=0".into()
        } else {
            return;
        };
        self.reported = false;
        for (rank, member) in self.members.iter_mut().enumerate().filter(|(_, member)| waits(member)) {
            (member.in_fence, member.stood_up_by) = (false, never_joined);
            self.answers.push((rank, answer.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pmi_line::tests::seeded;

    const INIT: &str = "cmd=init pmi_version=1";
    const FENCE: &str = "cmd=barrier_in";

    /// The answers that `request` brings about.
    fn ask(server: &mut Server, rank: usize, request: &str) -> Vec<(usize, Line)> {
        server.request(rank, &Line::parse(request.as_bytes()).unwrap());
        answers(server)
    }

    fn answers(server: &mut Server) -> Vec<(usize, Line)> {
        server.answers.drain(..).map(|(rank, answer)| (rank, Line::parse(answer.as_bytes()).unwrap())).collect()
    }

    #[test]
    fn a_scripts_second_program_waits_for_the_slowest_rank_and_sees_no_old_values() {
        let mut server = Server::new("job", vec![0; 2]);
        for (rank, request) in [(0, INIT), (1, INIT), (1, "cmd=put key=k value=old"), (0, "cmd=finalize"), (0, INIT)] {
            ask(&mut server, rank, request);
        }
        assert_eq!(ask(&mut server, 0, FENCE), []);
        assert!(ask(&mut server, 1, FENCE)[0].1.refusal().unwrap().contains("rank 0 has finished"));
        assert_eq!(ask(&mut server, 1, "cmd=finalize").len(), 1);
        ask(&mut server, 1, INIT);
        let ended: Vec<_> = ask(&mut server, 1, FENCE).iter().map(|(rank, line)| (*rank, line.refusal())).collect();
        assert_eq!(ended, [(0, None), (1, None)]);
        assert!(ask(&mut server, 0, "cmd=get key=k")[0].1.refusal().is_some());
    }

    #[test]
    fn a_late_rank_is_told_of_the_first_to_leave() {
        let mut server = Server::new("job", vec![0; 3]);
        for (rank, how) in [(1, "left"), (0, "followed"), (1, "died")] {
            server.gone(rank, how.into());
        }
        assert!(ask(&mut server, 2, FENCE)[0].1.refusal().unwrap().starts_with("rank 1 died"));
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each rank makes its number of fences and leaves, in a random order of turns.
        #[test]
        fn a_fence_succeeds_only_with_every_rank_and_never_hangs(
            plans in prop::collection::vec((0..4usize, any::<bool>()), 1..6),
            turns in prop::collection::vec(any::<prop::sample::Index>(), 40),
        ) {
            let mut server = Server::new("job", vec![0; plans.len()]);
            let mut runnable: Vec<_> = (0..plans.len()).collect();
            let (mut entered, mut passed, mut left) = (vec![0; plans.len()], vec![0; plans.len()], 0);
            runnable.iter().for_each(|&rank| drop(ask(&mut server, rank, INIT)));
            for turn in turns {
                if runnable.is_empty() {
                    break;
                }
                let rank = runnable.swap_remove(turn.index(runnable.len()));
                let (fences, finalizes) = plans[rank];
                let replies = if entered[rank] < fences {
                    entered[rank] += 1;
                    ask(&mut server, rank, FENCE)
                } else if finalizes {
                    left += 1;
                    ask(&mut server, rank, "cmd=finalize")
                } else {
                    left += 1;
                    server.gone(rank, "died".into());
                    answers(&mut server)
                };
                for (rank, reply) in replies.into_iter().filter(|(_, reply)| reply.command() == "barrier_out") {
                    if reply.refusal().is_none() {
                        prop_assert!(entered.iter().all(|&count| count == entered[rank]));
                        passed[rank] += 1;
                    }
                    runnable.push(rank);
                }
            }
            prop_assert_eq!(left, plans.len());
            prop_assert_eq!(passed, vec![plans.iter().map(|plan| plan.0).min().unwrap(); plans.len()]);
        }

        #[test]
        fn any_request_gets_one_answer_that_parses(request in "cmd=(put|get|init|[!-~]{1,9})( (key|value|x)=[!-~]{0,5}){0,3}") {
            prop_assert_eq!(ask(&mut Server::new("job", vec![0; 1]), 0, &request).len(), 1);
        }
    }
}
