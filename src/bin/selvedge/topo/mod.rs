//! `selvedge topo`: where the ranks of a job would run, on this machine or a described one.

pub mod input;
mod picture;
mod table;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use selvedge_topo::{Machine, Nic, Placement};
use serde_json::json;

use crate::job_options::PlacementOptions;

#[derive(clap::Args)]
pub struct Args {
    /// An hwloc XML file, or a synthetic description such as "package:2 numa:1 core:8 pu:2" [default: this machine]
    #[arg(short, long, value_name = "FILE.xml")]
    input: Option<PathBuf>,
    /// The number of ranks on the machine
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    ranks: usize,
    #[command(flatten)]
    placement: PlacementOptions,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the machine, with its ranks and NICs, in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Only load this XML file, to show whether hwloc survives it
    #[arg(long, hide = true)]
    trial_load: Option<PathBuf>,
}

pub fn main(args: Args) -> crate::Outcome {
    if let Some(file) = &args.trial_load {
        return input::trial_load(file);
    }
    let machine = args.input.as_deref().map_or_else(Machine::discover, input::machine)?.under_slurm();
    let placements = machine.place(args.ranks, &args.placement.policy()?)?;
    let name = args.input.as_deref().map(|input| input.file_name().map_or(input, Path::new).to_string_lossy());
    let report = Report { name: name.as_deref().unwrap_or("this machine"), machine: &machine, placements: &placements };

    if let Some(path) = &args.svg {
        fs::write(path, picture::draw(&report)).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let text = if args.json { to_json(&placements).to_string() } else { table::write(&report) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn to_json(placements: &[Placement]) -> serde_json::Value {
    let entry = |(rank, placement): (usize, &Placement)| {
        let nic = placement.nic.as_ref().map(|nic| &nic.name);
        json!({ "rank": rank, "cpus": placement.cpus, "numa": placement.numa, "nic": nic })
    };
    json!({ "ranks": placements.iter().enumerate().map(entry).collect::<Vec<_>>() })
}

/// A placement, and the phrases that the table and the picture share.
struct Report<'a> {
    name: &'a str,
    machine: &'a Machine,
    placements: &'a [Placement],
}

impl Report<'_> {
    fn summary(&self) -> String {
        let packages = distinct(self.machine.cores().iter().map(|core| core.package));
        let slow = self.machine.cores().iter().filter(|core| core.tier > 0).count();
        format!(
            "{} on {}: {}, {}, {}{}, {}",
            counted(self.placements.len(), "rank"),
            self.name,
            counted(packages.len(), "package"),
            counted(self.machine.numa_nodes().len(), "NUMA node"),
            counted(self.machine.cores().len(), "core"),
            if slow > 0 { format!(" ({slow} slow)") } else { String::new() },
            counted(self.machine.cpus().len(), "CPU"),
        )
    }

    fn ranks_where(&self, test: impl Fn(&Placement) -> bool) -> Vec<u32> {
        (0..).zip(self.placements).filter(|(_, placement)| test(placement)).map(|(rank, _)| rank).collect()
    }

    fn ranks_using(&self, nic: &Nic) -> Vec<u32> {
        self.ranks_where(|placement| placement.nic.as_ref().is_some_and(|used| used.name == nic.name))
    }

    /// How many ranks use `nic`, or why none does.
    fn use_of(&self, nic: &Nic) -> String {
        match (self.ranks_using(nic).len(), &self.placements[0].nic) {
            _ if !nic.live => "down".into(),
            (0, Some(used)) if used.network() != nic.network() => "unused: another network".into(),
            (0, _) => "unused".into(),
            (ranks, _) => counted(ranks, "rank"),
        }
    }

    /// The NUMA nodes whose cores `nic` is attached beside.
    fn nodes_beside(&self, nic: &Nic) -> Vec<u32> {
        let cores = self.machine.cores_of(&nic.cpus);
        distinct(cores.map(|core| core.numa))
    }
}

fn distinct(numbers: impl Iterator<Item = u32>) -> Vec<u32> {
    numbers.collect::<BTreeSet<_>>().into_iter().collect()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
