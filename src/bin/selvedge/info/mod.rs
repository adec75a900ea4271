//! `selvedge info`: what a job would use on this node and why, what is wrong, and which nodes of a job differ.

mod compare;
mod node;
mod text;

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::builder::FalseyValueParser;
use selvedge_fabric::ofi;
use selvedge_job::{Bootstrap, Identity};
use serde::Serialize;

use compare::Job;
use node::Node;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Try this provider [default: FI_PROVIDER, or else the best]
    #[arg(long, env = "SELVEDGE_PROVIDER", value_name = "NAME")]
    provider: Option<String>,
    /// Try this network interface, subnet or fabric device
    #[arg(long, env = "SELVEDGE_INTERFACE", value_name = "NAME")]
    interface: Option<String>,
    /// Exit with status 1 unless every rank opens an RDMA provider
    #[arg(long, env = "SELVEDGE_REQUIRE_RDMA", value_parser = FalseyValueParser::new())]
    require_rdma: bool,
}

#[derive(Serialize)]
struct Report {
    /// Raised when a field changes its meaning or goes.
    format: u32,
    #[serde(flatten)]
    node: Node,
    /// Present when a launcher started several ranks.
    job: Option<Job>,
}

pub fn main(args: Args) -> crate::Outcome {
    // With a launcher that offers no protocol, each rank still reports on its own node.
    let identity = Identity::peek();
    let known = identity.as_ref().ok();
    let size = known.and_then(|identity| identity.size).unwrap_or(1).try_into()?;
    ofi::prepare_environment(known.and_then(|identity| identity.job.as_deref()).unwrap_or_default(), size);

    let mut node = Node::inspect(&args, size);
    let mut bootstrap = match identity.and_then(|_| Bootstrap::detect()) {
        Ok(bootstrap) => bootstrap,
        Err(error) => {
            node.problems.push(format!("the nodes of this job cannot be compared: {error}"));
            return report(vec![node], &args);
        }
    };
    // The findings go through the launcher, so that a broken fabric can be reported.
    bootstrap.put("info", &serde_json::to_vec(&node)?)?;
    bootstrap.fence()?;
    let status = if bootstrap.rank() == 0 { report(gather(&mut bootstrap)?, &args)? } else { ExitCode::SUCCESS };
    // A launcher may drop the values of a rank that has left.
    bootstrap.fence()?;
    bootstrap.joined().finalize()?;
    Ok(status)
}

fn gather(bootstrap: &mut Bootstrap<'_>) -> Result<Vec<Node>, Box<dyn Error>> {
    let ranks = 0..bootstrap.size();
    let read = |rank| {
        serde_json::from_slice(&bootstrap.get(rank, "info")?)
            .map_err(|error| format!("rank {rank} runs another version of selvedge: {error}").into())
    };
    ranks.map(read).collect()
}

/// Prints the first of `nodes`, and how the rest compare.
fn report(mut nodes: Vec<Node>, args: &Args) -> crate::Outcome {
    let passed = !args.require_rdma || nodes.iter().all(|node| node.choice.as_ref().is_some_and(|choice| choice.rdma));
    let job = (nodes.len() > 1).then(|| Job::compare(&nodes, args));
    let report = Report { format: 1, node: nodes.swap_remove(0), job };
    let text = if args.json { serde_json::to_string(&report)? } else { text::write(&report) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}
