//! Proves schedules right by running all ranks' at once on labels instead of bytes.
//!
//! A proof shows that every byte ends where the collective's definition puts it and no other byte of the caller's
//! changes; that each contribution is reduced once, in the promised order and form; that no two steps race; and
//! that nothing deadlocks when every send waits for its receive. It keeps a label for each byte, so keep sizes small.
#![forbid(unsafe_code)]

mod definition;
mod labels;
mod machine;
mod structure;

use std::sync::Arc;

use selvedge_topo::Layout;

use crate::call::Call;
use crate::multiphase::{ByNodes, Participant};
use crate::schedule::{Builder, Schedule};
use crate::select::{AlgorithmId, PlanError, Settings, plan};
use definition::Definition;
use labels::Trees;
pub use machine::RankMemory;

/// What is wrong with a set of schedules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message explains its variant")]
pub enum ProofError {
    #[error("rank {rank} cannot plan: {error}")]
    Plan { rank: usize, error: PlanError },
    #[error("ranks 0 and {rank} choose different algorithms")]
    Choice { rank: usize },
    #[error("the calls of ranks {from} and {to} disagree on how much the one sends the other")]
    Calls { from: usize, to: usize },
    #[error("step {step} of rank {rank} {why}")]
    Step { rank: usize, step: usize, why: &'static str },
    #[error("steps {first} and {second} of rank {rank} race")]
    Race { rank: usize, first: usize, second: usize },
    #[error("deadlock: step {step} of rank {rank} waits for ever")]
    Deadlock { rank: usize, step: usize },
    #[error("rank {rank} may leave the barrier before rank {late} enters it")]
    Barrier { rank: usize, late: usize },
    #[error("byte {offset} of rank {rank}'s receive buffer {why}")]
    Result { rank: usize, offset: usize, why: String },
}

/// Plans `call_of(rank)` on every rank of `layout`, and proves the schedules.
pub fn prove<'a>(
    layout: &Layout,
    settings: &Settings,
    call_of: impl Fn(usize) -> Call<'a>,
) -> Result<AlgorithmId, ProofError> {
    let calls: Vec<Call> = (0..layout.size()).map(call_of).collect();
    let mut builder = Builder::default();
    let mut schedules = vec![Schedule::default(); calls.len()];
    let mut chosen = Vec::new();
    for (rank, (call, schedule)) in calls.iter().zip(&mut schedules).enumerate() {
        chosen.push(
            plan(call, rank, layout, settings, &mut builder, schedule)
                .map_err(|error| ProofError::Plan { rank, error })?,
        );
    }
    if let Some(rank) = chosen.iter().position(|algorithm| *algorithm != chosen[0]) {
        return Err(ProofError::Choice { rank });
    }
    let mut phases = vec![schedules];
    if ByNodes::follows(chosen[0]) {
        let layout = Arc::new(layout.clone());
        phases.resize(3, vec![Schedule::default(); calls.len()]);
        for (rank, call) in calls.iter().enumerate() {
            let mut later =
                ByNodes::new(Participant { rank, layout: layout.clone(), settings: settings.clone() }, call);
            later.foresee_counts(|rank| calls[rank]);
            for (last, phase) in [false, true].into_iter().zip(&mut phases[1..]) {
                let listed = later.list(last, &mut builder).and_then(|()| builder.finish(&mut phase[rank]));
                listed.map_err(|error| ProofError::Plan { rank, error })?;
            }
        }
    }
    verify_phases(&calls, &Vec::from_iter(phases.iter().map(Vec::as_slice)))?;
    Ok(chosen[0])
}

/// Proves that `schedules` carry out `calls`, one of each for every rank.
pub fn verify(calls: &[Call], schedules: &[Schedule]) -> Result<(), ProofError> {
    verify_phases(calls, &[schedules])
}

/// The same for phases, which share their scratch and none of their messages.
fn verify_phases(calls: &[Call], phases: &[&[Schedule]]) -> Result<(), ProofError> {
    let definition = Definition::new(calls);
    let scratch_bytes = |rank: usize| phases.iter().map(|phase| phase[rank].scratch_bytes()).max().unwrap_or(0);
    let mut memories = Vec::from_iter((0..calls.len()).map(|rank| definition.memory(rank, scratch_bytes(rank))));
    let mut trees = Trees::new(calls[0].reduction(), definition.inputs());
    for schedules in phases {
        let order = machine::run(schedules, &mut memories, &mut trees)?;
        if calls[0] == Call::Barrier {
            machine::require_barrier(schedules, &order)?;
        }
    }
    definition.compare(&memories, &mut trees)
}

/// Runs schedules that reduce nothing on real bytes, with the same checks for races, bounds and deadlock.
pub fn interpret(schedules: &[Schedule], memories: &mut [RankMemory<u8>]) -> Result<(), ProofError> {
    machine::run(schedules, memories, &mut machine::NoArithmetic).map(drop)
}
