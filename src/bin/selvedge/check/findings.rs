//! What the check has measured, and which nodes and links stand out from their fellows.

use std::collections::BTreeMap;

/// The message that a link's bandwidth is timed with.
pub const BULK_BYTES: usize = 1 << 20;
/// How many times the usual time is slow. Extra switches on the way stay under it.
pub const SLOW_RATIO: f64 = 3.0;
/// More slow nodes and links than this are only counted.
const MOST_NAMED: usize = 40;

#[derive(Default)]
pub struct Node {
    pub host: String,
    pub device: String,
    pub ranks: Vec<usize>,
    /// Its slowest rank's time to copy memory.
    pub copy_usec: f64,
}

/// One-way times between two nodes.
pub struct Link {
    pub latency_usec: f64,
    pub bulk_usec: f64,
}

impl Link {
    pub fn gigabytes_per_second(&self) -> f64 {
        BULK_BYTES as f64 / self.bulk_usec / 1e3
    }

    fn describe(&self) -> String {
        format!("{:.1} µs and {:.3} GB/s", self.latency_usec, self.gigabytes_per_second())
    }
}

#[derive(Default)]
pub struct Findings {
    pub provider: Option<String>,
    pub nodes: Vec<Node>,
    /// By their nodes, the lower first.
    pub links: BTreeMap<[usize; 2], Link>,
    /// Each case, its size and its microseconds.
    pub collectives: Vec<(String, usize, f64)>,
    /// The error that ended the check, and the rank that it blames.
    pub failure: Option<(String, Option<usize>)>,
}

/// The first quartile: one bad node of three spoils two links of three, and with them the median.
fn usual(times: impl Iterator<Item = f64>) -> f64 {
    let mut times: Vec<_> = times.collect();
    times.sort_by(f64::total_cmp);
    times.get(times.len() / 4).copied().unwrap_or(f64::NAN)
}

impl Findings {
    pub fn usual_link(&self) -> Link {
        let of = |time: fn(&Link) -> f64| usual(self.links.values().map(time));
        Link { latency_usec: of(|link| link.latency_usec), bulk_usec: of(|link| link.bulk_usec) }
    }

    pub fn slow_links(&self) -> impl Iterator<Item = ([usize; 2], &Link)> {
        let usual = self.usual_link();
        let ratio = move |link: &Link| (link.latency_usec / usual.latency_usec).max(link.bulk_usec / usual.bulk_usec);
        self.links.iter().filter(move |(_, link)| ratio(link) > SLOW_RATIO).map(|(&pair, link)| (pair, link))
    }

    /// The node of the rank that the failure blames.
    pub fn broken_node(&self) -> Option<usize> {
        let culprit = self.failure.as_ref()?.1?;
        self.nodes.iter().position(|node| node.ranks.contains(&culprit))
    }

    fn name(&self, node: usize) -> String {
        let Node { host, device, ranks, .. } = &self.nodes[node];
        format!("node {node} ({host}, rank {}{}{device})", ranks[0], if device.is_empty() { "" } else { ", " })
    }

    /// A line for each slow node, and for each slow link that no such node explains.
    pub fn slow_parts(&self) -> Vec<String> {
        let (mut counts, others) = (vec![0; self.nodes.len()], self.nodes.len().saturating_sub(1));
        self.slow_links().flat_map(|(pair, _)| pair).for_each(|node| counts[node] += 1);
        let is_slow = |node: usize| counts[node] > 1 && 2 * counts[node] > others;

        let mut lines = Vec::new();
        for (number, node) in self.nodes.iter().enumerate() {
            if is_slow(number) {
                let (name, count) = (self.name(number), counts[number]);
                let suspect = if count == others { "its NIC and cable" } else { "the switches that those cross" };
                lines.push(format!("SLOW {name}: {count} of its {others} links are slow; look at {suspect}"));
            }
            let alike = self.nodes.iter().filter(|other| other.ranks.len() == node.ranks.len());
            let ratio = node.copy_usec / usual(alike.map(|other| other.copy_usec));
            if ratio > SLOW_RATIO {
                let name = self.name(number);
                lines.push(format!(
                    "SLOW {name}: memory copies take {ratio:.1} times as long; look for other processes"
                ));
            }
        }
        for (pair, link) in self.slow_links().filter(|(pair, _)| !pair.iter().copied().any(is_slow)) {
            let [one, other] = pair.map(|node| self.name(node));
            lines.push(format!("SLOW link between {one} and {other}: {}", link.describe()));
        }
        lines
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("selvedge {} check", env!("CARGO_PKG_VERSION"))];
        if !self.nodes.is_empty() {
            let ranks: usize = self.nodes.iter().map(|node| node.ranks.len()).sum();
            let provider = self.provider.as_deref().unwrap_or("none");
            lines.push(format!("ranks: {ranks}, nodes: {}, provider: {provider}", self.nodes.len()));
        }
        if !self.links.is_empty() {
            lines.push(format!("links timed: {}, usually {}", self.links.len(), self.usual_link().describe()));
        }
        lines.extend(
            self.collectives.iter().map(|(case, size, usec)| format!("{case:<18} {size:>7} B {usec:>12.1} µs")),
        );
        let slow = self.slow_parts();
        lines.extend(slow.iter().take(MOST_NAMED).cloned());
        if slow.len() > MOST_NAMED {
            lines.push(format!("SLOW: {} more, which the heat map shows", slow.len() - MOST_NAMED));
        }
        lines.push(match (&self.failure, self.broken_node()) {
            (Some((error, _)), Some(node)) => format!("BROKEN {}, or a link to it: {error}", self.name(node)),
            (Some((error, _)), None) => format!("BROKEN: {error}"),
            (None, _) if slow.is_empty() => "All data was right, and no node or link stands out.".into(),
            (None, _) => "All data was right.".into(),
        });
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(count: usize, is_slow: impl Fn([usize; 2]) -> bool) -> Findings {
        let node =
            |at| Node { host: format!("n{at}"), ranks: vec![2 * at, 2 * at + 1], copy_usec: 900.0, ..Node::default() };
        let pairs = (0..count).flat_map(|one| (one + 1..count).map(move |other| [one, other]));
        let link = |nodes: [usize; 2]| Link {
            latency_usec: if is_slow(nodes) { 9.0 } else { 1.0 + (nodes[0] % 2) as f64 },
            bulk_usec: 100.0,
        };
        Findings {
            nodes: (0..count).map(node).collect(),
            links: pairs.map(|pair| (pair, link(pair))).collect(),
            ..Findings::default()
        }
    }

    #[test]
    fn a_slow_link_is_named_unless_its_node_explains_it() {
        for count in [3, 4, 50] {
            assert_eq!(cluster(count, |_| false).slow_parts(), [""; 0]);
            assert_eq!(
                cluster(count, |nodes| nodes == [1, 2]).slow_parts(),
                ["SLOW link between node 1 (n1, rank 2) and node 2 (n2, rank 4): 9.0 µs and 10.486 GB/s"]
            );
            let [line] = cluster(count, |nodes| nodes.contains(&2)).slow_parts().try_into().unwrap();
            assert!(line.starts_with(&format!("SLOW node 2 (n2, rank 4): {0} of its {0} links", count - 1)), "{line}");
        }
    }

    #[test]
    fn a_slow_trunk_is_not_blamed_on_nics() {
        let lines = cluster(8, |[one, other]| one / 4 != other / 4).slow_parts();
        assert_eq!(lines.len(), 8);
        assert!(lines.iter().all(|line| line.contains("4 of its 7 links are slow; look at the switches")), "{lines:?}");
    }

    #[test]
    fn a_nodes_memory_is_compared_with_that_of_nodes_with_as_many_ranks() {
        let mut findings = cluster(4, |_| false);
        findings.nodes[1].copy_usec *= 4.0;
        findings.nodes[3].copy_usec *= 4.0;
        findings.nodes[3].ranks.extend(8..14);
        let [line] = findings.slow_parts().try_into().unwrap();
        assert!(line.starts_with("SLOW node 1 (n1, rank 2): memory copies take 4.0 times"), "{line}");
    }

    #[test]
    fn a_failure_names_the_culprits_host_as_text() {
        let mut findings = cluster(300, |nodes| nodes == [7, 9]);
        findings.nodes[2].host = "<a&b>".into();
        findings.failure = Some(("rank 5 died".into(), Some(5)));
        let picture = super::super::picture::draw(&findings, &findings.lines());
        assert!(picture.contains("BROKEN node 2 (&lt;a&amp;b&gt;, rank 4), or a link to it: rank 5 died"));
        assert!(!picture.contains("<a&b>"));
    }
}
