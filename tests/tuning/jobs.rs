//! What real jobs do with a tuning file. The algorithm in use shows in the messages that a rank sends.

use std::io::Write;

use selvedge::testing::{Path, ranks};
use selvedge::{Comm, Job, Options, Reproducible, Result, Sum, raw};
use selvedge_fabric::Transport;
use selvedge_job::Identity;
use selvedge_topo::CpuSet;

use crate::STORED;

/// Joins with the stored file, its first two entries being for CPUs as crowded as this job's.
fn join(size: usize, options: Options, edit: impl Fn(String) -> String) -> Result<Job> {
    let crowding = size.div_ceil(CpuSet::inherited().len());
    let text = STORED.replacen("[[job]]", &format!("[[job]]\nranks_per_cpu = {crowding}"), 2);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(edit(text).as_bytes()).unwrap();
    selvedge::init_with(options.tuning(file.path()))
}

/// The messages and bytes that this rank sends for an alltoall, whose data is checked.
fn alltoall(job: &Job, comm: &Comm, block_bytes: usize) -> [u64; 2] {
    let blocks = |value: &dyn Fn(usize) -> usize| -> Vec<u8> {
        (0..comm.size() * block_bytes).map(|at| value(at / block_bytes) as u8).collect()
    };
    let (before, mut received) = (job.counters(), blocks(&|_| 255));
    comm.alltoall(&blocks(&|peer| 16 * comm.rank() + peer), &mut received).unwrap();
    assert_eq!(received, blocks(&|peer| 16 * peer + comm.rank()));
    let after = job.counters();
    [
        after.node_messages + after.network_messages - before.node_messages - before.network_messages,
        after.node_bytes + after.network_bytes - before.node_bytes - before.network_bytes,
    ]
}

#[test]
fn a_tuned_job_uses_the_files_choice_at_its_sizes_unless_another_is_forced() {
    ranks(4).path(Path::NodeLane).launch(|| {
        let job = join(4, Options::from_env()?, |text| {
            text.replace("64 =", "0 = 'direct', 64 =").replace("auto", "pairwise")
        })?;
        let world = job.world();
        // Bruck's takes two rounds of two blocks.
        for (block_bytes, sent) in [(63, [3, 3 * 63]), (64, [2, 4 * 64]), (1023, [2, 4 * 1023]), (1024, [3, 3 * 1024])]
        {
            assert_eq!(alltoall(&job, world, block_bytes), sent, "{block_bytes} bytes");
        }
        assert_eq!(alltoall(&job, &world.duplicate(), 64), [2, 4 * 64]);
        assert_eq!(alltoall(&job, &world.with_algorithms("alltoall=direct")?, 64), [3, 3 * 64]);

        let (before, mut sums) = (job.counters().node_messages, [1.0_f32; 4]);
        world.allreduce_in_place(&mut sums, Sum)?;
        assert_eq!((job.counters().node_messages - before, sums), (6, [4.0; 4]), "twice round the ring");
        // The ring cannot keep rank order, so the model chooses.
        world.allreduce_in_place(&mut sums, Reproducible(Sum))?;
        assert_eq!(sums, [16.0; 4]);

        // Pairs follow the entry for 2 ranks, which reduces onto the first and sends a share back.
        let pair = world.split(Some(world.rank() / 2), 0)?.unwrap();
        let (before, mut share) = (job.counters().node_bytes, [0_u32]);
        pair.reduce_scatter(&[1, 2], &mut share, &[1, 1], Sum)?;
        assert_eq!((job.counters().node_bytes - before, share), [(4, [2]), (8, [4])][pair.rank()]);
        job.finish()
    });
}

#[test]
fn the_files_eager_limit_counts_unless_the_user_gives_one() {
    for (options, limit) in [(Options::default(), 5000), (Options::default().eager_limit(100), 100)] {
        ranks(2).path(Path::NodeLane).launch(|| {
            let job = join(2, options.bind(selvedge::Bind::None), |text| text.replace("32KiB", "5000"))?;
            assert_eq!(raw::core(job.world()).replace_eager_limit(Transport::Shm, limit), Some(limit));
            job.finish()
        });
    }
}

#[test]
fn a_job_of_another_shape_says_so_once_and_follows_the_model() {
    for (path, crowding) in [(Path::Tcp, "ranks_per_cpu = "), (Path::NodeLane, "ranks_per_cpu = 9")] {
        let job = ranks(4).path(path).inspect(|exits| {
            assert!(exits.iter().all(|exit| exit.status.success()));
            let told = exits.iter().map(|exit| exit.stderr.contains("no entry for this job (4 ranks on one node"));
            assert_eq!(told.collect::<Vec<_>>(), [true, false, false, false]);
        });
        job.launch(|| {
            let edit = |text: String| text.replace("ranks_per_cpu = ", crowding).replace("auto", "bruck:2");
            let job = join(4, Options::from_env()?, edit)?;
            assert_eq!(alltoall(&job, job.world(), 1 << 20)[1], 3 << 20);
            job.finish()
        });
    }
}

#[test]
fn ranks_must_have_the_same_tuning_however_it_is_spelt() {
    let on_rank_1 = |from: &str, to: &str| {
        let differs = Identity::peek().unwrap().rank == 1;
        let options = Options::from_env()?.timeout(std::time::Duration::from_secs(5));
        join(2, options, |text| if differs { text.replace(from, to) } else { text })?.finish()
    };
    ranks(2).path(Path::NodeLane).launch(|| on_rank_1("32KiB", "32768"));
    let job = ranks(2).path(Path::NodeLane).inspect(|exits| {
        assert!(exits.iter().all(|exit| !exit.status.success()));
        assert!(exits[1].stderr.contains("the tuning file is one with the digest"), "{}", exits[1].stderr);
    });
    job.launch(|| on_rank_1("binomial", "ring"));
}
