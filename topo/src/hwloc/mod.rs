//! Loading a machine through hwloc: the running one, an XML file or a synthetic description.

mod copy;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hwlocality::Topology;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};

use crate::cpuset::MAX_CPUS;
use crate::nic::Rails;
use crate::{CpuSet, Error, Machine, sysfs, without_float_traps};

const MAX_XML_MIB: usize = 64;

type LoadError = Box<dyn std::error::Error>;

impl Machine {
    /// The running machine, cut down to the CPUs that the calling thread may use.
    pub fn discover() -> Result<Self, Error> {
        Self::discover_whole()?.within_inherited(&CpuSet::inherited())
    }

    /// The running machine with the CPUs that this process may not use, since other ranks may be on them.
    pub(crate) fn discover_whole() -> Result<Self, Error> {
        let mut machine = without_float_traps(load_running).map_err(|cause| Error::Discovery(cause.to_string()))?;
        let ip_subnets = if Rails::from_env() == Rails::Routed { Default::default() } else { sysfs::ip_subnets() };
        machine.nics = sysfs::nics(Path::new(sysfs::CLASSES), &machine.cpus(), &ip_subnets);
        Ok(machine.under_slurm())
    }

    pub(crate) fn within_inherited(&self, cpus: &CpuSet) -> Result<Self, Error> {
        self.within(cpus).ok_or_else(|| Error::Discovery(format!("hwloc knows none of the inherited CPUs ({cpus})")))
    }

    /// The machine in a file that `lstopo` wrote. hwloc itself may crash on one that was edited by hand.
    pub fn from_xml(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take((MAX_XML_MIB << 20) as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })?;
        without_float_traps(|| load_xml(&bytes))
            .map_err(|cause| Error::NotATopology { path: path.to_owned(), cause: cause.to_string() })
    }

    /// The machine of an hwloc synthetic description, such as `package:2 numa:1 core:8 pu:2`.
    pub fn synthetic(text: &str) -> Result<Self, Error> {
        without_float_traps(|| load_synthetic(text))
            .map_err(|cause| Error::NotSynthetic { text: text.to_owned(), cause: cause.to_string() })
    }
}

fn load_running() -> Result<Machine, LoadError> {
    let mut builder = Topology::builder().with_flags(BuildFlags::INCLUDE_DISALLOWED)?;
    if cfg!(target_arch = "x86_64") {
        // It would move this thread to every CPU in turn, behind the ranks that spin there, to learn what sysfs says.
        builder = builder.without_component("x86")?;
    }
    let topology = builder.with_cpu_icache_type_filter(TypeFilter::KeepNone)?.build()?;
    if !topology.is_this_system() {
        return Err("HWLOC_XMLFILE, HWLOC_SYNTHETIC or HWLOC_FSROOT makes hwloc describe another machine; \
                    unset it, or set HWLOC_THISSYSTEM=1"
            .into());
    }
    copy::machine(&topology)
}

fn load_xml(bytes: &[u8]) -> Result<Machine, LoadError> {
    if bytes.len() > MAX_XML_MIB << 20 {
        return Err(format!("it is larger than {MAX_XML_MIB} MiB").into());
    }
    // hwloc's built-in parser takes neither a byte-order mark nor carriage returns.
    let text = String::from_utf8_lossy(bytes).replace('\r', "");
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.contains("<topology") {
        return Err("it has no <topology> element".into());
    }
    let rejected = if text.contains("<topology version=\"3") {
        "it is in hwloc 3's format, which the installed hwloc cannot read"
    } else {
        "its XML is damaged or cut short"
    };
    let builder = Topology::builder().with_io_type_filter(TypeFilter::KeepAll)?;
    copy::machine(&builder.from_xml(text).map_err(|_| rejected)?.build().map_err(|_| rejected)?)
}

fn load_synthetic(text: &str) -> Result<Machine, LoadError> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if synthetic_cpus(&text) > MAX_CPUS {
        return Err(format!("it has more than {MAX_CPUS} CPUs").into());
    }
    let rejected = "hwloc cannot parse it";
    copy::machine(&Topology::builder().from_synthetic(&text).map_err(|_| rejected)?.build().map_err(|_| rejected)?)
}

/// The product of the levels' counts. Brackets hold attributes, not levels.
fn synthetic_cpus(text: &str) -> usize {
    let mut depth = 0;
    let blank_brackets = |c: char| {
        depth += i32::from("([".contains(c));
        let shown = if depth == 0 { c } else { ' ' };
        depth -= i32::from(")]".contains(c));
        shown
    };
    let levels: String = text.chars().map(blank_brackets).collect();
    levels.split([' ', ':']).filter_map(|word| word.parse::<f64>().ok()).product::<f64>() as usize
}
