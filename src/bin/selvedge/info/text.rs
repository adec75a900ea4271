//! The report as text.

use std::fmt::Display;

use comfy_table::{Table, presets};
use selvedge_fabric::ofi::{Available, Choice};

use super::Report;
use super::compare::{Group, Job};
use super::node::Node;

/// Past this many, the hosts of a group are only counted. JSON lists them all.
const HOSTS_NAMED: usize = 16;

pub(super) fn write(Report { node, job, .. }: &Report) -> String {
    let mut sections = vec![summary(node)];
    sections.extend(node.libfabric.as_ref().map(|library| providers(library.available.iter())));
    sections.push(ports(node));
    sections.extend((!node.device_limits.is_empty()).then(|| device_limits(node)));
    sections.extend(node.choice.as_ref().map(choice));
    sections.extend(job.as_ref().map(comparison));
    let problems = match job {
        Some(job) => job.problems.iter().map(|group| format!("on {}: {}", place(group), group.value)).collect(),
        None => node.problems.clone(),
    };
    sections.push(if problems.is_empty() { "No problems found.".to_owned() } else { bullets("Problems:", &problems) });
    sections.join("\n\n")
}

fn summary(node: &Node) -> String {
    let library = node.libfabric.iter().map(|library| format!("{} ({})", library.version, library.path));
    let topology = node.topology.iter().map(|found| {
        format!(
            "packages {}, NUMA nodes {}, cores {}, CPUs {}",
            found.packages, found.numa_nodes, found.cores, found.cpus
        )
    });
    let interfaces = node.interfaces.iter().map(|interface| format!("{} {}", interface.name, interface.address));
    let rows = [
        ("libfabric", listed(library)),
        ("topology", listed(topology)),
        ("interfaces", listed(interfaces)),
        ("memlock", memlock(node.memlock_bytes)),
    ];
    table(
        ["selvedge", &format!("{} on {}", node.selvedge, node.host)],
        rows.into_iter().map(|(name, value)| [name.into(), value]),
    )
}

fn providers<'a>(available: impl Iterator<Item = (&'a String, &'a Available)>) -> String {
    let row = |(name, provider): (&String, &Available)| {
        [
            name.clone(),
            listed(provider.domains.keys()),
            provider.inject_bytes.to_string(),
            provider.packet_bytes.to_string(),
            provider.message_bytes.to_string(),
            provider.tag_bits.to_string(),
            if provider.registers_memory { "yes" } else { "no" }.to_owned(),
        ]
    };
    table(["provider", "domains", "inject B", "packet B", "message B", "tag bits", "registers"], available.map(row))
}

fn ports(node: &Node) -> String {
    if node.ports.is_empty() {
        return "No RDMA device.".to_owned();
    }
    let rows = node.ports.iter().map(|port| {
        [
            port.device.clone(),
            port.number.to_string(),
            listed(&port.state),
            listed(&port.link_layer),
            listed(&port.rate),
            listed(node.mtu_of(port)),
            listed(&port.interface),
            listed(port.interface_mtu),
        ]
    });
    table(["device", "port", "state", "link", "rate", "MTU", "interface", "its MTU"], rows)
}

fn device_limits(node: &Node) -> String {
    let rows = node.device_limits.iter().map(|(device, limits)| {
        let [a, b, c] = [limits.queue_pairs, limits.completion_entries, limits.registrations].map(|it| it.to_string());
        [device.clone(), a, b, c]
    });
    table(["device", "queue pairs", "completion entries", "registrations"], rows)
}

fn choice(choice: &Choice) -> String {
    let device = if choice.rdma { format!(" on {}", choice.domain) } else { String::new() };
    let remote = if choice.remote_access { ", with remote access" } else { "" };
    bullets(&format!("Between nodes, a job would use {}{device}{remote}:", choice.provider), &choice.reasons)
}

fn comparison(job: &Job) -> String {
    let heading = format!("Job: ranks {}, nodes {}. IP network: {}.", job.ranks, job.nodes, listed(&job.network));
    if job.differences.is_empty() {
        return format!("{heading}\nAll nodes agree.");
    }
    let lines = job.differences.iter().flat_map(|(fact, groups)| {
        let usual = &groups[0].value;
        groups[1..].iter().map(move |group| format!("{fact} is {} on {}; elsewhere {usual}", group.value, place(group)))
    });
    bullets(&format!("{heading}\nThese nodes differ:"), &lines.collect::<Vec<_>>())
}

fn place(group: &Group) -> String {
    let hosts = listed(group.hosts.iter().take(HOSTS_NAMED));
    match (group.hosts.len().saturating_sub(HOSTS_NAMED), group.ranks.len()) {
        (0, 1) => format!("{hosts} (rank {})", group.ranks[0]),
        (0, _) => format!("{hosts} (ranks {})", selvedge_topo::ranges(&group.ranks)),
        (more, _) => format!("{hosts} and {more} more"),
    }
}

pub(super) fn memlock(bytes: Option<u64>) -> String {
    bytes.map_or("unlimited".to_owned(), |bytes| format!("{} KiB", bytes >> 10))
}

pub(super) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

fn bullets(heading: &str, lines: &[String]) -> String {
    format!("{heading}\n  - {}", lines.join("\n  - "))
}

fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
