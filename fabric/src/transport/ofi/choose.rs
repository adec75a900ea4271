//! Tries providers in turn until one opens, and keeps the reason for passing over each.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use selvedge_libfabric_sys::{FI_SOCKADDR_IN, Library};

use super::endpoint::FabricEndpoint;
use super::offer::{Info, Source, all_offers, offers};
use super::provider::{Candidates, Provider};
use super::strict::Strict;
use super::{Choice, Listen, OpenError, OpenOptions, environment};
use crate::endpoint::Endpoint;

/// The shm provider's table of peers has this many rows.
const SHM_MAX_RANKS: u32 = 256;

/// Loads libfabric if need be, and opens an endpoint on the best provider that meets `request`.
pub fn open(request: &OpenOptions) -> Result<(Box<dyn Endpoint>, Choice), OpenError> {
    environment::prepare_to_open(request);
    let library = Library::load(request.library.as_deref())?;
    let candidates = Candidates::parse(request.provider.as_deref(), library.version);
    let ports = &request.ports;
    let mut reasons = Vec::new();

    for provider in &candidates.providers {
        let rdma = provider.is_rdma(!ports.is_empty());
        if request.require_rdma && !rdma {
            reasons.extend(candidates.named.then(|| format!("{} does not use RDMA here", provider.0)));
            continue;
        }
        if request.listen == Listen::Undecided && provider.uses_ip_sockets() {
            return Err(OpenError::NeedsAddress);
        }
        let (endpoint, domain) = match attempt(library, provider, request) {
            Ok(opened) => opened,
            Err(reason) => {
                reasons.push(reason);
                continue;
            }
        };
        let warning = (!candidates.named && !rdma).then(|| fallback(provider, ports, &reasons)).flatten();
        reasons.push(if candidates.named {
            format!("{} is what was asked for", provider.0)
        } else {
            format!("{} is the fastest provider that works here", provider.0)
        });
        // opx names its domains otherwise, and is told the device through the environment.
        let is_on = |device: &str| domain.starts_with(device) || provider.core() == "opx";
        reasons.extend(request.device.as_ref().filter(|_| rdma).map(|device| match is_on(device) {
            true => format!("{device} is the device chosen for this rank"),
            false => format!("the provider has no domain on {device}, the device chosen for this rank"),
        }));
        let choice = Choice {
            provider: provider.0.clone(),
            domain,
            library_version: library.version.to_string(),
            rdma,
            reasons,
            remote_access: endpoint.limits().remote_access,
            warning,
        };
        return Ok((if request.strict { Box::new(Strict::new(endpoint)) } else { Box::new(endpoint) }, choice));
    }
    Err(OpenError::Provider(failure(library, request, &reasons)))
}

/// Opens `provider`, and returns its domain's name; or says why not.
fn attempt(
    library: &'static Library,
    provider: &Provider,
    request: &OpenOptions,
) -> Result<(FabricEndpoint, String), String> {
    let name = &provider.0;
    // Some releases list verbs only where it has a device.
    if provider.core() != "verbs" && !library.providers.iter().any(|built| built.eq_ignore_ascii_case(provider.core()))
    {
        return Err(format!("libfabric {} has no provider named {name}", library.version));
    }
    if provider.core() == "shm" && request.size > SHM_MAX_RANKS {
        return Err(format!("{name} joins at most {SHM_MAX_RANKS} ranks, and the job has {}", request.size));
    }
    let listen = match request.listen {
        _ if !provider.uses_ip_sockets() => None,
        Listen::Loopback => Some(IpAddr::V4(Ipv4Addr::LOCALHOST)),
        Listen::Address(address) => Some(address),
        Listen::ProviderDefault | Listen::Undecided => None,
    };
    let source = Source {
        node: listen.map(|address| address.to_string()),
        // shm takes a service as the very name of its file.
        service: provider.is_shm().then(|| format!("selvedge-{}-{}", request.job_id, request.rank)),
    };
    let remote_access = request.remote_access.unwrap_or(request.strict || provider.gains_by_remote_access());
    let offers = offers(library, provider, &source, remote_access && !provider.forbids_remote_access());
    let Some(mut offer) = best(offers, provider, request) else {
        return Err(match listen {
            Some(address) => format!("{name} cannot listen on {address}"),
            None => format!("{name} finds no device{}", why_no_device(provider, &request.ports)),
        });
    };
    if provider.takes_job_key() {
        offer.set_job_key(request.job_key);
    }
    let domain = offer.domain_name();
    let endpoint = FabricEndpoint::open(offer, request).map_err(|error| match listen {
        Some(address) => format!("on {address}, {error}"),
        None => error.to_string(),
    })?;
    if let Some(address) = listen.filter(|&address| socket_address(endpoint.address()) != Some(address)) {
        return Err(format!("{name} did not listen on {address} as asked; unset FI_TCP_IFACE and FI_SOCKETS_IFACE"));
    }
    Ok((endpoint, domain))
}

/// The first offer on `device`, else the first; IPv4 before the rest, so that all ranks take one kind of address.
fn best(offers: Vec<Info>, provider: &Provider, request: &OpenOptions) -> Option<Info> {
    // Placement does not know Slingshot's NICs, so ranks take them in turn.
    let in_turn = (provider.core() == "cxi").then(|| {
        let domains: BTreeSet<_> = offers.iter().map(Info::domain_name).collect();
        domains.iter().cycle().nth(request.rank as usize % domains.len().max(1)).cloned()
    });
    let in_turn = in_turn.flatten();
    let device = in_turn.as_deref().or(request.device.as_deref());
    offers.into_iter().min_by_key(|offer| {
        (!device.is_some_and(|device| offer.is_on_device(device)), offer.info().addr_format != FI_SOCKADDR_IN)
    })
}

/// The IP address in a `sockaddr_in` or `sockaddr_in6`.
fn socket_address(name: &[u8]) -> Option<IpAddr> {
    match i32::from(u16::from_ne_bytes(*name.first_chunk()?)) {
        nix::libc::AF_INET => Some(IpAddr::from(*name.get(4..)?.first_chunk::<4>()?)),
        nix::libc::AF_INET6 => Some(IpAddr::from(*name.get(8..)?.first_chunk::<16>()?)),
        _ => None,
    }
}

fn why_no_device(provider: &Provider, ports: &[(String, bool)]) -> &'static str {
    if provider.core() != "verbs" || ports.is_empty() {
        ""
    } else if !ports.iter().any(|&(_, active)| active) {
        " (no port is active: check the cable and the subnet manager)"
    } else {
        " (it needs a libfabric built with verbs, the device's driver from rdma-core, access to /dev/infiniband, and an \
         IP address on the port's interface)"
    }
}

fn fallback(provider: &Provider, ports: &[(String, bool)], reasons: &[String]) -> Option<String> {
    let mut devices: Vec<_> = ports.iter().map(|(device, _)| device.as_str()).collect();
    devices.dedup();
    if std::fs::read_dir("/sys/class/cxi").is_ok_and(|mut found| found.next().is_some()) {
        devices.push("Slingshot");
    }
    if devices.is_empty() {
        return None;
    }
    Some(format!(
        "this node has RDMA hardware ({}), but the job uses the much slower provider {}: {}. Run `selvedge info` for \
         more; --provider tcp accepts this, and --require-rdma makes it an error",
        devices.join(", "),
        provider.0,
        reasons.join("; ")
    ))
}

fn failure(library: &'static Library, request: &OpenOptions, reasons: &[String]) -> String {
    let headline = match &request.provider {
        _ if request.require_rdma => "--require-rdma is set, and no RDMA provider opens".to_owned(),
        Some(name) => format!("cannot open provider {:?}", name.trim()),
        None => "no provider opens".to_owned(),
    };
    let mut available: Vec<_> = all_offers(library).iter().map(|offer| offer.provider().0).collect();
    // The native provider's name in 1.17, or the layered one's, may be all that is listed.
    available.extend(available.iter().any(|name| name == "tcp;ofi_rxm").then(|| "tcp".to_owned()));
    available.sort();
    available.dedup();
    let available = if available.is_empty() { "none".to_owned() } else { available.join(", ") };
    let filter = std::env::var("FI_PROVIDER").map(|filter| format!(" (FI_PROVIDER={filter} hides the others)"));
    format!("{headline}: {}. Providers available here: {available}{}", reasons.join("; "), filter.unwrap_or_default())
}
