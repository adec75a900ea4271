//! `selvedge check`: tests and times a job's nodes and links, and names those that are slow or broken.

mod findings;
mod picture;
mod probes;

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use findings::Findings;
use selvedge_job::Identity;

use crate::Outcome;
use crate::job_options::JobOptions;

/// The exit status when all works but something is slow. 1 is a failure, and 2 a wrong argument.
const SLOW: u8 = 3;
/// No rank computes here, so a cut link need not take the usual minute to show.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// A launcher ends every rank once one fails, so the others leave rank 0 this long to write its report.
const REPORTING: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Start this many ranks on this machine [default: join the launcher's job]
    #[arg(short = 'n', long, value_name = "N")]
    ranks: Option<usize>,
    /// Where to write the report, with its heat map of the links
    #[arg(short, long, value_name = "FILE", default_value = "selvedge-check.svg")]
    output: PathBuf,
    /// This process is one of the ranks that -n started.
    #[arg(long, hide = true)]
    as_rank: bool,
    #[command(flatten)]
    job: JobOptions,
}

pub fn main(args: Args) -> Outcome {
    if let Some(ranks) = args.ranks.filter(|_| !args.as_rank) {
        return crate::run::relaunch(ranks, &args.job, None);
    }
    let (rank, mut findings) = (Identity::peek()?.rank, Findings::default());
    if let Err(error) = examine(&args, &mut findings) {
        let culprit = error.downcast_ref::<selvedge::Error>().and_then(selvedge::Error::culprit);
        // Only this rank may know its host yet, or what went wrong.
        if culprit.is_none_or(|culprit| culprit == rank) {
            eprintln!("selvedge: rank {rank} is on {}, and failed: {error}", probes::host_name());
        }
        if rank != 0 {
            std::thread::sleep(REPORTING);
            return Ok(ExitCode::FAILURE);
        }
        findings.failure = Some((error.to_string(), culprit));
    }
    if rank != 0 {
        return Ok(ExitCode::SUCCESS);
    }
    let (lines, file) = (findings.lines(), args.output.display());
    let written = std::fs::write(&args.output, picture::draw(&findings, &lines));
    writeln!(std::io::stdout(), "{}", lines.join("\n"))?;
    written.map_err(|error| format!("cannot write {file}: {error}; name another file with --output"))?;
    writeln!(std::io::stdout(), "The report is in {file}.")?;
    Ok(match findings.failure {
        Some(_) => ExitCode::FAILURE,
        None if findings.slow_parts().is_empty() => ExitCode::SUCCESS,
        None => ExitCode::from(SLOW),
    })
}

/// Rank 0's `findings` keep what was measured before any error.
fn examine(args: &Args, findings: &mut Findings) -> Result<(), Box<dyn Error>> {
    let mut options = args.job.options()?;
    if std::env::var_os("SELVEDGE_SILENCE_LIMIT").is_none_or(|limit| limit.is_empty()) {
        options = options.silence_limit(SILENCE_LIMIT);
    }
    let job = selvedge::init_with(options)?;
    probes::roster(&job, findings);
    let probed = probes::nodes(&job, findings)
        .and_then(|()| probes::links(&job, findings))
        .and_then(|()| probes::collectives(job.world(), findings));
    // Only this rank has seen wrong data, and rank 0 writes the report.
    if let Some(finding) = probed.as_ref().err().filter(|error| !error.is::<selvedge::Error>()) {
        selvedge::raw::core(job.world()).fail_job(finding.to_string());
    }
    probed?;
    Ok(job.finish()?)
}
