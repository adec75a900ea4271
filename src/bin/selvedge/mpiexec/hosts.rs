//! Lists and files of hosts, which may name only this machine.

use std::net::IpAddr;

use selvedge_fabric::ofi::interfaces;

/// The slots of `entries`, each written as `host`, `host:4` or `host slots=4`. No name is looked up.
pub fn slots<'a>(entries: impl Iterator<Item = &'a str>) -> Result<usize, String> {
    let mut total = 0usize;
    for entry in entries {
        let mut words = entry.split('#').next().unwrap_or_default().split_whitespace();
        let Some(first) = words.next() else { continue };
        let (host, count) = match first.rsplit_once(':') {
            Some((host, count)) if first.parse::<IpAddr>().is_err() => (host, Some(count)),
            _ => (first, words.find_map(|word| word.strip_prefix("slots="))),
        };
        if !is_this_machine(host.trim_matches(['[', ']'])) {
            return Err(format!(
                "`{host}` is not this machine, and this launcher starts ranks only here. Start the same program with \
                 `srun --mpi=pmi2`, or with the mpiexec of MPICH or Open MPI"
            ));
        }
        total = total.saturating_add(count.filter(|&count| count != "*").map_or(Ok(1), super::count)?);
    }
    if total == 0 { Err("it names no host".into()) } else { Ok(total) }
}

fn is_this_machine(host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return address.is_loopback()
            || interfaces::list().unwrap_or_default().iter().any(|own| own.address.addr() == address);
    }
    let host = host.to_lowercase();
    let own = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    // Either name may lack its domain.
    let abbreviates = |short: &str, long: &str| long.split('.').next() == Some(short);
    host == own || abbreviates("localhost", &host) || abbreviates(&host, &own) || abbreviates(&own, &host)
}
