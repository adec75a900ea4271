//! Opens this rank's endpoint where the others can reach it, and checks that they have opened the same kind.

use selvedge_coll::select::Settings;
use selvedge_fabric::Rank;
use selvedge_fabric::endpoint::{Endpoint, Limits};
use selvedge_fabric::ofi::interfaces::{self, Host, Network};
use selvedge_fabric::ofi::{self, Choice, Listen, OpenError, OpenOptions};
use selvedge_job::Bootstrap;
use selvedge_topo::{Machine, Placement, RdmaPort, rdma_ports};
use serde::{Deserialize, Serialize};

use super::terms::Terms;
use super::{decode, encode};
use crate::Options;
use crate::error::Cause;

/// The key under which each rank publishes its endpoint's address.
pub(super) const ADDRESS: &str = "address";
/// The same for its host's name and interfaces, in a job on several hosts.
const HOST: &str = "host";

pub(super) fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

fn this_host() -> Result<Host, Cause> {
    let interfaces =
        interfaces::list().map_err(|error| Cause::setup(format_args!("cannot list interfaces: {error}")))?;
    Ok(Host { name: host_name(), interfaces })
}

/// Adds where `culprit` and this rank run, since a fault of the network may lie at either end.
pub(super) fn with_hosts(bootstrap: &mut Bootstrap<'_>, cause: Cause, culprit: Rank) -> Cause {
    let theirs = bootstrap.get(culprit as usize, HOST).ok().and_then(|host| decode::<Host>(&host).ok());
    let Some(theirs) = theirs else { return cause };
    Cause::setup(format_args!("{cause}. Rank {culprit} is on {}, and this rank on {}", theirs.name, host_name()))
        .blaming(culprit)
}

/// Where tcp would listen, or why it has nowhere to. With several hosts this takes a fence: rank 0 chooses a subnet
/// from its own interfaces and those that a logarithmic sample of the ranks elsewhere have published.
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
        if bootstrap.rank() == 0 {
            let elsewhere: Vec<usize> =
                (0..bootstrap.size()).filter(|rank| host_ranks.binary_search(rank).is_err()).collect();
            let sampled = |&(at, _): &(usize, &usize)| (at + 1).is_power_of_two() || at + 1 == elsewhere.len();
            let mut hosts = vec![host.clone()];
            for (_, &rank) in elsewhere.iter().enumerate().filter(sampled) {
                hosts.push(decode(&bootstrap.get(rank, HOST)?)?);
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
    choice.rdma.then(|| choice.domain.trim_end_matches("-rdm").trim_end_matches("-xrc"))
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

/// What a rank has opened, and why.
#[derive(Serialize, Deserialize)]
struct Opened {
    /// What two endpoints must have alike to talk.
    kind: String,
    choice: Choice,
    /// Those of rank 0's device, if each connection takes one.
    queue_pairs: Option<u32>,
}

impl Opened {
    fn new(choice: &Choice, limits: Limits, ports: &[RdmaPort]) -> Self {
        let Limits { message_bytes, packet_bytes, tag_bits, remote_access, writes, .. } = limits;
        let is_in_use = |port: &&RdmaPort| port.is_usable() && device_of(choice) == Some(&port.device);
        let link = ports.iter().find(is_in_use).and_then(|port| port.link_layer.as_ref());
        let rail = link.map(|link| format!(" on {link}")).unwrap_or_default();
        let remote = ["", ", reads", ", reads and writes"][usize::from(remote_access) + usize::from(writes)];
        let kind = format!(
            "{}{rail} (packets of {packet_bytes} bytes, messages of {message_bytes}, {tag_bits}-bit tags{remote})",
            choice.provider
        );
        Self { kind, choice: choice.clone(), queue_pairs: None }
    }

    /// Refuses an endpoint that cannot talk to rank 0's.
    fn compare(&self, first: &Self) -> Result<(), Cause> {
        let [ours, theirs] = [self, first].map(|opened| &opened.choice);
        if self.kind != first.kind {
            // The rank that fell back knows why.
            let (whose, reasons) = if ours.rdma { ("on rank 0", &theirs.reasons) } else { ("here", &ours.reasons) };
            return Err(Cause::setup(format_args!(
                "this rank opened {}, but rank 0 opened {} ({whose}: {}); run `selvedge info` as a job to see how the \
                 nodes differ, or name a provider that all have",
                self.kind,
                first.kind,
                reasons.join("; ")
            )));
        }
        // Between 1.17 and 2.6, the first transfer fails with "Invalid argument".
        if ours.provider.ends_with(";ofi_rxm") && !ours.rdma && ours.library_version != theirs.library_version {
            return Err(Cause::setup(format_args!(
                "this rank has libfabric {}, but rank 0 has {}, and provider {} does not work between releases; name \
                 one library for all ranks in SELVEDGE_LIBFABRIC",
                ours.library_version, theirs.library_version, ours.provider
            )));
        }
        Ok(())
    }
}

/// Takes one fence, or three for IP sockets on several hosts. Afterwards every rank's address can be looked up.
pub(super) fn open(
    bootstrap: &mut Bootstrap<'_>,
    options: &Options,
    terms: &Terms,
    host_ranks: &[usize],
    placement: &Placement,
    settings: &mut Settings,
) -> Result<(Box<dyn Endpoint>, Choice), Cause> {
    let ports = rdma_ports();
    let is_device = |name: &&str| ports.iter().any(|port| port.device == *name);
    let device = options.interface.as_deref().filter(is_device);
    let mut request = OpenOptions {
        library: options.libfabric.clone(),
        provider: options.provider.clone(),
        require_rdma: options.require_rdma,
        listen: Listen::Undecided,
        device: device.or(placement.nic.as_ref().map(|nic| nic.name.as_str())).map(Into::into),
        ports: ports.iter().map(|port| (port.device.clone(), port.is_usable())).collect(),
        job_id: terms.id.clone(),
        job_key: terms.key,
        rank: bootstrap.rank() as _,
        size: bootstrap.size() as _,
        remote_access: options.remote_access,
        silence: super::checks(options).silence,
        strict: options.strict,
    };
    let open = |bootstrap: &mut Bootstrap<'_>, request: &OpenOptions| match ofi::open(request) {
        Ok((endpoint, choice)) => {
            tracing::debug!(?choice, "opened the endpoint");
            bootstrap.put(ADDRESS, endpoint.address())?;
            let mut opened = Opened::new(&choice, endpoint.limits(), &ports);
            let device = device_of(&choice).filter(|_| bootstrap.rank() == 0 && choice.provider.starts_with("verbs"));
            opened.queue_pairs = device.and_then(ofi::device_limits).map(|limits| limits.queue_pairs);
            Ok(Some((opened, endpoint)))
        }
        Err(OpenError::NeedsAddress) => Ok(None),
        Err(error) => Err(Cause::setup(error)),
    };
    let mut opened = open(bootstrap, &request)?;
    let mut first = None;
    if host_ranks.len() < bootstrap.size() {
        bootstrap.put(HOST, &encode(&this_host()?)?)?;
        first = of_rank_0(bootstrap, "hardware", opened.as_ref().map(|opened| &opened.0))?;
    }
    if opened.is_none() || first.is_none() {
        let wanted = options.interface.as_deref().filter(|_| device.is_none());
        // A rank that needs an address when rank 0 does not opens only to say what it has.
        let listen =
            if first.is_some() { Ok(Listen::Loopback) } else { choose_address(bootstrap, wanted, host_ranks)? };
        if opened.is_none() {
            request.listen = listen.map_err(Cause::setup)?;
            opened = open(bootstrap, &request)?;
        }
    }
    if first.is_none() {
        first = of_rank_0(bootstrap, "provider", opened.as_ref().map(|opened| &opened.0))?;
    }
    let ((ours, endpoint), first) = opened.zip(first).ok_or_else(|| Cause::setup(OpenError::NeedsAddress))?;
    ours.compare(&first)?;
    // All ranks must choose algorithms alike, so rank 0's device stands for all. The default suits 131,072.
    if let Some(queue_pairs) = first.queue_pairs.filter(|_| settings.connections == Settings::default().connections) {
        settings.connections = settings.connections.min(queue_pairs / 4).max(1);
    }
    Ok((endpoint, ours.choice))
}

/// What rank 0 has opened by now. It takes a fence.
fn of_rank_0(bootstrap: &mut Bootstrap<'_>, key: &str, own: Option<&Opened>) -> Result<Option<Opened>, Cause> {
    if bootstrap.rank() == 0 {
        bootstrap.put(key, &encode(&own)?)?;
    }
    bootstrap.fence()?;
    decode(&bootstrap.get(0, key)?)
}
