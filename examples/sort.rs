//! Sorts the lines of a file across the ranks of a job, into the order of `LC_ALL=C sort`.
//!
//! ```text
//! selvedge run -n 4 target/release/examples/sort [--in-place BUDGET] IN OUT
//! ```
//!
//! It is a sample sort. From a sample of the lines, the ranks agree on one range of lines for each. They read a share
//! of the file each, send every line to its range's rank in one alltoallv, sort what they get, and write their parts.
//! No rank holds the whole file. Under a cluster's launcher, both files must be on a file system that all nodes share.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use selvedge::{Comm, Sum};

/// Enough for the ranges to be equal to within about a tenth.
const SAMPLES_A_RANK: f64 = 1000.0;
const IO_BYTES: usize = 256 << 10;

/// Sorts the lines of a file bytewise, across the ranks of a job.
#[derive(Parser)]
#[command(name = "sort")]
pub struct Args {
    /// The file to sort
    input: PathBuf,
    /// The file to write, which may be the same one
    output: PathBuf,
    /// Exchange the lines within one buffer and this much scratch memory, such as 16M, instead of between two
    #[arg(long, value_name = "BUDGET", value_parser = selvedge::parse_size)]
    in_place: Option<usize>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let run = || -> Result<(), Box<dyn Error>> {
        let job = selvedge::init()?;
        sort(job.world(), &args)?;
        Ok(job.finish()?)
    };
    run().inspect_err(|error| eprintln!("sort: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Sorts the file, and returns how many of its bytes fell to this rank.
pub fn sort(world: &Comm, args: &Args) -> Result<usize, Box<dyn Error>> {
    let reading = |error| format!("cannot read {}: {error}", args.input.display());
    let writing = |error| format!("cannot write {}: {error}", args.output.display());
    let input = open(&args.input, File::options().read(true)).map_err(reading)?;
    // It may be the input, so it stays as it is until the exchange, by which all ranks have read their shares.
    let output = open(&args.output, File::options().write(true).create(true).truncate(false)).map_err(writing)?;
    let share = Share::new(input, world).map_err(reading)?;

    let splitters = choose_splitters(world, share.sample().map_err(reading)?)?;
    let mut buckets = vec![Vec::new(); world.size()];
    let deal = |line: &[u8], offset| {
        let rank = splitters.partition_point(|splitter| (&splitter.line[..], splitter.offset) < (line, offset));
        buckets[rank].extend_from_slice(line);
        buckets[rank].push(b'\n');
    };
    share.for_each_line(deal).map_err(reading)?;
    let text = exchange(world, buckets, args.in_place)?;

    let (mut start, len) = ([0], text.len() as u64);
    world.exclusive_scan(&[len], &mut start, Sum)?;
    write_sorted(&text, &output, start[0]).map_err(writing)?;
    if world.rank() == world.size() - 1 {
        output.set_len(start[0] + len).map_err(writing)?;
    }
    Ok(text.len())
}

/// A line that stands for `weight` bytes of the file. Its offset breaks ties, so that equal lines spread out too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Sample {
    line: Vec<u8>,
    offset: u64,
    weight: u64,
}

/// The last line of each rank's range, but for the last rank's. Every rank gets the same ones.
fn choose_splitters(world: &Comm, own: Vec<Sample>) -> selvedge::Result<Vec<Sample>> {
    let text: Vec<u8> = own.iter().flat_map(|sample| sample.line.iter().chain(b"\n")).copied().collect();
    let facts: Vec<[u64; 2]> = own.iter().map(|sample| [sample.offset, sample.weight]).collect();
    let (text, facts) = (gather_all(world, &text)?, gather_all(world, &facts)?);
    let sample = |(line, [offset, weight]): (&[u8], [u64; 2])| Sample { line: line.to_vec(), offset, weight };
    let mut samples: Vec<Sample> = lines(&text).zip(facts).map(sample).collect();
    samples.sort_unstable();

    let each = samples.iter().map(|sample| sample.weight).sum::<u64>() / world.size() as u64;
    let (mut splitters, mut below) = (Vec::new(), 0);
    for sample in samples {
        below += sample.weight;
        if below >= each * (splitters.len() as u64 + 1) && splitters.len() + 1 < world.size() {
            splitters.push(sample);
        }
    }
    Ok(splitters)
}

/// Every rank's `own`, one after another.
fn gather_all<T: selvedge::Pod>(world: &Comm, own: &[T]) -> selvedge::Result<Vec<T>> {
    let mut counts = vec![0; world.size()];
    world.allgather(&[own.len()], &mut counts)?;
    let mut all = vec![T::zeroed(); counts.iter().sum()];
    world.allgatherv(own, &mut all, &counts)?;
    Ok(all)
}

/// Sends each rank its bucket, and returns the buckets that are sent to this one.
fn exchange(world: &Comm, buckets: Vec<Vec<u8>>, budget_bytes: Option<usize>) -> selvedge::Result<Vec<u8>> {
    let counts: Vec<usize> = buckets.iter().map(Vec::len).collect();
    let mut text = Vec::new();
    // Each bucket is freed as soon as it is copied.
    buckets.into_iter().for_each(|bucket| text.extend(bucket));
    // A shuffle is an alltoallv that finds out the receive counts by itself.
    let Some(budget_bytes) = budget_bytes else { return Ok(world.shuffle(&text, &counts, 1)?.0) };

    let mut arriving = [0];
    world.reduce_scatter_block(&counts, &mut arriving, Sum)?;
    text.resize(text.len().max(arriving[0]), 0);
    let routes = world.shuffle_in_place(&mut text, &counts, 1, budget_bytes)?;
    text.truncate(routes.received_len());
    Ok(text)
}

fn write_sorted(text: &[u8], mut output: &File, start: u64) -> io::Result<()> {
    // Most comparisons end at a line's first bytes, which are kept beside it as a number.
    let first_bytes = |line: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| line.get(at).copied().unwrap_or(0)));
    let mut keyed: Vec<(u64, &[u8])> = lines(text).map(|line| (first_bytes(line), line)).collect();
    keyed.sort_unstable();

    output.seek(SeekFrom::Start(start))?;
    let mut output = BufWriter::with_capacity(IO_BYTES, output);
    for (_, line) in keyed {
        output.write_all(line)?;
        output.write_all(b"\n")?;
    }
    output.flush()
}

/// The lines of `text`, less the newline that each ends in.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').map(|line| &line[..line.len() - 1])
}

fn open(path: &Path, options: &fs::OpenOptions) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it must be a regular file, not a pipe, device or folder: each rank seeks in it"));
    }
    options.open(path)
}

/// The lines that start in one rank's equal part of a file.
struct Share {
    file: File,
    bytes: std::ops::Range<u64>,
    ranks: u64,
    file_bytes: u64,
}

impl Share {
    fn new(file: File, world: &Comm) -> io::Result<Self> {
        let (rank, ranks, file_bytes) = (world.rank() as u64, world.size() as u64, file.metadata()?.len());
        let part = file_bytes.div_ceil(ranks);
        // The last rank reads on to the end, since files such as those in /proc give their length as 0.
        let end = if rank + 1 == ranks { u64::MAX } else { (rank + 1) * part };
        Ok(Self { file, bytes: rank * part..end, ranks, file_bytes })
    }

    /// Visits each line, less its newline, with its offset in the file.
    fn for_each_line(&self, mut visit: impl FnMut(&[u8], u64)) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(IO_BYTES, &self.file);
        let mut offset = reader.seek(SeekFrom::Start(self.bytes.start.saturating_sub(1)))?;
        if self.bytes.start > 0 {
            offset += reader.by_ref().take(self.bytes.end - offset).skip_until(b'\n')? as u64;
        }
        let mut line = Vec::new();
        while offset < self.bytes.end && reader.read_until(b'\n', &mut line)? > 0 {
            visit(line.strip_suffix(b"\n").unwrap_or(&line), offset);
            offset += line.len() as u64;
            line.clear();
        }
        Ok(())
    }

    /// Draws lines by their length, but so rarely that all the ranks' samples together are about one share at most.
    fn sample(&self) -> io::Result<Vec<Sample>> {
        let mut random = fastrand::Rng::with_seed(self.bytes.start);
        let spacing = self.file_bytes as f64 / (SAMPLES_A_RANK * self.ranks as f64);
        let mut samples = Vec::new();
        if self.ranks > 1 {
            self.for_each_line(|line, offset| {
                let len = line.len() as f64 + 1.0;
                let weight = spacing.max(len * self.ranks as f64);
                if random.f64() * weight < len {
                    samples.push(Sample { line: line.to_vec(), offset, weight: weight as u64 });
                }
            })?;
        }
        Ok(samples)
    }
}
