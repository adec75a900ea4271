//! Finding the other ranks of this node, and giving them one piece of shared memory, with no look-up at the launcher.
//!
//! The ranks race to bind an abstract Unix socket. The winner is the leader, and the others connect to it. After one
//! fence the leader knows that all have done so, and answers each. Abstract names are private to a kernel and a network
//! namespace, and this one holds the pid namespace, so exactly the ranks that share all three find each other.

use std::io::{self, IoSlice, IoSliceMut, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr, sockopt,
};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::readable::first_readable;
use crate::{Bootstrap, Error};

/// How long a rank that is known to have connected may take over its next step.
const STEP_TIME: Duration = Duration::from_secs(60);

/// A rank on this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalPeer {
    /// Its rank in the job.
    pub rank: usize,
    /// Its process id, as the kernel reported it.
    pub pid: i32,
    /// What it passed to [`find_local_peers`].
    pub card: Vec<u8>,
}

/// The ranks of one node.
#[derive(Debug)]
pub struct LocalPeers {
    /// The ranks, this one included, in ascending order.
    pub members: Vec<LocalPeer>,
    /// An empty, close-on-exec memfd, which they all hold.
    pub memory: OwnedFd,
}

/// Finds the ranks that give the same `job` and share this one's kernel, pid namespace and network namespace.
///
/// Every rank calls this, since it makes one fence. `job` is visible to other users of the machine; it has at most 64
/// bytes, and no other running job has the same.
pub fn find_local_peers(bootstrap: &mut Bootstrap, job: &str, card: &[u8]) -> Result<LocalPeers, Error> {
    let me = LocalPeer { rank: bootstrap.rank(), pid: std::process::id() as i32, card: card.to_vec() };
    let action = format!("introduce rank {} to the other ranks of its node", me.rank);
    let role = take_role(job, &me);
    // Even a rank that has failed enters the fence, so that the others are not left in it.
    match role {
        Ok(Role::Leader(listener)) => {
            let followers = accept_during_fence(listener, bootstrap)?;
            followers.and_then(|followers| answer(me, followers))
        }
        Ok(Role::Follower(leader)) => {
            bootstrap.fence()?;
            receive_answer(&leader)
        }
        Err(error) => {
            bootstrap.fence()?;
            Err(error)
        }
    }
    .map_err(Error::system(action))
}

enum Role {
    Leader(UnixListener),
    Follower(UnixStream),
}

type Followers = Vec<(LocalPeer, UnixStream)>;

fn take_role(job: &str, me: &LocalPeer) -> io::Result<Role> {
    let pid_namespace = std::fs::metadata("/proc/self/ns/pid")?.ino();
    let address = UnixAddr::new_abstract(format!("selvedge-{job}-{pid_namespace}").as_bytes())?;
    let deadline = Instant::now() + STEP_TIME;
    loop {
        let socket = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
        match socket::bind(socket.as_raw_fd(), &address) {
            Ok(()) => {
                socket::listen(&socket, Backlog::MAXALLOWABLE)?;
                return Ok(Role::Leader(socket.into()));
            }
            Err(Errno::EADDRINUSE) => {}
            Err(error) => return Err(error.into()),
        }
        let mut leader = with_deadlines(socket.into())?;
        match socket::connect(leader.as_raw_fd(), &address) {
            Ok(()) => {
                peer_pid(&leader)?;
                leader.write_all(&frame(&(me.rank, &me.card))?)?;
                return Ok(Role::Follower(leader));
            }
            // The leader is between binding and listening.
            Err(Errno::ECONNREFUSED | Errno::EINTR) if Instant::now() < deadline => {
                thread::sleep(Duration::from_micros(50));
            }
            Err(error) => return Err(explain(error.into())),
        }
    }
}

/// Accepts followers on another thread while this one is in the fence, since a node may have more ranks than the kernel
/// queues connections. The outer error is the fence's.
fn accept_during_fence(listener: UnixListener, bootstrap: &mut Bootstrap) -> Result<io::Result<Followers>, Error> {
    let acceptor = io::pipe().and_then(|(fence_ended, in_fence)| {
        Ok((thread::Builder::new().spawn(move || accept_followers(&listener, &fence_ended))?, in_fence))
    });
    let fenced = bootstrap.fence();
    let followers = acceptor.and_then(|(acceptor, in_fence)| {
        // A byte, since a child that another thread has forked would keep the pipe from closing.
        let _ = (&in_fence).write_all(&[0]);
        acceptor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    fenced.map(|()| followers)
}

fn accept_followers(listener: &UnixListener, fence_ended: &PipeReader) -> io::Result<Followers> {
    let mut followers = Vec::new();
    // The listener comes first, so that its queue is empty by the end.
    while first_readable([listener.as_fd(), fence_ended.as_fd()], None)? == Some(0) {
        let stream = with_deadlines(listener.accept()?.0)?;
        let introduction = peer_pid(&stream).and_then(|pid| Ok((pid, read_frame(&stream)?)));
        match introduction {
            Ok((pid, (rank, card))) => followers.push((LocalPeer { rank, pid, card }, stream)),
            // A real rank that is turned away reports it itself.
            Err(error) => tracing::warn!(%error, "turned away a connection that is no local rank's"),
        }
    }
    Ok(followers)
}

fn answer(me: LocalPeer, followers: Followers) -> io::Result<LocalPeers> {
    let mut members: Vec<_> = followers.iter().map(|(follower, _)| follower.clone()).chain([me]).collect();
    members.sort_by_key(|member| member.rank);
    if let Some(pair) = members.windows(2).find(|pair| pair[0].rank == pair[1].rank) {
        let (rank, first, second) = (pair[0].rank, pair[0].pid, pair[1].pid);
        return Err(io::Error::other(format!("processes {first} and {second} both claim to be rank {rank}")));
    }
    let memory = memfd_create(c"selvedge", MFdFlags::MFD_CLOEXEC)?;
    fchmod(&memory, Mode::S_IRUSR | Mode::S_IWUSR)?;
    let list = frame(&members)?;
    for (follower, mut stream) in followers {
        let rights = [ControlMessage::ScmRights(&[memory.as_raw_fd()])];
        socket::sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)
            .map_err(io::Error::from)
            .and_then(|_| stream.write_all(&list))
            .map_err(|error| io::Error::other(format!("rank {} has gone: {error}", follower.rank)))?;
    }
    Ok(LocalPeers { members, memory })
}

fn receive_answer(leader: &UnixStream) -> io::Result<LocalPeers> {
    let pid = peer_pid(leader)?;
    let heard = receive_descriptor(leader).and_then(|memory| Ok(LocalPeers { members: read_frame(leader)?, memory }));
    heard.map_err(|error| io::Error::other(format!("no answer from the rank in process {pid}: {}", explain(error))))
}

fn receive_descriptor(leader: &UnixStream) -> io::Result<OwnedFd> {
    first_readable([leader.as_fd()], Some(Instant::now() + STEP_TIME))?.ok_or(io::ErrorKind::WouldBlock)?;
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut parts = [IoSliceMut::new(&mut byte)];
    let message = socket::recvmsg::<()>(leader.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    // The kernel cuts the message short when it has no descriptor to give.
    match message.cmsgs().map_err(|_| Errno::EMFILE)?.next() {
        Some(ControlMessageOwned::ScmRights(descriptors)) if descriptors.len() == 1 => {
            // SAFETY: the kernel has just opened this descriptor for us.
            Ok(unsafe { OwnedFd::from_raw_fd(descriptors[0]) })
        }
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// The process at the other end, which must be this user's.
fn peer_pid(stream: &UnixStream) -> io::Result<i32> {
    let peer = socket::getsockopt(stream, sockopt::PeerCredentials)?;
    if peer.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!("process {} belongs to another user ({})", peer.pid(), peer.uid())));
    }
    Ok(peer.pid())
}

fn with_deadlines(stream: UnixStream) -> io::Result<UnixStream> {
    stream.set_read_timeout(Some(STEP_TIME))?;
    stream.set_write_timeout(Some(STEP_TIME))?;
    Ok(stream)
}

/// Words a socket's errors in terms of the rank at its other end.
fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other(format!("it has been silent for {STEP_TIME:?}")),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => io::Error::other("it has failed or gone"),
        _ => error,
    }
}

fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u64).to_le_bytes(), &body[..]].concat())
}

fn read_frame<T: DeserializeOwned>(mut stream: &UnixStream) -> io::Result<T> {
    let (mut len_bytes, mut body) = ([0; 8], Vec::new());
    stream.read_exact(&mut len_bytes)?;
    stream.take(u64::from_le_bytes(len_bytes)).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
