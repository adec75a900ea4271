//! What is known of each provider by its name, and which names to try in which order.

use selvedge_libfabric_sys::Version;

/// The order of preference when the user names none.
const AUTOMATIC: [&str; 7] = ["opx", "psm2", "cxi", "efa", "verbs", "tcp", "sockets"];

/// A provider as libfabric names it: a core, perhaps under a layer, as in `verbs;ofi_rxm`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Provider(pub String);

/// Which descriptor is readable just when a provider has work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waking {
    /// The completion queue's.
    Queue,
    /// That of a wait set around the queue. net's `fi_trywait` clears nothing, so the queue's own stays readable.
    WaitSet,
    /// None. sockets, psm2 and psm3 grant one, but only a progress thread would wake it.
    Never,
}

/// What to try, in order.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Candidates {
    pub providers: Vec<Provider>,
    /// Whether the user chose them.
    pub named: bool,
}

impl Candidates {
    /// Reads a user's spelling, which may also be a list or an exclusion as in `FI_PROVIDER`.
    pub fn parse(text: Option<&str>, library: Version) -> Self {
        let text = text.unwrap_or_default().trim().trim_matches(['"', '\'']).to_lowercase();
        let names = |list: &str| list.split(',').map(canonical).filter(|name| !name.is_empty()).collect::<Vec<_>>();
        let (mut wanted, excluded) = match text.strip_prefix('^') {
            Some(excluded) => (Vec::new(), names(excluded)),
            None => (names(&text), Vec::new()),
        };
        let named = !wanted.is_empty() && wanted != ["auto"];
        if !named {
            wanted = AUTOMATIC.map(String::from).into_iter().filter(|name| !excluded.contains(name)).collect();
        }
        Self { providers: wanted.iter().flat_map(|name| meanings(name, library)).collect(), named }
    }
}

/// Puts the core first and spells the layer in full. A shell makes `;` awkward, so other marks serve too.
fn canonical(name: &str) -> String {
    let name = name.replace("ofi-", "ofi_");
    let mut parts: Vec<&str> = name
        .split([';', ':', '+', '/', ' ', '\t'])
        .filter(|part| !part.is_empty())
        .map(|part| match part {
            "rxm" => "ofi_rxm",
            "rxd" => "ofi_rxd",
            "socket" => "sockets",
            other => other,
        })
        .collect();
    parts.sort_by_key(|part| part.starts_with("ofi_"));
    parts.join(";")
}

/// The providers that a name may stand for, best first.
fn meanings(name: &str, library: Version) -> Vec<Provider> {
    let names: &[&str] = match name {
        "verbs" => &["verbs;ofi_rxm"],
        "udp" => &["udp;ofi_rxd"],
        // Not on 1.18: release 1.18.1 reads past a message that is half there when a longer receive takes it, which an
        // overrun ring brings about, and the library does not tell its patch level.
        "tcp" if library >= Version::new(1, 19) => &["tcp", "tcp;ofi_rxm"],
        "tcp" if library == Version::new(1, 17) => &["net", "tcp;ofi_rxm"],
        "tcp" => &["tcp;ofi_rxm"],
        other => &[other],
    };
    names.iter().map(|&name| Provider(name.to_owned())).collect()
}

impl Provider {
    pub fn core(&self) -> &str {
        self.0.split(';').next().unwrap_or_default()
    }

    pub fn is_rxm(&self) -> bool {
        self.0.ends_with(";ofi_rxm")
    }

    pub fn uses_ip_sockets(&self) -> bool {
        matches!(self.core(), "tcp" | "net" | "sockets" | "udp")
    }

    pub fn is_shm(&self) -> bool {
        matches!(self.core(), "shm" | "sm2")
    }

    /// psm3 also runs on sockets and shared memory, so it counts only where there is hardware.
    pub fn is_rdma(&self, node_has_device: bool) -> bool {
        !self.uses_ip_sockets() && !self.is_shm() && (self.core() != "psm3" || node_has_device)
    }

    /// Whether jobs are kept apart by a 16-byte `auth_key`. On verbs and cxi that field means something else.
    pub fn takes_job_key(&self) -> bool {
        matches!(self.core(), "psm2" | "psm3")
    }

    /// The longest message that goes in one piece, with no handshake of the provider's own.
    pub fn packet_bytes(&self) -> usize {
        match self.0.as_str() {
            // Up to here, two copies cost less than a round trip through the kernel.
            "tcp" => 100 << 10,
            // A packet and its headers still fit one 64 KiB segment.
            "net" => 60 << 10,
            _ if self.is_shm() => 4 << 10,
            _ => 16 << 10,
        }
    }

    /// The longest message that it is given, whatever it claims.
    pub fn message_bytes(&self) -> usize {
        match self.0.as_str() {
            // Where the kernel uses BBR, longer ones are paced and take nearly twice the time. Under CUBIC they save a tenth.
            "tcp" | "net" => 512 << 10,
            // Some keep lengths in 32 bits here and there.
            _ => 1 << 30,
        }
    }

    /// The most packets to leave unread with one peer.
    pub fn packet_window(&self) -> u32 {
        // sockets only peeks at a header until it is whole. Half a header that ends a full socket buffer keeps the
        // buffer full, so that the other half never comes. These few packets cannot fill it.
        if self.core() == "sockets" { 4 } else { 64 }
    }

    /// If two ranks connect to each other at once, net (1.17.0) may take the request that lost for a new one, and close
    /// the connection that won, with whatever has been sent on it.
    pub fn loses_first_packets(&self) -> bool {
        self.core() == "net"
    }

    /// ucx (2.6) crashes in an injection to a peer that has died.
    pub fn injects(&self) -> bool {
        self.core() != "ucx"
    }

    /// Whether long messages are better read and written than tagged. rxm adds a handshake of its own to a long tagged
    /// message. The others place one directly, and most of them only emulate remote access.
    pub fn gains_by_remote_access(&self) -> bool {
        self.core() == "verbs"
    }

    /// Whether a peer cannot be shut out of a region once it has the key.
    pub fn forbids_remote_access(&self) -> bool {
        self.is_shm()
    }

    pub fn waking(&self) -> Waking {
        match self.0.as_str() {
            "net" => Waking::WaitSet,
            "tcp" | "tcp;ofi_rxm" | "verbs;ofi_rxm" => Waking::Queue,
            _ => Waking::Never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(text: Option<&str>, major: u16, minor: u16) -> String {
        let names = Candidates::parse(text, Version::new(major, minor)).providers.into_iter().map(|name| name.0);
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn hardware_comes_before_tcp_and_sockets_last() {
        for text in [None, Some(""), Some(" Auto\r\n")] {
            assert_eq!(tried(text, 2, 6), "opx psm2 cxi efa verbs;ofi_rxm tcp tcp;ofi_rxm sockets");
            assert!(!Candidates::parse(text, Version::new(2, 6)).named);
        }
    }

    #[test]
    fn tcp_means_the_native_provider_where_there_is_a_sound_one() {
        assert_eq!(tried(Some("tcp"), 1, 15), "tcp;ofi_rxm");
        assert_eq!(tried(Some("tcp"), 1, 17), "net tcp;ofi_rxm");
        assert_eq!(tried(Some("tcp"), 1, 18), "tcp;ofi_rxm");
        assert_eq!(tried(Some("tcp"), 1, 19), "tcp tcp;ofi_rxm");
        assert_eq!(tried(Some("tcp;ofi_rxm"), 2, 6), "tcp;ofi_rxm");
    }

    #[test]
    fn the_packets_of_sockets_cannot_fill_half_a_new_socket_buffer() {
        let sockets = Provider("sockets".into());
        assert!(sockets.packet_window() as usize * sockets.packet_bytes() <= 64 << 10);
    }

    #[test]
    fn spellings_agree() {
        for text in ["verbs", " VERBS; ofi_rxm\r\n", "verbs+rxm", "ofi_rxm;verbs", "'verbs;ofi-rxm'", "verbs:rxm,"] {
            assert_eq!(tried(Some(text), 1, 17), "verbs;ofi_rxm", "{text:?}");
        }
    }

    #[test]
    fn lists_and_exclusions_read_as_in_fi_provider() {
        assert_eq!(tried(Some("psm3, sockets"), 1, 15), "psm3 sockets");
        assert_eq!(tried(Some("^opx,tcp"), 1, 15), "psm2 cxi efa verbs;ofi_rxm sockets");
    }
}
