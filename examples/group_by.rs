//! Counts and sums a CSV file's second column for each value of its first, within a budget of memory.
//!
//! ```text
//! selvedge run -n 4 target/release/examples/group_by FILE.csv 16M
//! ```
//!
//! Each rank reads a share of the file, and streams each row to the rank that its key hashes to. If one key is most of
//! the file, its rank slows the others down, and nothing piles up. Only the groups must fit in memory.
//!
//! The file has a header, and its second column is whole numbers. No field may hold a line break, since a rank finds
//! the start of its share by looking for one.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::ExitCode;

use selvedge::Comm;

/// For each key, its rows and their sum.
pub type Groups = BTreeMap<Vec<u8>, (u64, i128)>;

/// What precedes the key in a record: the row's value, and the key's length.
type Header = [i64; 2];

/// Prints the groups, as CSV.
pub fn main() -> ExitCode {
    let run = || -> Result<(), Box<dyn Error>> {
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let [file, budget] = &arguments[..] else { return Err("usage: group_by FILE.csv BUDGET".into()) };
        let job = selvedge::init()?;
        let mut table = csv::Writer::from_writer(Vec::new());
        for (key, (rows, sum)) in group(job.world(), file.as_ref(), selvedge::parse_size(&budget.to_string_lossy())?)? {
            table.write_record([key, rows.to_string().into(), sum.to_string().into()])?;
        }
        std::io::stdout().write_all(&job.world().gather_vec(&table.into_inner()?, 0)?)?;
        Ok(job.finish()?)
    };
    run().inspect_err(|error| eprintln!("group_by: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The groups that fall to this rank.
pub fn group(world: &Comm, path: &Path, budget_bytes: usize) -> Result<Groups, Box<dyn Error>> {
    let mut file =
        BufReader::new(File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?);
    let len = file.get_ref().metadata()?.len();
    let [from, to] = [0, 1].map(|next| len * (world.rank() + next) as u64 / world.size() as u64);
    // A row belongs to the share that holds the line break before it, so the header belongs to none.
    let start = file.seek(SeekFrom::Start(from))? + file.skip_until(b'\n')? as u64;
    let end = file.seek(SeekFrom::Start(to))? + file.skip_until(b'\n')? as u64;
    file.seek(SeekFrom::Start(start))?;
    let share = std::io::Read::take(file, end - start);

    let mut groups = Groups::new();
    let mut on_batch = |_source, mut batch: &[u8]| {
        while let Some(header) = batch.split_off(..size_of::<Header>()) {
            let [value, key_bytes]: Header = selvedge::bytemuck::pod_read_unaligned(header);
            let key = batch.split_off(..key_bytes as usize).expect("a record is never split");
            let (rows, sum) = groups.entry(key.to_vec()).or_default();
            (*rows, *sum) = (*rows + 1, *sum + i128::from(value));
        }
    };
    let mut shuffle = world.shuffler::<u8>(budget_bytes)?;
    for row in csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(share).into_byte_records() {
        let row = row?;
        let value = row.get(1).and_then(|text| str::from_utf8(text).ok()?.trim().parse().ok());
        let Some(value) = value.filter(|_| !row.as_slice().contains(&b'\n')) else {
            let at = start + row.position().map_or(0, csv::Position::byte);
            return Err(
                format!("the row at byte {at} has a line break in a field, or no whole number in its second").into()
            );
        };
        let (key, hasher) = (&row[0], BuildHasherDefault::<DefaultHasher>::default());
        let record = [selvedge::bytemuck::bytes_of::<Header>(&[value, key.len() as i64]), key].concat();
        shuffle.push(hasher.hash_one(key) as usize % world.size(), &record, &mut on_batch)?;
    }
    shuffle.finish(&mut on_batch)?;
    Ok(groups)
}
