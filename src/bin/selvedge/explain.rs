//! `selvedge explain`: the algorithm that a collective would use on a described job, and why.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use selvedge::tuning::{Entry, Tuning};
use selvedge_coll::select::{CallSurvey, Collective, Extent, NetworkKind, Reason, Settings, survey};
use selvedge_topo::{Domain, Layout, Location, Policy};
use serde_json::json;

use crate::Outcome;
use crate::typical::{ELEMENT_BYTES, Typical};

/// Every rank's schedule may have to be built, so the time grows with the square of this.
const MOST_RANKS: i64 = 32_768;

#[derive(clap::Args)]
pub struct Args {
    /// The collective, such as alltoall, alltoallv, alltoallv_inplace, reduce_scatter or allreduce
    case: Collective,
    /// Ranks in the job, at most 32768
    #[arg(long, short = 'n', value_name = "P", value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    ranks: u32,
    /// Ranks on each node; the last may have fewer [default: all on one, or one for each core of --input]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    per_node: Option<u32>,
    /// The machine that each node is: an hwloc XML file, or a description such as "package:2 numa:4 core:16 pu:1"
    #[arg(short, long, value_name = "FILE.xml")]
    input: Option<PathBuf>,
    /// Bytes in each rank's block, or in the vector of allreduce, reduce, scan and broadcast (8, 4K, 1MiB)
    #[arg(long, value_name = "S", default_value = "8", value_parser = selvedge::parse_size)]
    size: usize,
    /// How ranks are dealt to nodes, and within those of --input
    #[arg(long, value_enum, ignore_case = true, default_value_t = NodeMap::Block)]
    map: NodeMap,
    /// Force an algorithm, as in ring, bruck:4 or permuted:0
    #[arg(long, value_name = "A")]
    algorithm: Option<String>,
    /// The network whose figures the cost model uses
    #[arg(long, value_enum, ignore_case = true, default_value_t = Wire::Tcp)]
    network: Wire,
    /// Ranks that take turns on each CPU [default: 1, or what the tuning file's entry says]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_cpu: Option<u32>,
    /// Follow this tuning file's first entry for such a job
    #[arg(long, value_name = "FILE", env = "SELVEDGE_TUNING")]
    tuning: Option<String>,
    /// Consider only the tuning file's entries for this provider
    #[arg(long, value_name = "NAME", requires = "tuning")]
    provider: Option<String>,
    /// For alltoallv: state no bound on the blocks
    #[arg(long)]
    unbounded: bool,
    /// Take the input from the receive buffer
    #[arg(long)]
    in_place: bool,
    /// Reduce in the one tree that follows rank order
    #[arg(long)]
    reproducible: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum NodeMap {
    /// Fill each node in turn, core after core
    Block,
    /// One rank to each node in turn, and within a node to each package
    Cyclic,
    /// Shuffled, the same way every time
    Random,
}

#[derive(Clone, Copy, ValueEnum)]
enum Wire {
    Tcp,
    Rdma,
}

pub fn main(args: Args) -> Outcome {
    let mut settings = Settings::default();
    settings.network = match args.network {
        Wire::Tcp => NetworkKind::Tcp,
        Wire::Rdma => NetworkKind::Rdma,
    };
    settings.apply(args.algorithm.as_deref().unwrap_or_default(), Some(args.case))?;
    let layout = args.layout()?;
    let file = args.tuning.as_deref().map(str::trim).filter(|file| !file.is_empty());
    let tuning = file.map(|file| Tuning::read(file.as_ref())).transpose()?;
    let entry = tuning.as_ref().and_then(|tuning| args.entry(tuning, &layout));
    settings.ranks_per_cpu = args.ranks_per_cpu.unwrap_or(1) as usize;
    if let Some(Entry { shape, rules, .. }) = entry {
        (settings.shm, settings.ranks_per_cpu) = (shape.shm, shape.ranks_per_cpu);
        settings.tuning = [(shape.extent, rules.clone())].into();
    }
    let Args { case: collective, size, in_place, reproducible, .. } = args;
    let typical = Typical { collective, size, in_place, reproducible, bounded: !args.unbounded };
    if typical.with_calls(1, |calls| calls[0].reduction().is_some()) && !size.is_multiple_of(ELEMENT_BYTES) {
        return Err(format!("{collective} sums f32, so --size must be a multiple of {ELEMENT_BYTES}").into());
    }
    let survey = typical.with_calls(layout.size(), |calls| survey(&layout, &settings, |rank| calls[rank]))?;
    let report = if args.json {
        serde_json::to_string_pretty(&to_json(&survey, entry)?)?
    } else {
        let used = entry.map_or("no entry for such a job".into(), |entry| format!("the entry for {}", entry.shape));
        args.to_text(&layout, &survey)
            + &file.map(|file| format!("\ntuning         {file}: {used}")).unwrap_or_default()
    };
    writeln!(std::io::stdout(), "{report}")?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn layout(&self) -> Result<Layout, selvedge_topo::Error> {
        let machine = self.input.as_deref().map(crate::topo::input::machine).transpose()?;
        let cores = machine.as_ref().map(|machine| machine.cores().len() as u32);
        let per_node = self.per_node.or(cores).unwrap_or(self.ranks).min(self.ranks);
        let mut seats = match machine {
            Some(machine) => {
                machine.place(per_node as usize, &Policy::default())?.iter().map(|seat| seat.location(0)).collect()
            }
            None => vec![Location::default(); per_node as usize],
        };
        let mut places: Vec<u32> = (0..self.ranks).collect();
        match self.map {
            NodeMap::Block => {}
            NodeMap::Cyclic => {
                places.sort_by_key(|place| place % per_node);
                let turn = |at: usize| seats[..at].iter().filter(|seat| seat.package == seats[at].package).count();
                let mut order = Vec::from_iter(0..seats.len());
                order.sort_by_cached_key(|&at| if self.input.is_some() { turn(at) } else { 0 });
                seats = order.into_iter().map(|at| seats[at]).collect();
            }
            NodeMap::Random => fastrand::Rng::with_seed(1).shuffle(&mut places),
        }
        Ok(Layout::new(
            places.into_iter().map(|place| Location { node: place / per_node, ..seats[(place % per_node) as usize] }),
        ))
    }

    /// The first entry of `tuning` that fits the description.
    fn entry<'a>(&self, tuning: &'a Tuning, layout: &Layout) -> Option<&'a Entry> {
        tuning.entries.iter().find(|Entry { shape, .. }| {
            let provider = self.provider.as_deref().map(str::trim);
            shape.extent == Extent::of(layout)
                && shape.domains.is_none_or(|domains| {
                    self.input.is_none() || domains == Domain::WITHIN_NODE.map(|one| layout.most_per_node(one))
                })
                && self.ranks_per_cpu.is_none_or(|ranks| ranks as usize == shape.ranks_per_cpu)
                && provider.is_none_or(|name| shape.provider.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name)))
        })
    }

    fn to_text(&self, layout: &Layout, survey: &CallSurvey) -> String {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(["algorithm", "model, usec", ""]);
        for candidate in &survey.candidates {
            let mark =
                if candidate.name == survey.algorithm.name { "chosen" } else { candidate.over_budget.unwrap_or("") };
            table.add_row(match candidate.usec {
                Ok(usec) => [candidate.name.into(), format!("{usec:.1}"), mark.into()],
                Err(why) => [candidate.name.into(), "-".into(), why.into()],
            });
        }
        table.column_iter_mut().skip(1).take(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let why = match survey.reason {
            Reason::Model => "the cheapest by the cost model",
            Reason::Tuned => "as the tuning file says",
            Reason::Forced => "as forced",
        };
        let [cache, numa, package] = survey.bytes_between;
        let crossing = match self.input {
            Some(_) => format!(
                "\nof those, {cache} bytes between caches, {numa} between NUMA nodes, {package} between packages"
            ),
            None => String::new(),
        };
        format!(
            "{} of {} bytes on {} ranks, {} nodes: {}, {why}\n\n{}\n\n\
             between nodes  {} messages, {} bytes, {} connections on the node with most\n\
             within nodes   {} messages, {} bytes{crossing}\n\
             scratch        {} bytes on the rank that needs most",
            self.case,
            self.size,
            layout.size(),
            layout.node_count(),
            survey.algorithm.name,
            table.trim_fmt(),
            survey.network.messages,
            survey.network.bytes,
            survey.connections_per_node,
            survey.node.messages,
            survey.node.bytes,
            survey.scratch_bytes,
        )
    }
}

fn predicted_usec(survey: &CallSurvey) -> Option<f64> {
    survey.candidates[usize::from(survey.algorithm.number)].usec.ok()
}

fn to_json(survey: &CallSurvey, entry: Option<&Entry>) -> Result<serde_json::Value, &'static str> {
    let bytes =
        |bytes: u128| u64::try_from(bytes).map_err(|_| "the job would move over 2^64 bytes; use a smaller --size");
    let candidates = survey.candidates.iter().map(|candidate| {
        json!({ "algorithm": candidate.name, "predicted_usec": candidate.usec.ok(), "unfit": candidate.usec.err(), "over_budget": candidate.over_budget })
    });
    let [cache, numa, package] = survey.bytes_between.map(bytes);
    Ok(json!({
        "algorithm": survey.algorithm.name,
        "reason": format!("{:?}", survey.reason).to_lowercase(),
        "tuning_entry": entry.map(|entry| entry.shape.to_string()),
        "network_messages": survey.network.messages,
        "network_bytes": bytes(survey.network.bytes)?,
        "node_messages": survey.node.messages,
        "node_bytes": bytes(survey.node.bytes)?,
        "connections_per_node": survey.connections_per_node,
        "bytes_between": { "cache": cache?, "numa": numa?, "package": package? },
        "scratch_bytes": survey.scratch_bytes,
        "predicted_usec": predicted_usec(survey),
        "candidates": candidates.collect::<Vec<_>>(),
    }))
}
