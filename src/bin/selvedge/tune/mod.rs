//! `selvedge tune`: measures the algorithms and eager limits in the job that it runs in, and writes a tuning file.

mod cell;
mod choices;
mod eager;
mod race;
mod report;

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::Duration;

use cell::Cell;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use selvedge::tuning::{Entry, Shape, Tuning, spell_size};
use selvedge::{Job, raw};
use selvedge_coll::select::Collective;
use selvedge_fabric::Transport;

use crate::Outcome;
use crate::bench::case::Case;
use crate::bench::workload::Buffers;
use crate::job_options::JobOptions;

const USUAL_SIZES: [usize; 8] = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];
/// Those that would need larger buffers than this are left out.
const USUAL_BUFFER_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// What to tune, with commas between: collectives, as `selvedge bench` names them [default: all with a choice]
    #[arg(value_name = "CASE", value_enum, ignore_case = true, value_delimiter = ',', hide_possible_values = true)]
    cases: Vec<Case>,
    /// Start this many ranks on this machine [default: join the launcher's job]
    #[arg(short = 'n', long, alias = "np", value_name = "N")]
    ranks: Option<usize>,
    /// The file to write. If it exists, its entries for other jobs are kept
    #[arg(short, long, value_name = "FILE", default_value = "selvedge-tuning.toml")]
    output: PathBuf,
    /// Write nothing: only measure how good the automatic choice is, under the job's options and tuning file
    #[arg(long, conflicts_with = "output")]
    check: bool,
    /// As for `selvedge bench` [default: 8,64,512,4K,16K,64K,256K,1M, while a buffer is at most 64 MiB]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = selvedge::parse_size)]
    sizes: Vec<usize>,
    /// The kind of memory
    #[arg(long, value_enum, ignore_case = true, default_value_t = Buffers::Private)]
    buffers: Buffers,
    /// How long to time each collective at each size for
    #[arg(long, value_name = "MS", default_value_t = 150)]
    budget_ms: u64,
    /// Print JSON, with every algorithm's time
    #[arg(long)]
    json: bool,
    /// This process is one of the ranks that -n started.
    #[arg(long, hide = true)]
    as_rank: bool,
    /// Where such a rank draws the progress bar, since its own output is passed on only by whole lines.
    #[arg(long, hide = true)]
    terminal: Option<PathBuf>,
    #[command(flatten)]
    job: JobOptions,
}

/// A collective at a size.
type TuneTask = ((Case, Collective), usize);

fn tunable(case: Case) -> Option<(Case, Collective)> {
    Some(case).filter(|case| !matches!(case, Case::AlltoallPersistent | Case::Overlap)).zip(case.collective())
}

impl Args {
    fn tasks(&self, ranks: usize) -> Result<Vec<TuneTask>, String> {
        if ranks < 2 {
            return Err("there is nothing to tune on one rank; pass -n N, or start this under a launcher".into());
        }
        let all = || Case::value_variants().iter().filter_map(|&case| tunable(case));
        if let Some(case) = self.cases.iter().find(|&&case| tunable(case).is_none()) {
            let names: Vec<_> = all().map(|(case, _)| case.name()).collect();
            return Err(format!("{} has no algorithms of its own; name some of {}", case.name(), names.join(", ")));
        }
        let mut tasks = Vec::new();
        for (case, collective) in all().filter(|(case, _)| self.cases.is_empty() || self.cases.contains(case)) {
            let mut sizes = match case {
                Case::Barrier => vec![0],
                _ if !self.sizes.is_empty() => self.sizes.clone(),
                _ => USUAL_SIZES
                    .into_iter()
                    .filter(|&size| case.buffer_bytes(ranks, size) <= USUAL_BUFFER_BYTES)
                    .collect(),
            };
            sizes.sort_unstable();
            sizes.dedup();
            for size in sizes {
                case.check(ranks, size)?;
                tasks.push(((case, collective), size));
            }
        }
        Ok(tasks)
    }

    fn progress_bar(&self, rank: usize, steps: usize) -> Result<ProgressBar, Box<dyn Error>> {
        let target = match &self.terminal {
            _ if rank > 0 => ProgressDrawTarget::hidden(),
            Some(path) => File::options().write(true).open(path).map_or(ProgressDrawTarget::hidden(), |terminal| {
                ProgressDrawTarget::term(console::Term::read_write_pair(io::stdin(), terminal), 10)
            }),
            None => ProgressDrawTarget::stderr(),
        };
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
        Ok(ProgressBar::with_draw_target(Some(steps as u64), target).with_style(style))
    }
}

pub fn main(mut args: Args) -> Outcome {
    if !args.check {
        args.job.untune();
    }
    if let Some(ranks) = args.ranks.filter(|_| !args.as_rank) {
        args.tasks(ranks)?;
        if !args.check {
            update(&args.output, None)?;
        }
        let terminal = io::stderr().is_terminal().then(|| format!("--terminal=/proc/{}/fd/2", process::id()).into());
        return crate::run::relaunch(ranks, &args.job, terminal);
    }
    let job = selvedge::init_with(args.job.options()?)?;
    let (tasks, leads) = (args.tasks(job.world().size())?, job.world().rank() == 0);
    if leads && !args.check {
        update(&args.output, None)?;
    }
    let (entry, cells) = measure(&job, &args, &tasks)?;
    job.finish()?;
    if leads {
        let report = if args.json { report::json(&entry.shape, &cells) } else { report::text(&entry.shape, &cells) };
        if !args.check {
            update(&args.output, Some((entry.clone(), &cells)))?;
        }
        writeln!(io::stdout(), "{report}")?;
        if !args.check && !args.json {
            writeln!(io::stdout(), "Wrote {}, for --tuning or SELVEDGE_TUNING", args.output.display())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(job: &Job, args: &Args, tasks: &[TuneTask]) -> Result<(Entry, Vec<Cell>), Box<dyn Error>> {
    let (world, budget) = (job.world(), Duration::from_millis(args.budget_ms));
    let bar = args.progress_bar(world.rank(), tasks.len())?;
    bar.set_message("eager limits");
    // First, since they bear on the algorithms.
    let limit = |transport| if args.check { Ok(None) } else { eager::tune(job, transport, args.buffers, budget) };
    let (shm_eager_limit, network_eager_limit) = (limit(Transport::Shm)?, limit(Transport::Network)?);
    let mut cells = Vec::new();
    for &(subject, size) in tasks {
        bar.set_message(format!("{} {}", subject.0.name(), spell_size(size)));
        cells.push(Cell::measure(world, subject, size, args.buffers, budget)?);
        bar.inc(1);
    }
    bar.finish_and_clear();
    let core = raw::core(world);
    let shape = Shape::new(core.layout(), core.settings(), job.provider());
    Ok((Entry { shape, shm_eager_limit, network_eager_limit, rules: choices::rules(&cells)? }, cells))
}

/// Puts an entry into `file`, keeping the old rules for what its cells do not cover. With none, it only finds out
/// whether it could, so that no measuring is wasted.
fn update(file: &Path, found: Option<(Entry, &[Cell])>) -> Result<(), Box<dyn Error>> {
    let file = &fs::canonicalize(file).unwrap_or_else(|_| file.into());
    if file.exists() && !file.is_file() {
        return Err(
            format!("{} is not an ordinary file; name one with --output, or pass --check", file.display()).into()
        );
    }
    let mut tuning = if file.exists() { Tuning::read(file)? } else { Tuning::default() };
    // A job that starts meanwhile must see the old file or the new, and never a part.
    let draft = file.with_extension(format!("{}.new", process::id()));
    let written = match found {
        None => fs::write(&draft, "").and_then(|()| fs::remove_file(&draft)),
        Some((mut entry, cells)) => {
            if let Some(old) = tuning.entry(&entry.shape) {
                choices::keep_unmeasured(&old.rules, cells, &mut entry.rules)?;
            }
            tuning.put(entry);
            fs::write(&draft, tuning.to_string()).and_then(|()| fs::rename(&draft, file))
        }
    };
    Ok(written.map_err(|error| format!("cannot write {}: {error}", file.display()))?)
}
