//! Runs one case on every library in turn, round after round.

use std::fs;
use std::process::{Command, Output, Stdio};
use std::time::Instant;

use crate::peers::Contender;
use crate::samples::{Case, Lane, OURS, Series, Setting, name};
use crate::{Args, Result};

/// A cache line that takes longer than this from one core to the other has left a shared cache.
const FAR_NANOSECONDS: f64 = 130.0;
const EXIT_UNSUPPORTED: i32 = 3;
const EXIT_TIMED_OUT: i32 = 124;
/// Fewer than a job over tcp sends to connect and check its data once.
const LEAST_TCP_PACKETS: u64 = 20;

fn sizes(args: &Args, case: Case) -> &[u64] {
    match case {
        Case::Barrier | Case::Startup => &[0],
        _ if !args.sizes.is_empty() => &args.sizes,
        Case::Halo => &[64, 1 << 10, 8 << 10],
        Case::Reqs => &[1000, 10_000],
        _ => &[8, 4 << 10, 64 << 10, 1 << 20],
    }
}

/// The namespace is this command's alone, so they are all its jobs'.
fn loopback_packets() -> Result<u64> {
    let devices = fs::read_to_string("/proc/net/dev")?;
    let counts = devices.lines().find_map(|line| line.trim().strip_prefix("lo:"));
    Ok(counts.and_then(|counts| counts.split_whitespace().nth(1)).ok_or("there is no loopback")?.parse()?)
}

/// Runs `contender` once, and records what it measured.
fn run_once(args: &Args, contender: &Contender, series: &mut Series) -> Result<Output> {
    let sizes: Vec<String> = sizes(args, series.case).iter().map(u64::to_string).collect();
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--kill-after=5", &args.timeout.to_string()]).args(&contender.command);
    command.arg(name(&series.case));
    let is_bench = contender.name == OURS && args.runs_bench();
    command.args(is_bench.then_some("--sizes")).arg(sizes.join(","));
    command.envs(contender.variables.iter().cloned()).stdin(Stdio::null());
    command.env("BUDGET_MS", args.budget_ms.to_string()).env("PROBE", u8::from(args.far).to_string());
    for (condition, holds) in [("vary", args.vary), ("pending", args.pending), ("read", args.read)] {
        command.env(condition.to_uppercase(), u8::from(holds).to_string());
        command.args((holds && is_bench).then(|| format!("--{condition}")));
    }
    let began = Instant::now();
    let output = command.output().map_err(|error| format!("cannot run timeout: {error}; install coreutils"))?;
    if series.case == Case::Startup {
        series.record(0, &contender.name, output.status.success().then(|| began.elapsed().as_secs_f64() * 1e6));
        return Ok(output);
    }
    let start = name(&series.case) + ",";
    for line in String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| line.strip_prefix(&start)) {
        let figures: Vec<f64> = line.split(',').map_while(|figure| figure.trim().parse().ok()).collect();
        if let [_ranks, size, usec, ref probes @ ..] = figures[..] {
            let counts = probes.iter().all(|&nanoseconds| nanoseconds > FAR_NANOSECONDS);
            series.record(size as u64, &contender.name, counts.then_some(usec));
        }
    }
    Ok(output)
}

fn failure(args: &Args, output: &Output) -> Option<String> {
    let errors = String::from_utf8_lossy(&output.stderr);
    let said = errors.lines().map(str::trim).find(|line| line.contains(char::is_alphabetic)).unwrap_or_default();
    match output.status.code() {
        Some(0) => None,
        Some(EXIT_UNSUPPORTED) => Some("lacks this case".into()),
        Some(EXIT_TIMED_OUT) => Some(format!("took over {} s", args.timeout)),
        _ => Some(format!("failed ({}): {said}", output.status)),
    }
}

pub fn run(args: &Args, case: Case, ours: &Contender, peers: &[Contender]) -> Result<Series> {
    let &Args { lane, ranks, shared, far, vary, pending, read, .. } = args;
    let (c_abi, accelerated) = (args.c_abi.is_some(), args.accelerate.is_some());
    let setting = Setting { lane, ranks, shared, c_abi, far, vary, pending, read, accelerated };
    let mut series = Series { case, setting, usec: Default::default(), stopped: Default::default() };
    let mut running: Vec<&Contender> = peers.iter().collect();
    for round in 1..=args.rounds {
        eprintln!("{} ({setting}): round {round} of {}", name(&case), args.rounds);
        let before = loopback_packets()?;
        if let Some(failure) = failure(args, &run_once(args, ours, &mut series)?) {
            return Err(format!("selvedge {failure}").into());
        }
        if lane == Lane::Tcp && case != Case::Startup && loopback_packets()? - before < LEAST_TCP_PACKETS {
            return Err("selvedge sent next to nothing over loopback, so that run did not use tcp".into());
        }
        for peer in std::mem::take(&mut running) {
            match failure(args, &run_once(args, peer, &mut series)?) {
                Some(failure) => drop(series.stopped.insert(format!("{} {failure}", peer.name))),
                None => running.push(peer),
            }
        }
    }
    Ok(series)
}
