//! What a user may say about the choice of algorithms, and its spelling.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Collective, Extent, NetworkKind, Rules};

/// A quarter of the queue pairs that a ConnectX-6 gives out, since a job's connections add up over its calls.
const DEFAULT_CONNECTIONS: u32 = 32_768;

/// An algorithm that the user asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Override {
    pub number: u8,
    /// Its radix or throttle.
    pub parameter: Option<u32>,
}

impl Override {
    /// Reads `ring` or `bruck:4`, or `auto` for none.
    pub fn parse(collective: Collective, algorithm: &str) -> Result<Option<Self>, SettingsError> {
        if same_name(algorithm, "auto") {
            return Ok(None);
        }
        let (name, parameter) = algorithm.split_once(':').map_or((algorithm, None), |(name, rest)| (name, Some(rest)));
        let number = collective.algorithms().iter().position(|known| same_name(name, known));
        let number = number.ok_or_else(|| SettingsError::Algorithm { collective, name: name.trim().into() })?;
        let parse = |text| match (collective, collective.algorithms()[number]) {
            (_, "permuted" | "windowed") => parse_throttle(text),
            (Collective::Barrier, _) | (Collective::Alltoall | Collective::Alltoallv, "bruck") => parse_radix(text),
            (_, name) => Err(SettingsError::Parameter { collective, name }),
        };
        Ok(Some(Self { number: number as u8, parameter: parameter.map(parse).transpose()? }))
    }

    pub fn spell(self, collective: Collective) -> String {
        let parameter = self.parameter.map(|parameter| format!(":{parameter}")).unwrap_or_default();
        format!("{}{parameter}", collective.algorithms()[usize::from(self.number)])
    }
}

/// Steers selection. All ranks of a communicator must hold the same.
///
/// It is written as in `alltoall=bruck:4,reduce_scatter=ring,throttle=8`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub(super) overrides: [Option<Override>; Collective::ALL.len()],
    pub(super) radix: Option<u32>,
    pub(super) throttle: Option<u32>,
    pub(super) aggregate: Option<u32>,
    /// The most pairs of a local and a remote rank that should talk through one NIC, or 0 for any number.
    pub connections: u32,
    /// What joins the nodes.
    pub network: NetworkKind,
    /// Whether the ranks of a node talk through shared memory, and not through the network's provider.
    pub shm: bool,
    /// Whether a communicator within one node has all its ranks, and so can use their boards.
    pub whole_node: bool,
    /// The most ranks that take turns on one CPU.
    pub ranks_per_cpu: usize,
    /// What was measured to be fastest, which counts where nothing is forced.
    pub tuning: Arc<[(Extent, Rules)]>,
}

/// Text that is not a setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant")]
pub enum SettingsError {
    #[error("`{0}` is not a collective; use one of {names}", names = Collective::ALL.map(|(_, name)| name).join(", "))]
    Collective(String),
    #[error("{collective} has no algorithm `{name}`; use one of auto, {}", collective.algorithms().join(", "))]
    Algorithm { collective: Collective, name: String },
    #[error("the {collective} algorithm `{name}` takes no number; drop the colon and what follows it")]
    Parameter { collective: Collective, name: &'static str },
    #[error("`{text}` is not a value for {key}; use {expected}")]
    Value { key: &'static str, text: String, expected: &'static str },
    #[error("`{0}` is not a setting; write COLLECTIVE=ALGORITHM, as in alltoall=bruck:4")]
    Syntax(String),
    #[error("{collective} {why}")]
    Rule { collective: Collective, why: &'static str },
}

impl Default for Settings {
    fn default() -> Self {
        let overrides = [None; Collective::ALL.len()];
        Self {
            overrides,
            radix: None,
            throttle: None,
            aggregate: None,
            connections: DEFAULT_CONNECTIONS,
            network: NetworkKind::default(),
            shm: true,
            whole_node: true,
            ranks_per_cpu: 1,
            tuning: Arc::default(),
        }
    }
}

impl Settings {
    /// Whether the cost model alone chooses.
    pub fn leave_all_open(&self) -> bool {
        self.overrides.iter().all(Option::is_none)
            && self.radix.or(self.throttle).or(self.aggregate).is_none()
            && self.tuning.is_empty()
            && self.connections == DEFAULT_CONNECTIONS
    }

    /// Forces `collective` to use `algorithm`, as in `ring` or `bruck:4`. `auto` leaves the choice open again.
    pub fn force(&mut self, collective: Collective, algorithm: &str) -> Result<(), SettingsError> {
        self.overrides[collective as usize] = Override::parse(collective, algorithm)?;
        Ok(())
    }

    /// Applies the settings in `text` over these. A bare algorithm's name applies to `bare`, if there is one.
    pub fn apply(&mut self, text: &str, bare: Option<Collective>) -> Result<(), SettingsError> {
        for item in text.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
            match (item.split_once('='), bare) {
                (Some((key, value)), _) => self.set(key, value)?,
                (None, Some(collective)) => self.force(collective, item)?,
                (None, None) if same_name(item, "auto") => {}
                (None, None) => return Err(SettingsError::Syntax(item.into())),
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingsError> {
        let either =
            |key, no: &str, yes: &str, expected| match [no, yes].iter().position(|known| same_name(value, known)) {
                Some(position) => Ok(position == 1),
                None => Err(SettingsError::Value { key, text: value.trim().into(), expected }),
            };
        match key.trim().to_ascii_lowercase().as_str() {
            "radix" => self.radix = Some(parse_radix(value)?),
            "throttle" => self.throttle = Some(parse_throttle(value)?),
            "aggregate" => self.aggregate = Some(parse_number("aggregate", value, "a number of bytes")?),
            "connections" => {
                self.connections = parse_number("connections", value, "a number for each NIC, or 0 for any")?
            }
            "network" => {
                let rdma = either("network", "tcp", "rdma", "tcp or rdma")?;
                self.network = if rdma { NetworkKind::Rdma } else { NetworkKind::Tcp };
            }
            "shm" => self.shm = either("shm", "off", "on", "on or off")?,
            _ => self.force(key.parse()?, value)?,
        }
        Ok(())
    }
}

fn parse_radix(text: &str) -> Result<u32, SettingsError> {
    let error = || SettingsError::Value { key: "a radix", text: text.trim().into(), expected: "a whole number from 2" };
    text.trim().parse().ok().filter(|&radix| radix >= 2).ok_or_else(error)
}

fn parse_throttle(text: &str) -> Result<u32, SettingsError> {
    parse_number("a throttle", text, "a number of peers, or 0 for all")
}

fn parse_number(key: &'static str, text: &str, expected: &'static str) -> Result<u32, SettingsError> {
    text.trim().parse().map_err(|_| SettingsError::Value { key, text: text.trim().into(), expected })
}

/// Whether two names differ only in case, spaces, hyphens and underscores.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|&c| !c.is_whitespace() && c != '-' && c != '_').map(|c| c.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

impl FromStr for Collective {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let wanted = if same_name(text, "bcast") { "broadcast" } else { text };
        let found = Self::ALL.iter().find(|(_, name)| same_name(wanted, name));
        found.map(|&(collective, _)| collective).ok_or_else(|| SettingsError::Collective(text.trim().into()))
    }
}

impl FromStr for Settings {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let mut settings = Self::default();
        settings.apply(text, None)?;
        Ok(settings)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let forced = Collective::ALL
            .iter()
            .zip(self.overrides)
            .filter_map(|((collective, _), choice)| Some(format!("{collective}={}", choice?.spell(*collective))));
        let items: Vec<String> = forced
            .chain(self.radix.map(|radix| format!("radix={radix}")))
            .chain(self.throttle.map(|throttle| format!("throttle={throttle}")))
            .chain(self.aggregate.map(|bytes| format!("aggregate={bytes}")))
            .chain((self.connections != DEFAULT_CONNECTIONS).then(|| format!("connections={}", self.connections)))
            .chain((self.network == NetworkKind::Rdma).then(|| "network=rdma".into()))
            .chain((!self.shm).then(|| "shm=off".into()))
            .collect();
        if items.is_empty() { f.write_str("auto") } else { f.write_str(&items.join(",")) }
    }
}
