//! `selvedge explain`: the algorithm that a collective would use on a described job, and why.

use std::io::Write;
use std::process::ExitCode;

use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use selvedge_coll::call::{Blocks, Call, ReductionTraits, Shares};
use selvedge_coll::plan::{Collective, Network, Settings, Survey, survey};
use selvedge_topo::Layout;
use serde_json::json;

use crate::Outcome;

/// Every rank's schedule is built, so the time grows with the square of this.
const MOST_RANKS: i64 = 16_384;
/// Reductions are sums of `f32`.
const ELEMENT_BYTES: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The collective, such as alltoall, alltoallv, alltoallv_inplace, reduce_scatter or allreduce
    case: Collective,
    /// Ranks in the job, at most 16384
    #[arg(long, short = 'n', value_name = "P", value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    ranks: u32,
    /// Ranks on each node; the last may have fewer [default: all on one]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    per_node: Option<u32>,
    /// Bytes in each rank's block, or in the vector of allreduce, reduce, scan and broadcast (8, 4K, 1MiB)
    #[arg(long, value_name = "S", default_value = "8", value_parser = parse_bytes)]
    size: usize,
    /// How ranks are dealt to nodes
    #[arg(long, value_enum, ignore_case = true, default_value_t = Map::Block)]
    map: Map,
    /// Force an algorithm, as in ring, bruck:4 or permuted:0
    #[arg(long, value_name = "A")]
    algorithm: Option<String>,
    /// The network whose figures the cost model uses
    #[arg(long, value_enum, ignore_case = true, default_value_t = Wire::Tcp)]
    network: Wire,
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
enum Map {
    /// Fill each node in turn
    Block,
    /// One rank to each node in turn
    Cyclic,
    /// Shuffled, the same way every time
    Random,
}

#[derive(Clone, Copy, ValueEnum)]
enum Wire {
    Tcp,
    Rdma,
}

pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    bytes.ok().and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| "write a size such as 8, 4K or 1MiB".into())
}

pub fn main(args: Args) -> Outcome {
    let mut settings = Settings::default();
    settings.network = match args.network {
        Wire::Tcp => Network::Tcp,
        Wire::Rdma => Network::Rdma,
    };
    settings.apply(args.algorithm.as_deref().unwrap_or_default(), Some(args.case))?;
    let layout = args.layout();
    let counts = vec![args.size; layout.size()];
    if args.call(0, &counts).reduction().is_some() && !args.size.is_multiple_of(ELEMENT_BYTES) {
        return Err(format!("{} sums f32, so --size must be a multiple of {ELEMENT_BYTES}", args.case).into());
    }
    let survey = survey(&layout, &settings, |rank| args.call(rank, &counts))?;
    let report =
        if args.json { serde_json::to_string_pretty(&to_json(&survey)?)? } else { args.to_text(&layout, &survey) };
    writeln!(std::io::stdout(), "{report}")?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn layout(&self) -> Layout {
        let per_node = self.per_node.unwrap_or(self.ranks);
        let mut places: Vec<u32> = (0..self.ranks).collect();
        match self.map {
            Map::Block => {}
            Map::Cyclic => places.sort_by_key(|place| place % per_node),
            Map::Random => fastrand::Rng::with_seed(1).shuffle(&mut places),
        }
        Layout::of_nodes(places.into_iter().map(|place| place / per_node))
    }

    fn call<'a>(&self, rank: usize, counts: &'a [usize]) -> Call<'a> {
        let (bytes, block_bytes, count, root) = (self.size, self.size, self.size / ELEMENT_BYTES, 0);
        let blocks = Blocks { element_bytes: 1, counts, displacements: None, shapes: None };
        let (in_place, on_root) = (self.in_place, (rank == root).then_some(blocks));
        let root_in_place = in_place && rank == root;
        let reduction = ReductionTraits {
            element_bytes: ELEMENT_BYTES,
            partial_bytes: ELEMENT_BYTES,
            ordered: self.reproducible,
            fused: true,
            average: false,
        };
        match self.case {
            Collective::Barrier => Call::Barrier,
            Collective::Alltoall => Call::Alltoall { block_bytes, in_place },
            Collective::Alltoallv if !in_place => {
                Call::Alltoallv { send: blocks, recv: blocks, largest_block_bytes: Some(bytes) }
            }
            Collective::Alltoallv | Collective::AlltoallvInPlace => Call::AlltoallvInPlace { blocks },
            Collective::ReduceScatter => Call::ReduceScatter { shares: Shares::Equal(count), reduction, in_place },
            Collective::Allreduce => Call::Allreduce { count, reduction, in_place },
            Collective::Reduce => Call::Reduce { count, root, reduction, in_place: root_in_place },
            Collective::Scan => Call::Scan { count, reduction, inclusive: true, in_place },
            Collective::Broadcast => Call::Broadcast { bytes, root },
            Collective::Gather => Call::Gather { block_bytes, root, in_place: root_in_place },
            Collective::Gatherv => Call::Gatherv { bytes, recv: on_root, root, in_place: root_in_place },
            Collective::Scatter => Call::Scatter { block_bytes, root, in_place: root_in_place },
            Collective::Scatterv => Call::Scatterv { bytes, send: on_root, root, in_place: root_in_place },
            Collective::Allgather => Call::Allgather { block_bytes, in_place },
            Collective::Allgatherv => Call::Allgatherv { recv: blocks, in_place },
        }
    }

    fn to_text(&self, layout: &Layout, survey: &Survey) -> String {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(["algorithm", "model, usec", ""]);
        for candidate in &survey.candidates {
            let mark = if candidate.name == survey.algorithm.name { "chosen" } else { "" };
            table.add_row(match candidate.usec {
                Ok(usec) => [candidate.name.into(), format!("{usec:.1}"), mark.into()],
                Err(why) => [candidate.name.into(), "-".into(), why.into()],
            });
        }
        table.column_iter_mut().skip(1).take(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let cheaper =
            survey.candidates.iter().any(|other| other.usec.is_ok_and(|usec| Some(usec) < predicted_usec(survey)));
        let why = if cheaper { "as forced" } else { "the cheapest by the cost model" };
        format!(
            "{} of {} bytes on {} ranks, {} nodes: {}, {why}\n\n{}\n\n\
             between nodes  {} messages, {} bytes\n\
             within nodes   {} messages, {} bytes\n\
             scratch        {} bytes on the rank that needs most",
            self.case,
            self.size,
            layout.size(),
            layout.node_count(),
            survey.algorithm.name,
            table.trim_fmt(),
            survey.network.messages,
            survey.network.bytes,
            survey.node.messages,
            survey.node.bytes,
            survey.scratch_bytes,
        )
    }
}

fn predicted_usec(survey: &Survey) -> Option<f64> {
    survey.candidates[usize::from(survey.algorithm.number)].usec.ok()
}

fn to_json(survey: &Survey) -> Result<serde_json::Value, &'static str> {
    let bytes =
        |bytes: u128| u64::try_from(bytes).map_err(|_| "the job would move over 2^64 bytes; use a smaller --size");
    let candidates = survey.candidates.iter().map(|candidate| {
        json!({ "algorithm": candidate.name, "predicted_usec": candidate.usec.ok(), "unfit": candidate.usec.err() })
    });
    Ok(json!({
        "algorithm": survey.algorithm.name,
        "network_messages": survey.network.messages,
        "network_bytes": bytes(survey.network.bytes)?,
        "node_messages": survey.node.messages,
        "node_bytes": bytes(survey.node.bytes)?,
        "scratch_bytes": survey.scratch_bytes,
        "predicted_usec": predicted_usec(survey),
        "candidates": candidates.collect::<Vec<_>>(),
    }))
}
