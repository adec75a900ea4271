//! `selvedge bench`: times messages and collectives on real ranks, and checks their data.

pub mod case;
mod conditions;
mod irregular;
pub mod measure;
mod overlap;
mod report;
pub mod workload;

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use case::Case;
use conditions::Conditions;
use report::{Format, Report, Row};
use selvedge::Options;
use selvedge_coll::select::Settings;
use selvedge_job::Identity;
use workload::{Buffers, Workload};

use crate::Outcome;
use crate::job_options::JobOptions;

#[derive(clap::Args)]
pub struct Args {
    /// What to time; several may be given, with commas between
    #[arg(required = true, value_name = "CASE", value_enum, ignore_case = true, value_delimiter = ',')]
    cases: Vec<Case>,
    /// Start this many ranks on this machine [default: join the launcher's job]
    #[arg(short = 'n', long, alias = "np", value_name = "N")]
    ranks: Option<usize>,
    /// Bytes for each peer (8, 4K, 1MiB); for allreduce, in all; for reqs, requests [default: 8,4K,64K,1M]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = selvedge::parse_size)]
    sizes: Vec<usize>,
    /// The kind of memory
    #[arg(long, value_enum, ignore_case = true, default_value_t = Buffers::Private)]
    buffers: Buffers,
    #[command(flatten)]
    conditions: Conditions,
    /// Also give each rank's own time for the same repetitions
    #[arg(long)]
    per_rank: bool,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
    /// How long to time each size for
    #[arg(long, value_name = "MS", env = "BUDGET_MS", default_value_t = 150)]
    budget_ms: u64,
    /// This process is one of the ranks that -n started.
    #[arg(long, hide = true)]
    as_rank: bool,
    #[command(flatten)]
    job: JobOptions,
}

impl Args {
    fn sizes(&self, case: Case) -> &[usize] {
        if self.sizes.is_empty() { case.usual_sizes() } else { &self.sizes }
    }

    /// The job's options, in which a bare algorithm's name stands for the algorithm of each case.
    fn options(&self) -> Result<Options, Box<dyn Error>> {
        let mut options = self.job.options()?;
        if self.cases == [Case::Overlap] {
            options = options.progress_thread(Identity::peek()?.rank == 0);
        }
        let Some(algorithm) = &self.job.algorithm else { return Ok(options) };
        let mut settings = Settings::default();
        for case in &self.cases {
            settings.apply(algorithm, case.collective()).map_err(|error| format!("--algorithm: {error}"))?;
        }
        Ok(options.algorithm(settings.to_string()))
    }

    fn check(&self, ranks: usize) -> Result<(), String> {
        if self.cases.len() > 1 && self.cases.contains(&Case::Startup) {
            return Err("startup times a whole job, so run it by itself".into());
        }
        if self.cases.len() > 1 && self.cases.contains(&Case::Overlap) {
            return Err("overlap starts a progress thread, which would slow other cases, so run it by itself".into());
        }
        self.cases.iter().try_for_each(|&case| self.sizes(case).iter().try_for_each(|&size| case.check(ranks, size)))
    }
}

pub fn main(args: Args) -> Outcome {
    let (options, began) = (args.options()?, Instant::now());
    let mut report = Report::new(args.format, args.per_rank);
    let Some(ranks) = args.ranks.filter(|_| !args.as_rank) else { return be_rank(&args, options, report) };
    args.check(ranks)?;
    let code = crate::run::relaunch(ranks, &args.job, None)?;
    if args.cases == [Case::Startup] && code == ExitCode::SUCCESS {
        report.add(Row::of_startup(ranks, began.elapsed()))?;
        report.finish()?;
    }
    Ok(code)
}

fn be_rank(args: &Args, options: Options, mut report: Report) -> Outcome {
    let began = Instant::now();
    let job = selvedge::init_with(options)?;
    let world = job.world().clone();
    let reports = world.rank() == 0 && !(args.as_rank && args.cases == [Case::Startup]);
    args.check(world.size())?;
    report.describe(&job);
    for &case in args.cases.iter().filter(|&&case| case != Case::Startup) {
        for &size in args.sizes(case) {
            let regular = || Workload::new(&world, case, size, args.buffers).map(|it| it.under(args.conditions));
            let budget = Duration::from_millis(args.budget_ms);
            let rows = if case == Case::Overlap {
                overlap::measure(&job, &mut regular()?, size, budget)?
            } else {
                let times = match irregular::workload(&world, case, size)? {
                    Some(mut workload) => {
                        args.conditions.around(&world, || measure::measure(&world, &mut *workload, budget))??
                    }
                    None => {
                        let mut workload = regular()?;
                        args.conditions.around(&world, || measure::measure(&world, &mut workload, budget))??
                    }
                };
                vec![Row::new(case, size, times.iter().map(|time| time / case.figures_per_step(size)).collect())]
            };
            rows.into_iter().filter(|_| reports).try_for_each(|row| report.add(row))?;
        }
    }
    world.barrier()?;
    job.finish()?;
    if reports {
        if args.cases == [Case::Startup] {
            report.add(Row::of_startup(world.size(), began.elapsed()))?;
        }
        report.finish()?;
    }
    Ok(ExitCode::SUCCESS)
}
