//! Each way to start, wait for and withdraw a message.

use selvedge::{Buf, Comm, ErrorKind, Pending, Source, Tag};

use crate::payload::{LENGTHS, assert_same, payload};
use crate::signals::until;
use crate::support::transports;
use crate::{checks, ring};

#[test]
fn requests_end_as_they_promise() {
    for transport in transports() {
        transport.run(4, |job| check(job.world()));
    }
}

pub fn check(world: &Comm) {
    checks!(world;
        blocking_calls_pass_a_message_round,
        sendrecv_shifts_a_ring,
        a_synchronous_send_waits_for_its_match,
        any_some_and_all_tell_exactly_which_are_done,
        a_cancelled_receive_leaves_its_message,
        cancelling_as_the_message_comes_loses_nothing,
        persistent_requests_start_again_and_again,
        an_error_stays_with_its_persistent_request,
        a_scope_settles_what_it_lent,
        a_scope_remembers_a_few_requests_among_many,
        futures_need_nobody_else_to_drive_them,
        threads_send_and_receive_at_once,
        threads_share_out_messages_of_unknown_length,
    );
}

/// Lets the previous rank take one step, and waits until the next lets this one.
fn step(world: &Comm) {
    let (next, previous) = ring(world);
    world.sendrecv::<u8, u8>((&[], previous, 99), (&mut [], next, 99)).unwrap();
}

fn blocking_calls_pass_a_message_round(world: &Comm) {
    let (to, from) = ring(world);
    for (len, send) in
        LENGTHS.into_iter().flat_map(|len| [Comm::send::<u8>, Comm::send_synchronous].map(|send| (len, send)))
    {
        let mut data = if world.rank() == 0 { payload(0, 0, len) } else { vec![0; len] };
        if world.rank() == 0 {
            send(world, &data, to, 0).unwrap();
            data.fill(0);
        }
        assert_eq!(world.recv(&mut data, from, 0).unwrap().len_bytes, len);
        assert_same(&data, &payload(0, 0, len));
        if world.rank() > 0 {
            send(world, &data, to, 0).unwrap();
            data.fill(0);
        }
    }
}

fn sendrecv_shifts_a_ring(world: &Comm) {
    let (to, from) = ring(world);
    for len in LENGTHS {
        let mut back = vec![0; len];
        let status = world.sendrecv((&payload(world.rank(), 0, len), to, 7), (&mut back, Source::Any, 7)).unwrap();
        assert_eq!((status.source, status.tag, status.len_bytes), (from, 7, len));
        assert_same(&back, &payload(from, 0, len));
    }
}

fn a_synchronous_send_waits_for_its_match(world: &Comm) {
    for (to, from) in [ring(world), (world.rank(), world.rank())] {
        for len in [0].into_iter().chain(LENGTHS) {
            let send = world.isend_synchronous(payload(world.rank(), 0, len), to, 0).unwrap();
            world.probe(from, 0).unwrap();
            world.barrier().unwrap();
            assert!(!send.test());
            world.barrier().unwrap();
            assert_same(&world.recv_vec(from, 0).unwrap().0, &payload(from, 0, len));
            send.wait().unwrap();
        }
    }
}

fn any_some_and_all_tell_exactly_which_are_done(world: &Comm) {
    let (to, from) = ring(world);
    let mut receives: Vec<_> = (0..6).map(|tag| world.irecv(vec![0u32], from, tag).ok()).collect();
    let send = |tags: &[u32]| {
        step(world);
        tags.iter().for_each(|&tag| world.send(&[tag + 10], to, tag).unwrap());
    };
    assert_eq!((selvedge::test_any(&receives), selvedge::test_some(&receives)), (None, vec![]));

    send(&[4]);
    assert_eq!((selvedge::wait_any(&receives), selvedge::test_any(&receives)), (Some(4), Some(4)));
    assert_eq!(receives[4].take().unwrap().wait().unwrap().0, [14]);
    send(&[2]);
    assert_eq!(selvedge::wait_some(&receives), [2]);
    send(&[5, 0]);
    until(|| selvedge::test_some(&receives).contains(&0).then_some(()));
    assert_eq!((selvedge::wait_some(&receives), selvedge::test_all(&receives)), (vec![0, 2, 5], false));

    send(&[1]);
    let last = world.isend_synchronous(vec![13u32], to, 3).unwrap();
    let mixed: Vec<&dyn Pending> = receives.iter().map(|receive| receive as _).chain([&last as _]).collect();
    selvedge::wait_all(&mixed);
    assert_eq!((selvedge::test_some(&mixed), selvedge::test_all(&mixed)), (vec![0, 1, 2, 3, 5, 6], true));
    for (tag, receive) in (0..).zip(&mut receives).filter(|(tag, _)| *tag != 4) {
        assert_eq!(receive.take().unwrap().wait().unwrap().0, [tag + 10]);
    }
    assert_eq!((selvedge::wait_any(&receives), selvedge::wait_some(&receives)), (None, vec![]));
    last.wait().unwrap();
}

fn a_cancelled_receive_leaves_its_message(world: &Comm) {
    let (to, from) = ring(world);
    for len in LENGTHS {
        let [first, second] = [(); 2].map(|()| world.irecv(vec![0u8; len], from, 0).unwrap());
        assert_eq!(first.cancel().unwrap(), (vec![0; len], None));
        step(world);
        let sends = [0, 1].map(|number| world.isend(payload(world.rank(), number, len), to, 0).unwrap());
        assert_same(&second.wait().unwrap().0, &payload(from, 0, len));

        world.probe(from, 0).unwrap();
        let (got, too_late) = world.irecv(vec![0u8; len], from, 0).unwrap().cancel().unwrap();
        assert_eq!(too_late.map(|status| status.len_bytes), Some(len));
        assert_same(&got, &payload(from, 1, len));
        sends.into_iter().for_each(|send| _ = send.wait().unwrap());
    }
}

fn cancelling_as_the_message_comes_loses_nothing(world: &Comm) {
    let (to, from) = ring(world);
    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
    for number in 0..1000 {
        let len = if number % 50 == 0 { 40_000 } else { 24 };
        let receive = world.irecv(vec![0u8; len], from, 0).unwrap();
        let send = world.isend(payload(world.rank(), number, len), to, 0).unwrap();
        (0..random.usize(..8)).for_each(|_| _ = world.progress());
        let (mut got, status) = receive.cancel().unwrap();
        if status.is_none() {
            assert_same(&got, &vec![0; len]);
            world.recv(&mut got, from, 0).unwrap();
        }
        assert_same(&got, &payload(from, number, len));
        send.wait().unwrap();
    }
}

fn persistent_requests_start_again_and_again(world: &Comm) {
    let (to, from) = ring(world);
    let buf = |len| Buf::<u8>::shared(world, len).unwrap();
    let mut sends = LENGTHS.map(|len| world.persistent_send(buf(len), to, 5).unwrap());
    let mut receives = LENGTHS.map(|len| world.persistent_recv(buf(len), Source::Any, 5).unwrap());
    assert_eq!(sends[0].wait().unwrap_err().kind(), ErrorKind::InvalidArgument);
    for round in 0..4 {
        for (send, len) in sends.iter_mut().zip(LENGTHS) {
            send.memory_mut().unwrap().copy_from_slice(&payload(world.rank(), round, len));
        }
        selvedge::start_all(receives.iter_mut().chain(&mut sends)).unwrap();
        assert!(receives[0].memory().is_none());
        assert_eq!(receives[0].start().unwrap_err().kind(), ErrorKind::InvalidArgument);
        selvedge::wait_all(&receives);
        for (receive, len) in receives.iter_mut().zip(LENGTHS) {
            assert!(receive.test());
            assert_eq!(receive.wait().unwrap().map(|status| (status.source, status.len_bytes)), Some((from, len)));
            assert_same(receive.memory().unwrap(), &payload(from, round, len));
        }
        sends.iter_mut().for_each(|send| assert_eq!(send.wait().unwrap(), None));
    }
    let [mut receive, ..] = receives;
    receive.start().unwrap();
    let mut receive = receive.into_memory().unwrap_err();
    assert_eq!(receive.cancel().unwrap(), None);
    assert_same(&receive.into_memory().unwrap(), &payload(from, 3, LENGTHS[0]));
}

fn an_error_stays_with_its_persistent_request(world: &Comm) {
    let (to, from) = ring(world);
    for len in LENGTHS {
        let mut receives = [len - 1, len].map(|room| world.persistent_recv(vec![0u8; room], from, 0).unwrap());
        for (round, first_len) in [len, len - 1].into_iter().enumerate() {
            selvedge::start_all(&mut receives).unwrap();
            let sends = [first_len, len].map(|len| world.isend(payload(world.rank(), round, len), to, 0).unwrap());
            selvedge::wait_all(&receives);
            let errors = receives.each_mut().map(|receive| receive.wait().err().map(|error| error.kind()));
            assert_eq!(errors, [(round == 0).then_some(ErrorKind::Truncated), None]);
            assert_same(receives[0].memory().unwrap(), &payload(from, round, first_len)[..len - 1]);
            assert_same(receives[1].memory().unwrap(), &payload(from, round, len));
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
        }
    }
}

fn a_scope_settles_what_it_lent(world: &Comm) {
    let (to, from) = ring(world);
    for len in LENGTHS {
        let (mut out, mut back, mut unmatched) = (payload(world.rank(), 0, len), vec![0; len], vec![0; len]);
        selvedge::scope(|scope| {
            std::mem::forget(world.isend(scope.lend(&out), to, 0).unwrap());
            std::mem::forget(world.irecv(scope.lend_mut(&mut unmatched), from, 1).unwrap());
            world.probe(from, 0).unwrap();
            drop(world.irecv(scope.lend_mut(&mut back), from, 0).unwrap());
        });
        out.fill(0);
        assert_same(&back, &payload(from, 0, len));
        assert_same(&world.recv_vec(from, 0).unwrap().0, &back);
        step(world);
        world.sendrecv((&payload(world.rank(), 1, len), to, 1), (&mut back, from, 1)).unwrap();
        assert_same(&back, &payload(from, 1, len));
        assert_same(&unmatched, &out);
    }
}

fn a_scope_remembers_a_few_requests_among_many(world: &Comm) {
    let (me, mut rooms) = (world.rank(), [[0u32]; 1000]);
    selvedge::scope(|scope| {
        for (room, tag) in rooms.iter_mut().zip(0..) {
            let receive = world.irecv(scope.lend_mut(room), me, tag).unwrap();
            if tag % 7 == 0 {
                std::mem::forget(receive);
            } else {
                world.send(&[tag], me, tag).unwrap();
                receive.wait().unwrap();
            }
        }
    });
    // A receive that was still posted would take its message.
    for tag in (0..1000).step_by(7) {
        world.send(&[tag + 1], me, tag).unwrap();
        assert!(world.try_probe(me, tag).unwrap().is_some());
        assert_eq!(world.recv_vec::<u32>(me, tag).unwrap().0, [tag + 1]);
    }
    assert!(rooms.iter().zip(0..).all(|(room, tag)| room[0] == if tag % 7 == 0 { 0 } else { tag }));
}

/// A token goes round twice, so that nearly every await has to wait.
async fn relay(world: Comm, tag: u32, len: usize) {
    let (to, from) = ring(&world);
    for lap in 0..2 {
        if world.rank() == 0 {
            world.isend_synchronous(payload(0, lap, len), to, tag).unwrap().await.unwrap();
        }
        let (got, status) = world.irecv(vec![0u8; len], from, tag).unwrap().await.unwrap();
        assert_eq!(status.source, from);
        assert_same(&got, &payload(0, lap, len));
        if world.rank() > 0 {
            world.isend(got, to, tag).unwrap().await.unwrap();
        }
    }
}

fn futures_need_nobody_else_to_drive_them(world: &Comm) {
    LENGTHS.into_iter().for_each(|len| pollster::block_on(relay(world.clone(), 0, len)));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let tasks: Vec<_> = (0..).zip(LENGTHS).map(|(tag, len)| runtime.spawn(relay(world.clone(), tag, len))).collect();
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
}

fn threads_send_and_receive_at_once(world: &Comm) {
    let (to, from) = ring(world);
    let len = |number: usize| if number % 10 == 9 { LENGTHS[2] } else { LENGTHS[number % 2] };
    std::thread::scope(|threads| {
        for tag in 0..3 {
            let numbers = move || tag as usize * 30..(tag as usize + 1) * 30;
            let send = move |number| world.send(&payload(world.rank(), number, len(number)), to, tag).unwrap();
            let check =
                move |number| assert_same(&world.recv_vec(from, tag).unwrap().0, &payload(from, number, len(number)));
            threads.spawn(move || numbers().for_each(send));
            threads.spawn(move || numbers().for_each(check));
        }
    });
}

fn threads_share_out_messages_of_unknown_length(world: &Comm) {
    let (to, from) = ring(world);
    let message = |sender, tag: u32| payload(sender, 0, tag as usize * 500);
    let mut tags: Vec<u32> = std::thread::scope(|threads| {
        let take = |_| {
            let (got, status) = world.recv_vec(Source::Any, Tag::Any).unwrap();
            assert_same(&got, &message(from, status.tag));
            status.tag
        };
        let takers = [(); 3].map(|()| threads.spawn(move || (0..20).map(take).collect::<Vec<_>>()));
        (0..60).for_each(|tag| world.send(&message(world.rank(), tag), to, tag).unwrap());
        takers.into_iter().flat_map(|taker| taker.join().unwrap()).collect()
    });
    tags.sort_unstable();
    assert!(tags.into_iter().eq(0..60));
}
