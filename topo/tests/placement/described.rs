//! Writes hwloc XML for machines that the tests describe.

use selvedge_topo::Machine;

pub const ACTIVE: Option<u32> = Some(4);
pub const DOWN: Option<u32> = Some(1);
pub const DEFAULT_SUBNET: &str = "fe80:0000:0000:0000";

/// One object of a topology.
#[derive(Clone, Debug)]
pub struct Xml {
    kind: &'static str,
    id: Option<u32>,
    attributes: String,
    children: Vec<Xml>,
    /// Ready-made XML for the devices attached here.
    devices: String,
}

fn object(kind: &'static str, id: Option<u32>, attributes: &str, children: impl IntoIterator<Item = Xml>) -> Xml {
    Xml { kind, id, attributes: attributes.into(), children: children.into_iter().collect(), devices: String::new() }
}

pub fn machine(children: impl IntoIterator<Item = Xml>) -> Xml {
    object("Machine", Some(0), "", children)
}

pub fn package(id: u32, children: impl IntoIterator<Item = Xml>) -> Xml {
    object("Package", Some(id), "", children)
}

pub fn group(children: impl IntoIterator<Item = Xml>) -> Xml {
    object("Group", None, "", children)
}

pub fn l3(children: impl IntoIterator<Item = Xml>) -> Xml {
    object("L3Cache", None, r#"depth="3" cache_size="8388608" cache_type="0""#, children)
}

pub fn core(threads: impl IntoIterator<Item = u32>) -> Xml {
    object("Core", None, "", threads.into_iter().map(|cpu| object("PU", Some(cpu), "", [])))
}

/// A core of one thread for each of `cpus`.
pub fn cores(cpus: impl IntoIterator<Item = u32>) -> impl Iterator<Item = Xml> {
    cpus.into_iter().map(|cpu| core([cpu]))
}

/// A NUMA node as hwloc 1 has it: a parent of cores.
pub fn version_1_node(id: u32, children: impl IntoIterator<Item = Xml>) -> Xml {
    object("NUMANode", Some(id), r#"local_memory="1073741824""#, children)
}

impl Xml {
    pub fn dram(self, id: u32) -> Self {
        self.memory(id, r#"local_memory="1073741824""#)
    }

    pub fn memory(mut self, id: u32, attributes: &str) -> Self {
        self.children.push(object("NUMANode", Some(id), attributes, []));
        self
    }

    pub fn allowing(self, cpus: impl IntoIterator<Item = u32>, nodes: &[u32]) -> Self {
        let cpus: Vec<u32> = cpus.into_iter().collect();
        Self { attributes: format!(r#"allowed_cpuset="{}" allowed_nodeset="{}""#, mask(&cpus), mask(nodes)), ..self }
    }

    pub fn infiniband(self, name: &str, state: Option<u32>, subnet: &str) -> Self {
        self.pci("0207", &fabric_device(name, state, "0x2a", subnet))
    }

    pub fn roce(self, name: &str, state: Option<u32>) -> Self {
        self.pci("0200", &fabric_device(name, state, "0x0", DEFAULT_SUBNET))
    }

    /// A PCI function of `class`. All have one address, each in a domain of its own.
    pub fn pci(self, class: &str, inside: &str) -> Self {
        let domain = self.ids("PU")[0] as usize * 16 + self.devices.matches("PCIDev").count();
        let address = format!(r#"pci_busid="{domain:04x}:01:00.0" pci_type="{class} [0000:0000] [0000:0000] 00""#);
        self.device(&format!("<object type=\"PCIDev\" {address}>\n{inside}</object>\n"))
    }

    pub fn device(mut self, xml: &str) -> Self {
        self.devices += xml;
        self
    }

    pub fn load(&self) -> Machine {
        self.load_with("")
    }

    /// Loads the machine with `trailer`, such as distances, after its tree.
    pub fn load_with(&self, trailer: &str) -> Machine {
        load(&format!("<topology version=\"2.0\">\n{}{trailer}</topology>\n", self.xml(&[], &[])))
    }

    pub fn load_version_1(&self) -> Machine {
        load(&format!("<topology>\n{}</topology>\n", self.xml(&[], &[])))
    }

    fn ids(&self, kind: &str) -> Vec<u32> {
        let own = self.id.filter(|_| self.kind == kind);
        own.into_iter().chain(self.children.iter().flat_map(|child| child.ids(kind))).collect()
    }

    fn xml(&self, parent_cpus: &[u32], nodes_above: &[u32]) -> String {
        let is_memory = |object: &Self| object.kind == "NUMANode" && object.children.is_empty();
        let cpus = if is_memory(self) { parent_cpus.to_vec() } else { self.ids("PU") };
        let nodes_above = if is_memory(self) { &[] } else { nodes_above };
        let nodes = [nodes_above, &self.ids("NUMANode")].concat();
        let attached = self.children.iter().filter(|child| is_memory(child)).filter_map(|node| node.id);
        let own = self.id.filter(|_| self.kind == "NUMANode");
        let inherited: Vec<u32> = nodes_above.iter().copied().chain(attached).chain(own).collect();
        let children: String = self.children.iter().map(|child| child.xml(&cpus, &inherited)).collect();
        let id = self.id.map_or(String::new(), |id| format!(r#" os_index="{id}""#));
        let (cpus, nodes) = (mask(&cpus), mask(&nodes));
        let sets = format!(r#"cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="{nodes}" complete_nodeset="{nodes}""#);
        let Self { kind, attributes, devices, .. } = self;
        format!("<object type=\"{kind}\"{id} {sets} {attributes}>\n{children}{devices}</object>\n")
    }
}

pub fn fabric_device(name: &str, state: Option<u32>, lid: &str, subnet: &str) -> String {
    let port = state.map_or(String::new(), |state| {
        info("Port1State", &state.to_string())
            + &info("Port1LID", lid)
            + &info("Port1GID0", &format!("{subnet}:0200:0000:0000:0001"))
    });
    format!("<object type=\"OSDev\" name=\"{name}\" osdev_type=\"3\">\n{port}</object>\n")
}

pub fn cpu_kind(cpus: impl IntoIterator<Item = u32>, name: &str, value: &str) -> String {
    format!("<cpukind cpuset=\"{}\">\n{}</cpukind>\n", mask(&cpus.into_iter().collect::<Vec<_>>()), info(name, value))
}

/// A matrix of latencies between `nodes`, row by row.
pub fn latencies(nodes: &str, values: &str) -> String {
    let list = |tag: &str, text: &str| format!("<{tag} length=\"{}\">{text} </{tag}>\n", text.len() + 1);
    let (count, lists) = (nodes.split(' ').count(), list("indexes", nodes) + &list("u64values", values));
    format!("<distances2 type=\"NUMANode\" nbobjs=\"{count}\" kind=\"5\" indexing=\"os\">\n{lists}</distances2>\n")
}

fn info(name: &str, value: &str) -> String {
    format!("<info name=\"{name}\" value=\"{value}\"/>\n")
}

fn mask(bits: &[u32]) -> String {
    let word = |word: u32| bits.iter().filter(|&bit| bit / 32 == word).fold(0u32, |mask, bit| mask | 1 << (bit % 32));
    let words = (0..=bits.iter().max().unwrap_or(&0) / 32).rev().map(|index| format!("{:#010x}", word(index)));
    words.collect::<Vec<_>>().join(",")
}

fn load(topology: &str) -> Machine {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n{topology}");
    std::fs::write(&file, &text).unwrap();
    Machine::from_xml(&file).unwrap_or_else(|error| panic!("{error}\n{text}"))
}
