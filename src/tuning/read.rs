//! Reads a tuning file, and names the line of any mistake in it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::Path;

use selvedge_coll::select::{Collective, Extent, Rules};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use super::{Entry, FORMAT_VERSION, Shape, Tuning};
use crate::options::parse_size;

/// Room for about a thousand entries.
const MOST_BYTES: usize = 1 << 20;

/// Read first and alone, since a newer file may have keys that are unknown here.
#[derive(Deserialize)]
struct Versioned {
    format_version: Spanned<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "format_version")]
    _version: i64,
    #[serde(default)]
    job: Vec<Spanned<WrittenEntry>>,
}

type Algorithms = BTreeMap<Spanned<String>, WrittenRules>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that starts with [[job]]")]
struct WrittenEntry {
    ranks: NonZeroU32,
    nodes: Option<NonZeroU32>,
    ranks_per_node: Option<NonZeroU32>,
    caches: Option<NonZeroU32>,
    numa_nodes: Option<NonZeroU32>,
    packages: Option<NonZeroU32>,
    ranks_per_cpu: Option<NonZeroU32>,
    shm: Option<bool>,
    provider: Option<Spanned<String>>,
    shm_eager_limit: Option<Spanned<Value>>,
    network_eager_limit: Option<Spanned<Value>>,
    #[serde(default)]
    algorithms: Algorithms,
}

/// In the order written.
struct WrittenRules(Vec<(Spanned<String>, Spanned<String>)>);

impl<'de> Deserialize<'de> for WrittenRules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for WrittenRules {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("rules, as in { any = \"ring\" } or { 0 = \"bruck\", 4KiB = \"auto\" }")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut rules: M) -> Result<Self, M::Error> {
        while let Some(rule) = rules.next_entry()? {
            self.0.push(rule);
        }
        Ok(self)
    }
}

struct Mistake {
    /// In bytes from the start of the file.
    offset: usize,
    problem: String,
}

fn mistake<T>(at: &Spanned<T>, problem: impl Display) -> Mistake {
    Mistake { offset: at.span().start, problem: problem.to_string() }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self { offset: error.span().map_or(0, |span| span.start), problem: error.message().into() }
    }
}

impl Tuning {
    /// Reads `file`, or says where it is wrong and how.
    pub fn read(file: &Path) -> Result<Self, String> {
        let (name, mut bytes) = (file.display(), Vec::new());
        let read = File::open(file).and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
        match read.map_err(|error| format!("cannot read the tuning file {name}: {error}"))? {
            0..=MOST_BYTES => Self::parse(&bytes).map_err(|problem| format!("tuning file {name}, {problem}")),
            _ => Err(format!("{name} is over 1 MiB, which no tuning file is; name one that `selvedge tune` wrote")),
        }
    }

    /// The same for a file's contents. An error starts with `line N: `.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        parse(bytes).map_err(|Mistake { offset, problem }| {
            let line = 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
            format!("line {line}: {problem}")
        })
    }
}

fn parse(bytes: &[u8]) -> Result<Tuning, Mistake> {
    let text = str::from_utf8(bytes).map_err(|error| Mistake {
        offset: error.valid_up_to(),
        problem: "this is not UTF-8; save it as that".into(),
    })?;
    // Letter case means nothing anywhere in the file, and this moves no byte.
    let text = text.to_ascii_lowercase();
    let Versioned { format_version: version } = toml::from_str(&text)?;
    if *version.get_ref() != FORMAT_VERSION {
        let remedy = "run this release's `selvedge tune`, or use the release that wrote the file";
        return Err(mistake(&version, format!("format_version is {version}, not {FORMAT_VERSION}; {remedy}")));
    }
    let mut tuning = Tuning::default();
    for written in toml::from_str::<Written>(&text)?.job {
        let WrittenEntry { shm_eager_limit, network_eager_limit, algorithms, .. } = written.get_ref();
        let shape = shape(&written)?;
        if tuning.entry(&shape).is_some() {
            return Err(mistake(&written, format!("this is the second entry for {shape}; remove one")));
        }
        tuning.entries.push(Entry {
            shape,
            shm_eager_limit: shm_eager_limit.as_ref().map(limit).transpose()?,
            network_eager_limit: network_eager_limit.as_ref().map(limit).transpose()?,
            rules: rules(algorithms)?,
        });
    }
    Ok(tuning)
}

fn shape(written: &Spanned<WrittenEntry>) -> Result<Shape, Mistake> {
    let entry = written.get_ref();
    let count = |given: Option<NonZeroU32>, usual| given.map_or(usual, |count| count.get() as usize);
    let (ranks, nodes) = (entry.ranks.get() as usize, count(entry.nodes, 1));
    let ranks_per_node = count(entry.ranks_per_node, ranks.div_ceil(nodes));
    if !(ranks.div_ceil(nodes)..=(ranks + 1).saturating_sub(nodes)).contains(&ranks_per_node) {
        let problem = format!("no job has ranks = {ranks}, nodes = {nodes} and ranks_per_node = {ranks_per_node}");
        return Err(mistake(written, problem));
    }
    let shm = entry.shm.unwrap_or(true);
    let provider = match (&entry.provider, shm && nodes == 1) {
        (None, true) => None,
        (Some(name), false) => Some(name.get_ref().trim().to_ascii_lowercase()),
        (Some(name), true) => {
            return Err(mistake(name, "one node with shm uses no provider; remove it or set shm = false"));
        }
        (None, false) => {
            return Err(mistake(written, "this job uses libfabric; name its provider, as in provider = \"tcp\""));
        }
    };
    let extent = Extent { ranks, nodes, ranks_per_node };
    let domains = Some([entry.caches, entry.numa_nodes, entry.packages].map(|given| count(given, 1)))
        .filter(|&all| all != [1; 3]);
    Ok(Shape { extent, domains, ranks_per_cpu: count(entry.ranks_per_cpu, 1), shm, provider })
}

fn limit(written: &Spanned<Value>) -> Result<usize, Mistake> {
    let text = written.get_ref().as_str().map_or_else(|| written.get_ref().to_string(), Into::into);
    parse_size(&text).map_err(|problem| mistake(written, problem))
}

fn rules(written: &Algorithms) -> Result<Rules, Mistake> {
    let mut rules = Rules::default();
    for (name, WrittenRules(choices)) in written {
        let collective: Collective = name.get_ref().parse().map_err(|error| mistake(name, error))?;
        for (from, algorithm) in choices {
            let from_bytes = Some(from.get_ref().trim()).filter(|&from| from != "any").map(parse_size).transpose();
            let from_bytes = from_bytes.map_err(|problem| mistake(from, problem))?;
            rules.add(collective, from_bytes, algorithm.get_ref()).map_err(|error| mistake(algorithm, error))?;
        }
    }
    Ok(rules)
}
