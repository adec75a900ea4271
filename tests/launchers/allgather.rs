//! Processes that no launcher knows of join through an allgather of their own, as under torchrun.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, thread};

use selvedge::testing::{self, ranks};
use selvedge::{Options, init_with_allgather};

const FOLDER: &str = "ALLGATHER_TEST_FOLDER";

/// An allgather through files.
fn through(folder: &Path, round: &str, rank: usize, size: usize, mine: &[u8], all: &mut [u8]) -> io::Result<()> {
    let file = |rank| folder.join(format!("{round}-{rank}"));
    fs::write(file(rank).with_extension("part"), mine)?;
    fs::rename(file(rank).with_extension("part"), file(rank))?;
    for peer in 0..size {
        while !file(peer).exists() {
            thread::sleep(Duration::from_millis(1));
        }
        all[peer * mine.len()..][..mine.len()].copy_from_slice(&fs::read(file(peer))?);
    }
    Ok(())
}

#[test]
fn processes_join_twice_through_their_own_allgather() {
    for &path in testing::Path::ALL {
        let scratch = env::var_os(FOLDER).is_none().then(|| tempfile::tempdir().unwrap());
        let folder = scratch.as_ref().map(|made| made.path().to_owned()).unwrap_or_default();
        ranks(3).path(path).env(FOLDER, folder).launch(|| -> selvedge::Result<()> {
            let folder = PathBuf::from(env::var_os(FOLDER).unwrap());
            // The harness only starts the processes. Their ranks are not the ones that it gave them.
            let rank = 2 - env::var("PMI_RANK").unwrap().parse::<usize>().unwrap();
            let mut round = 0;
            for _ in 0..2 {
                let job = init_with_allgather(rank, 3, Options::from_env()?, |mine, all| {
                    round += 1;
                    Ok(through(&folder, &round.to_string(), rank, 3, mine, all)?)
                })?;
                let (world, block) = (job.world(), 50_000);
                assert_eq!((world.rank(), world.size()), (rank, 3));
                assert_eq!(job.node_count(), if path == testing::Path::TwoNodes { 2 } else { 1 });

                let send: Vec<usize> = (0..3 * block).map(|index| index * 3 + rank).collect();
                let mut recv = vec![0; 3 * block];
                world.alltoall(&send, &mut recv)?;
                assert!(recv.into_iter().eq((0..3 * block).map(|at| (rank * block + at % block) * 3 + at / block)));
                job.finish()?;
            }
            Ok(())
        });
    }
}
