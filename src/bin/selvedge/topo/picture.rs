//! A placement as an SVG picture: packages, NUMA nodes, caches and cores as nested boxes, coloured by rank.

use std::collections::BTreeMap;

use selvedge_topo::{Core, Nic, NumaNode, ranges};
use svg::Document;
use svg::node::element::{Group, Rectangle, Text, Title};

use super::Report;

const PAGE_WIDTH: usize = 1200;
const GAP: usize = 6;
const FONT_SIZE: usize = 11;
const LINE_HEIGHT: usize = 14;
/// An upper bound on a monospace character's width at `FONT_SIZE`.
const CHAR_WIDTH: usize = 7;
/// A longer list of ranks is cut short, and given whole in the box's tooltip.
const CORE_LIST_CHARS: usize = 14;
const NIC_LIST_CHARS: usize = 48;

const RANK_FILLS: [&str; 7] = ["#9ecae9", "#ffbf86", "#a8dba0", "#f4a6b7", "#cdb8e6", "#f3e28b", "#93dbd3"];
const SHARED_FILL: &str = "#d9cbb8";
const IDLE_FILL: &str = "#ffffff";
const CACHE_FILL: &str = "#f6f8fa";
const NUMA_FILL: &str = "#e6edf5";
const PACKAGE_FILL: &str = "#d3d9e0";
const USED_NIC_FILL: &str = "#1d3c66";
const UNUSED_NIC_FILL: &str = "#66707c";
const DOWN_NIC_FILL: &str = "#a8261c";

/// The text of the SVG file.
pub(super) fn draw(report: &Report<'_>) -> String {
    let machine = report.machine;
    let cores: Vec<&Core> = machine.cores().iter().collect();
    let cell_chars = cores.iter().flat_map(|core| core_label(report, core)).map(|line| line.chars().count()).max();
    let painter = Painter { report, cell_chars: cell_chars.unwrap_or(0) };

    let mut tiles: Vec<Tile> =
        gather(&cores, |core| core.package).map(|(id, cores)| painter.package(id, &cores)).collect();
    let coreless = machine.numa_nodes().iter().filter(|node| machine.cores_of(&node.cpus).next().is_none());
    tiles.extend(coreless.map(|node| Tile::leaf(&[describe_node(node), "no usable cores".into()], NUMA_FILL)));
    tiles.extend(machine.nics().iter().filter(|nic| painter.home_of(nic).is_none()).map(|nic| painter.nic(nic)));

    let key = "Each small box is a core: its ranks (r), then its CPUs. White cores are idle.";
    let page = Tile::new(&[report.summary(), key.into()], IDLE_FILL, tiles, PAGE_WIDTH);
    let document = Document::new()
        .set("width", page.width)
        .set("height", page.height)
        .set("viewBox", (0, 0, page.width, page.height))
        .set("font-family", "DejaVu Sans Mono, Menlo, Consolas, monospace")
        .set("font-size", FONT_SIZE);
    format!("{}\n", document.add(page.drawing))
}

struct Painter<'a> {
    report: &'a Report<'a>,
    /// The longest line on any core, so that all are drawn the same size.
    cell_chars: usize,
}

impl Painter<'_> {
    fn package(&self, id: u32, cores: &[&Core]) -> Tile {
        let nodes = gather(cores, |core| core.numa).map(|(id, cores)| self.numa_node(id, &cores)).collect();
        Tile::new(&[format!("Package {id}")], PACKAGE_FILL, nodes, PAGE_WIDTH - 2 * GAP)
    }

    fn numa_node(&self, id: u32, cores: &[&Core]) -> Tile {
        let nodes = self.report.machine.numa_nodes();
        let is_local = |node: &NumaNode| cores.iter().any(|core| core.cpus.intersects(&node.cpus));
        let label = |node: &NumaNode| match (node.id == id, is_local(node)) {
            (true, true) => Some(describe_node(node)),
            (true, false) => Some(format!("no local memory: uses NUMA {id}")),
            (false, true) => Some(format!("also {}", describe_node(node))),
            (false, false) => None,
        };
        let caches: Vec<_> = gather(cores, |core| core.cache).collect();
        let mut tiles: Vec<Tile> = if caches.len() == 1 || caches.len() == cores.len() {
            cores.iter().map(|core| self.core(core)).collect()
        } else {
            caches.iter().map(|(id, cores)| self.cache(*id, cores)).collect()
        };
        let is_here = |nic: &&Nic| self.home_of(nic).is_some_and(|home| cores.contains(&home));
        tiles.extend(self.report.machine.nics().iter().filter(is_here).map(|nic| self.nic(nic)));
        Tile::new(&nodes.iter().filter_map(label).collect::<Vec<_>>(), NUMA_FILL, tiles, PAGE_WIDTH - 4 * GAP)
    }

    fn cache(&self, id: u32, cores: &[&Core]) -> Tile {
        let tiles = cores.iter().map(|core| self.core(core)).collect();
        Tile::new(&[format!("cache {id}")], CACHE_FILL, tiles, PAGE_WIDTH - 6 * GAP)
    }

    fn core(&self, core: &Core) -> Tile {
        let ranks = ranks_on(self.report, core);
        let fill = match ranks[..] {
            [] => IDLE_FILL,
            [rank] => RANK_FILLS[rank as usize % RANK_FILLS.len()],
            _ => SHARED_FILL,
        };
        let lines: Vec<String> =
            core_label(self.report, core).iter().map(|line| format!("{line:0$}", self.cell_chars)).collect();
        Tile::leaf(&lines, fill).naming(&ranks)
    }

    fn nic(&self, nic: &Nic) -> Tile {
        let ranks = self.report.ranks_using(nic);
        let (usage, fill) = match (ranks.is_empty(), nic.live) {
            (false, _) => (rank_list(&ranks, NIC_LIST_CHARS), USED_NIC_FILL),
            (true, true) => (self.report.use_of(nic), UNUSED_NIC_FILL),
            (true, false) => (self.report.use_of(nic), DOWN_NIC_FILL),
        };
        let tile = Tile::leaf(&[format!("NIC {} ({})", nic.name, nic.link), usage], fill).naming(&ranks);
        Tile { drawing: tile.drawing.set("fill", "white"), ..tile }
    }

    /// The first core beside `nic`, if it is attached to just one NUMA node.
    fn home_of<'a>(&'a self, nic: &'a Nic) -> Option<&'a Core> {
        let first = self.report.machine.cores_of(&nic.cpus).next();
        first.filter(|_| self.report.nodes_beside(nic).len() == 1)
    }
}

fn ranks_on(report: &Report<'_>, core: &Core) -> Vec<u32> {
    report.ranks_where(|placement| placement.cpus.intersects(&core.cpus))
}

fn core_label(report: &Report<'_>, core: &Core) -> [String; 2] {
    let speed = if core.tier > 0 { " slow" } else { "" };
    [rank_list(&ranks_on(report, core), CORE_LIST_CHARS), format!("{}{speed}", core.cpus)]
}

fn rank_list(ranks: &[u32], max_chars: usize) -> String {
    let list = ranges(ranks);
    match list.get(..max_chars).and_then(|head| head.rsplit_once(',')) {
        _ if ranks.is_empty() => "-".into(),
        Some((shown, _)) => format!("r{shown},…"),
        None => format!("r{list}"),
    }
}

fn describe_node(node: &NumaNode) -> String {
    let size = node.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)));
    let facts: Vec<String> =
        [Some(format!("NUMA {}", node.id)), size, node.kind.clone()].into_iter().flatten().collect();
    facts.join(", ")
}

fn gather<'a>(cores: &[&'a Core], key: fn(&Core) -> u32) -> impl Iterator<Item = (u32, Vec<&'a Core>)> {
    let mut groups: BTreeMap<u32, Vec<&Core>> = BTreeMap::new();
    for core in cores {
        groups.entry(key(core)).or_default().push(core);
    }
    groups.into_iter()
}

/// A drawn box, with its top left corner at the origin.
struct Tile {
    width: usize,
    height: usize,
    drawing: Group,
}

impl Tile {
    fn leaf(lines: &[String], fill: &str) -> Self {
        Self::new(lines, fill, Vec::new(), 0)
    }

    /// A box headed by `lines`, whose `children` flow in rows no wider than `max_width`.
    fn new(lines: &[String], fill: &str, children: Vec<Self>, max_width: usize) -> Self {
        let mut content = Group::new();
        let mut width = 0;
        for (row, line) in lines.iter().enumerate() {
            width = width.max(line.chars().count() * CHAR_WIDTH + 2 * GAP);
            // XML has no way to write most control characters.
            let text = Text::new(line.trim_end().replace(char::is_control, " "));
            let weight = if row == 0 { "bold" } else { "normal" };
            content = content.add(text.set("x", GAP).set("y", (row + 1) * LINE_HEIGHT).set("font-weight", weight));
        }
        let (mut x, mut y) = (GAP, lines.len() * LINE_HEIGHT + GAP);
        let mut height = y;
        for child in children {
            if x > GAP && x + child.width + GAP > max_width {
                (x, y) = (GAP, height);
            }
            content = content.add(child.drawing.set("transform", format!("translate({x} {y})")));
            x += child.width + GAP;
            (width, height) = (width.max(x), height.max(y + child.height + GAP));
        }
        let frame = Rectangle::new().set("width", width).set("height", height).set("rx", 3);
        let drawing = Group::new().add(frame.set("fill", fill).set("stroke", "#6b7785")).add(content);
        Self { width, height, drawing }
    }

    /// Lists `ranks`, if there are any, in a tooltip.
    fn naming(self, ranks: &[u32]) -> Self {
        if ranks.is_empty() {
            return self;
        }
        Self { drawing: self.drawing.add(Title::new(format!("ranks {}", ranges(ranks)))), ..self }
    }
}
