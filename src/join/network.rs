//! Opens this rank's endpoint where the others can reach it, and checks that they have opened the same kind.

use selvedge_fabric::endpoint::{Endpoint, Limits};
use selvedge_fabric::ofi::interfaces::{self, Host, Network};
use selvedge_fabric::ofi::{self, Choice, Listen, OpenOptions};
use selvedge_job::Bootstrap;
use selvedge_topo::{Machine, Placement, RdmaPort, rdma_ports};

use super::terms::Terms;
use super::{decode, encode};
use crate::Options;
use crate::error::Cause;

/// The key under which each rank publishes its endpoint's address.
pub(super) const ADDRESS: &str = "address";

fn this_host() -> Result<Host, Cause> {
    let interfaces =
        interfaces::list().map_err(|error| Cause::setup(format_args!("cannot list interfaces: {error}")))?;
    Ok(Host { name: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(), interfaces })
}

/// Where tcp would listen, or why it has nowhere to. With several hosts this takes two fences: rank 0 chooses a
/// subnet from its own interfaces and those of a logarithmic sample of the ranks elsewhere.
fn choose_address(
    bootstrap: &mut Bootstrap<'_>,
    wanted: Option<&str>,
    host_ranks: &[usize],
) -> Result<Result<Listen, String>, Cause> {
    let one_host = host_ranks.len() == bootstrap.size();
    if one_host && wanted.is_none() {
        return Ok(Ok(Listen::Loopback));
    }
    let host = this_host()?;
    let choose = |hosts: &[Host]| interfaces::choose(hosts, wanted).map_err(|error| error.to_string());
    let network: Result<Network, String> = if one_host {
        choose(std::slice::from_ref(&host))
    } else {
        bootstrap.put("host", &encode(&host)?)?;
        bootstrap.fence()?;
        if bootstrap.rank() == 0 {
            let elsewhere: Vec<usize> =
                (0..bootstrap.size()).filter(|rank| host_ranks.binary_search(rank).is_err()).collect();
            let sampled = |&(at, _): &(usize, &usize)| (at + 1).is_power_of_two() || at + 1 == elsewhere.len();
            let mut hosts = vec![host.clone()];
            for (_, &rank) in elsewhere.iter().enumerate().filter(sampled) {
                hosts.push(decode(&bootstrap.get(rank, "host")?)?);
            }
            bootstrap.put("network", &encode(&choose(&hosts))?)?;
        }
        bootstrap.fence()?;
        decode(&bootstrap.get(0, "network")?)?
    };
    Ok(network.and_then(|network| {
        tracing::debug!(reason = network.reason, "chose the network for tcp");
        network.address_of(&host).map(Listen::Address).map_err(|error| error.to_string())
    }))
}

/// The name of the RDMA device that was opened, if the provider's domain gives one.
fn device_of(choice: &Choice) -> Option<&str> {
    choice.rdma.then(|| choice.domain.trim_end_matches("-rdm"))
}

/// Makes `placement` name the device that was opened, where that is not the nearest.
pub(super) fn note_device(choice: &Choice, placement: &mut Placement) {
    if let Some(name) = device_of(choice).filter(|&name| placement.nic.as_ref().is_none_or(|nic| nic.name != name))
        && let Ok(machine) = Machine::discover()
        && let Some(opened) = machine.nics().iter().find(|nic| nic.name == name)
    {
        placement.nic = Some(opened.clone());
    }
}

/// What two endpoints must have alike to talk.
fn describe(choice: &Choice, limits: Limits, ports: Vec<RdmaPort>) -> String {
    let Limits { message_bytes, packet_bytes, tag_bits, .. } = limits;
    let is_in_use = |port: &RdmaPort| port.is_usable() && device_of(choice) == Some(&port.device);
    let link = ports.into_iter().find(is_in_use).and_then(|port| port.link_layer);
    let rail = link.map(|link| format!(" on {link}")).unwrap_or_default();
    format!(
        "{}{rail} (packets of {packet_bytes} bytes, messages of {message_bytes}, {tag_bits}-bit tags)",
        choice.provider
    )
}

/// Takes one more fence, after which every rank's address can be looked up.
pub(super) fn open(
    bootstrap: &mut Bootstrap<'_>,
    options: &Options,
    terms: &Terms,
    host_ranks: &[usize],
    placement: &Placement,
) -> Result<(Box<dyn Endpoint>, Choice), Cause> {
    let ports = rdma_ports();
    let is_device = |name: &&str| ports.iter().any(|port| port.device == *name);
    let device = options.interface.as_deref().filter(is_device);
    let listen = choose_address(bootstrap, options.interface.as_deref().filter(|_| device.is_none()), host_ranks)?;
    let request = OpenOptions {
        library: options.libfabric.clone(),
        provider: options.provider.clone(),
        require_rdma: options.require_rdma,
        listen: listen.clone().unwrap_or(Listen::Loopback),
        device: device.or(placement.nic.as_ref().map(|nic| nic.name.as_str())).map(Into::into),
        ports: ports.iter().map(|port| (port.device.clone(), port.is_usable())).collect(),
        job_id: terms.id.clone(),
        job_key: terms.key,
        rank: bootstrap.rank() as _,
        size: bootstrap.size() as _,
        strict: options.strict,
    };
    let (endpoint, choice) = ofi::open(&request).map_err(Cause::setup)?;
    // RDMA hardware needs no common subnet.
    if let (Err(why), false) = (listen, choice.rdma) {
        return Err(Cause::setup(why));
    }
    tracing::debug!(?choice, "opened the endpoint");

    let ours = describe(&choice, endpoint.limits(), ports);
    bootstrap.put(ADDRESS, endpoint.address())?;
    if bootstrap.rank() == 0 {
        bootstrap.put("provider", ours.as_bytes())?;
    }
    bootstrap.fence()?;
    let theirs = String::from_utf8_lossy(&bootstrap.get(0, "provider")?).into_owned();
    if ours != theirs {
        return Err(Cause::setup(format_args!(
            "this rank opened {ours}, but rank 0 opened {theirs}; run `selvedge info` as a job to see how the nodes \
             differ, or name a provider that all have"
        )));
    }
    Ok((endpoint, choice))
}
