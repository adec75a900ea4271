//! Checks a launcher without any fabric: every rank joins, reads every other's values and finds its local peers.
//!
//! With the argument `abort`, the last rank aborts the job with code 7. With `leave`, it leaves before the closing
//! fence, and the others abandon that fence. With `withdraw FOLDER`, it gives up joining, and each of the others
//! writes why in a file there.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use selvedge_job::{Bootstrap, find_local_peers};

/// Lengths on both sides of PMI-1's limits.
const LENGTHS: [usize; 6] = [0, 1, 384, 385, 1024, 5000];

fn value(rank: usize, len_bytes: usize) -> Vec<u8> {
    (0..len_bytes).map(|index| (index * 7 + rank) as u8).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut bootstrap = Bootstrap::detect().map_err(|error| error.to_string())?;
    let (rank, size) = (bootstrap.rank(), bootstrap.size());
    bootstrap.put("pid", std::process::id().to_string().as_bytes())?;
    for len_bytes in LENGTHS {
        bootstrap.put(&format!("value-{len_bytes}"), &value(rank, len_bytes))?;
    }
    bootstrap.fence()?;
    for peer in 0..size {
        for len_bytes in LENGTHS {
            assert_eq!(bootstrap.get(peer, &format!("value-{len_bytes}"))?, value(peer, len_bytes));
        }
    }
    assert!(bootstrap.get((rank + 1) % size, "never-put").is_err());
    let ending = std::env::args().nth(1).unwrap_or_default();
    if ending == "withdraw" {
        let folder = PathBuf::from(std::env::args().nth(2).ok_or("withdraw needs a folder")?);
        match rank + 1 == size {
            true => bootstrap.withdraw("it was asked to"),
            false => fs::write(folder.join(rank.to_string()), format!("{}\n", bootstrap.fence().unwrap_err()))?,
        }
        // Once one rank exits, the launcher ends the others, and may drop what they have printed.
        let has_written = |rank: usize| fs::metadata(folder.join(rank.to_string())).is_ok_and(|file| file.len() > 0);
        let deadline = Instant::now() + Duration::from_secs(60);
        while !(0..size - 1).all(has_written) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        return Ok(());
    }
    let job = format!("roll-call-{}", String::from_utf8(bootstrap.get(0, "pid")?)?);
    let local = find_local_peers(&mut bootstrap, &job, &value(rank, 100))?;
    assert!(local.members.iter().all(|member| member.card == value(member.rank, 100)));

    let mut link = bootstrap.joined();
    if rank == 0 && link.has_launcher() {
        let child = Command::new(std::env::current_exe()?).output()?;
        assert!(String::from_utf8(child.stderr)?.contains("If a rank started this program"), "a child joined the job");
    }
    match (ending.as_str(), rank + 1 == size) {
        ("abort", true) => {
            eprintln!("the last rank aborts");
            link.abort(7, "see the last rank's output")
        }
        ("leave", true) => {}
        ("leave", false) => {
            link.start_fence()?;
            // Some launchers fail this fence, some end it and some leave it open.
            let _ = link.wait_fence(Duration::from_millis(200));
        }
        _ => {
            link.start_fence()?;
            assert!(link.wait_fence(Duration::from_secs(60))?);
        }
    }
    link.finalize()?;
    println!("rank {rank} of {size} shares its node with {}", local.members.len() - 1);
    Ok(())
}
