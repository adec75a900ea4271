//! The key-value exchange and the meeting of neighbours, on real ranks.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use selvedge::testing::ranks;
use selvedge_job::{Bootstrap, Error, Identity, find_local_peers};

use crate::LONG;

fn pattern(rank: usize, len_bytes: usize) -> Vec<u8> {
    (0..len_bytes).map(|index| (index * 31 + rank) as u8).collect()
}

fn exchange_values(bootstrap: &mut Bootstrap) {
    for len_bytes in [0, 383, 384, 385, 768, 20_000] {
        let key = format!("value-{len_bytes}");
        bootstrap.put(&key, &pattern(bootstrap.rank(), len_bytes + bootstrap.rank() % 2)).unwrap();
        bootstrap.fence().unwrap();
        for peer in 0..bootstrap.size() {
            assert_eq!(bootstrap.get(peer, &key).unwrap(), pattern(peer, len_bytes + peer % 2));
        }
    }
    assert!(matches!(bootstrap.get(0, "absent"), Err(Error::Missing { rank: 0, .. })));
    assert!(matches!(bootstrap.get(bootstrap.size(), "value-0"), Err(Error::Invalid(_))));
    assert!(matches!(bootstrap.put("two words", &[]), Err(Error::Invalid(_))));
}

fn job_id() -> String {
    Identity::peek().unwrap().job.unwrap()
}

#[test]
fn values_of_any_length_reach_every_rank() {
    for size in [1, 2, 5] {
        ranks(size).launch(|| {
            let mut bootstrap = Bootstrap::detect().unwrap();
            assert_eq!(bootstrap.size(), size);
            exchange_values(&mut bootstrap);
        });
    }
}

#[test]
fn a_borrowing_allgather_serves_as_a_launcher() {
    let (blocks, barrier) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
    let job = format!("allgather-{}", std::process::id());
    let join = |rank: usize| {
        let mut bootstrap = Bootstrap::from_allgather(rank, 3, |mine, all| {
            blocks.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&blocks.lock().unwrap().concat());
            barrier.wait();
            Ok(())
        })
        .unwrap();
        exchange_values(&mut bootstrap);
        assert_eq!(find_local_peers(&mut bootstrap, &job, &[]).unwrap().members.len(), 3);
        assert!(!bootstrap.joined().has_launcher());
    };
    std::thread::scope(|scope| (0..3).for_each(|rank| drop(scope.spawn(move || join(rank)))));
}

#[test]
fn a_faulty_allgather_is_named() {
    let fence = |allgather: fn(&[u8], &mut [u8]) -> _| {
        Bootstrap::from_allgather(1, 2, allgather).unwrap().fence().unwrap_err().to_string()
    };
    assert!(fence(|_, _| Err("no route".into())).contains("no route"));
    assert!(fence(|_, _| Ok(())).contains("rank order"));
    assert!(Bootstrap::from_allgather(2, 2, |_, _| Ok(())).is_err());
}

#[test]
fn neighbours_share_cards_and_one_fresh_memory() {
    // A card of a megabyte does not fit in a socket's buffer.
    for (size, nodes, card_bytes) in [(1, 1, 0), (3, 1, 1 << 20), (5, 2, 40), (140, 1, 200)] {
        ranks(size).launch(|| {
            let mut bootstrap = Bootstrap::detect().unwrap();
            let rank = bootstrap.rank();
            bootstrap.put("pid", &std::process::id().to_le_bytes()).unwrap();
            let node =
                find_local_peers(&mut bootstrap, &format!("{}-{}", job_id(), rank % nodes), &pattern(rank, card_bytes))
                    .unwrap();
            let members: Vec<_> = node.members.iter().map(|member| member.rank).collect();
            assert_eq!(members, (rank % nodes..size).step_by(nodes).collect::<Vec<_>>());
            for member in &node.members {
                assert!(member.card == pattern(member.rank, card_bytes));
                assert_eq!(bootstrap.get(member.rank, "pid").unwrap(), member.pid.to_le_bytes());
            }

            assert_eq!(fcntl(&node.memory, FcntlArg::F_GETFD), Ok(FdFlag::FD_CLOEXEC.bits()));
            let memory = File::from(node.memory);
            assert_eq!(memory.metadata().unwrap().len(), 0);
            bootstrap.fence().unwrap();
            memory.write_all_at(&[1], rank as u64).unwrap();
            bootstrap.fence().unwrap();
            let mut marks = vec![0; size];
            assert!(memory.read_at(&mut marks, 0).unwrap() > rank);
            assert_eq!((0..size).filter(|&peer| marks[peer] == 1).collect::<Vec<_>>(), members);
        });
    }
}

#[test]
fn a_rank_that_leaves_fails_the_others_fence_by_name() {
    for leaving in ["before joining", "after joining", "finalized"] {
        ranks(3).launch(|| {
            if Identity::peek().unwrap().rank != 1 {
                let message = Bootstrap::detect().unwrap().fence().unwrap_err().to_string();
                assert!(message.contains("rank 1 "), "{message}");
            } else if leaving != "before joining" {
                let mut link = Bootstrap::detect().unwrap().joined();
                if leaving == "finalized" {
                    link.finalize().unwrap();
                }
            }
        });
    }
}

#[test]
fn a_fence_can_be_polled_and_abandoned() {
    ranks(2).launch(|| {
        let mut bootstrap = Bootstrap::detect().unwrap();
        let (rank, memory) =
            (bootstrap.rank(), File::from(find_local_peers(&mut bootstrap, &job_id(), &[]).unwrap().memory));
        let mut link = bootstrap.joined();
        link.start_fence().unwrap();
        assert!(link.wait_fence(LONG).unwrap());
        if rank == 0 {
            link.start_fence().unwrap();
            assert!(!link.wait_fence(Duration::ZERO).unwrap());
            assert!(!link.wait_fence(Duration::from_millis(20)).unwrap());
            link.finalize().unwrap();
            memory.set_len(1).unwrap();
        } else {
            while memory.metadata().unwrap().len() == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
            link.start_fence().unwrap();
            assert!(link.wait_fence(LONG).unwrap_err().to_string().contains("rank 0 "));
        }
    });
}

#[test]
fn a_fence_times_out_when_asked_to_and_an_abort_ends_the_job() {
    ranks(2)
        .inspect(|exits| {
            assert_eq!((exits[0].status.code(), exits[1].status.signal()), (Some(1), Some(Signal::SIGTERM as i32)));
            assert!(exits[0].stderr.contains("after 50ms"), "{exits:?}");
        })
        .launch(|| {
            let mut bootstrap = Bootstrap::detect().unwrap();
            if bootstrap.rank() == 0 {
                bootstrap.set_limits(None, Some(Duration::from_millis(50)));
                let error = bootstrap.fence().unwrap_err();
                eprintln!("{error}");
                // This code would read as success if only its low byte were kept.
                bootstrap.joined().abort(256, &error.to_string());
            }
            std::thread::sleep(LONG);
        });
}

#[test]
fn neither_a_second_join_nor_a_child_disturbs_the_job() {
    const CHILD: &str = "LAUNCHERS_TEST_CHILD";
    ranks(2).launch(|| {
        if std::env::var_os(CHILD).is_some() {
            // Some socket of the child's own now has the number that PMI_FD gives.
            let sockets: Vec<_> = (0..32).flat_map(|_| <[_; 2]>::from(UnixStream::pair().unwrap())).collect();
            let number = std::env::var("PMI_FD").unwrap().parse().unwrap();
            assert!(sockets.iter().any(|socket| socket.as_raw_fd() == number) || number > sockets[63].as_raw_fd());
            assert!(matches!(Bootstrap::detect(), Err(Error::Inherited(_))));
            return;
        }
        let mut bootstrap = Bootstrap::detect().unwrap();
        assert!(matches!(Bootstrap::detect(), Err(Error::AlreadyJoined)));
        let mut child = Command::new(std::env::current_exe().unwrap());
        assert!(child.args(std::env::args().skip(1)).env(CHILD, "1").status().unwrap().success());
        exchange_values(&mut bootstrap);
    });
}
