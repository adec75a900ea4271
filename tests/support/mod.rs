//! The transports between ranks that a test binary covers, which `SELVEDGE_TEST_WAYS` can replace.
//!
//! The variable is a comma-separated list of `node` (shared memory), `two-nodes` (that, and libfabric's own choice
//! between two pretended nodes) and providers' names, such as `verbs` or `tcp+rxm`. The ranks inherit the other
//! variables, so `SELVEDGE_STRICT` and `SELVEDGE_LIBFABRIC` apply too.

use std::process::Termination;
use std::sync::LazyLock;

use selvedge::Job;
use selvedge::testing::{Path, Ranks, ranks};

static TRANSPORTS: LazyLock<String> =
    LazyLock::new(|| std::env::var("SELVEDGE_TEST_WAYS").unwrap_or("node,tcp,two-nodes".into()));

/// One entry of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transport<'a>(pub &'a str);

/// Every transport to cover.
pub fn transports() -> impl Iterator<Item = Transport<'static>> {
    TRANSPORTS.split(',').map(|name| Transport(name.trim()))
}

impl<'a> Transport<'a> {
    /// The provider that carries everything, if one does.
    pub fn provider(self) -> Option<&'a str> {
        Some(self.0).filter(|name| !matches!(*name, "node" | "two-nodes"))
    }

    /// A job of `size` ranks that talk this way.
    pub fn ranks<'i>(self, size: usize) -> Ranks<'i> {
        let job = match self.0 {
            "node" => ranks(size).path(Path::NodeLane),
            "two-nodes" => ranks(size).path(Path::TwoNodes),
            "tcp" => ranks(size).path(Path::Tcp),
            "sockets" => ranks(size).path(Path::Sockets),
            provider => ranks(size).path(Path::NodeLane).env("SELVEDGE_PROVIDER", provider),
        };
        // ci/rdma-vm sets this, and emulates a machine that is many times slower.
        if std::env::var_os("RDMA_VM").is_some() { job.deadline(std::time::Duration::from_secs(600)) } else { job }
    }

    /// Runs `body` on `size` ranks, and checks that what they sent did travel this way.
    #[track_caller]
    pub fn run<T: Termination>(self, size: usize, body: impl FnOnce(&Job) -> T) {
        self.ranks(size).run(|job| {
            eprintln!("over {}", self.0);
            let result = body(job);
            let sent = job.counters();
            assert_eq!(sent.dropped_packets, 0);
            match self.provider() {
                Some(name) => {
                    // libfabric 1.17 calls its native tcp provider `net`.
                    let opened = job.provider().unwrap_or_default().replace("net", "tcp").replace(";ofi_", "+");
                    assert!(opened.starts_with(name), "{opened} was opened for {name}");
                    assert_eq!(sent.node_messages, 0);
                }
                None if self.0 == "node" => assert_eq!(sent.network_messages, 0),
                None => assert_eq!(job.node_count(), size.min(2)),
            }
            result
        });
    }
}
