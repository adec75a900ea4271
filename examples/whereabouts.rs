//! Prints where each rank of a job runs, and which transport takes its messages to each other rank.
//!
//! Run it under a cluster's launcher to check a new set-up: `srun --mpi=pmix target/release/examples/whereabouts`.

fn main() -> selvedge::Result<()> {
    let job = selvedge::init()?;
    let world = job.world();
    let (rank, size) = (world.rank(), world.size());

    let (mut near, mut far) = (Vec::new(), Vec::new());
    for distance in 1..size {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let (before, mut sender) = (job.counters(), [size]);
        world.sendrecv((&[rank], to, 0), (&mut sender, from, 0))?;
        assert_eq!(sender, [from]);
        let after = job.counters();
        near.extend((after.node_bytes > before.node_bytes).then_some(to));
        far.extend((after.network_bytes > before.network_bytes).then_some(to));
    }
    near.sort();
    far.sort();

    println!(
        "rank {rank}: node {}, local rank {}; cpus {:?}, numa {}, nic {}; shared memory to {near:?}{}",
        job.node(),
        job.local_rank(),
        job.cpus(),
        job.numa_node(),
        job.nic().unwrap_or("none"),
        job.provider().map(|provider| format!(", {provider} to {far:?}")).unwrap_or_default(),
    );
    job.finish()
}
