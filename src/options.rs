//! The options of a job, and reading them from `SELVEDGE_*` variables.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use selvedge_coll::select::{Collective, Settings};
use selvedge_fabric::Way;
use selvedge_topo::{Bind, Map, Policy};

use crate::tuning::Tuning;

/// Whether the ranks of one node talk through shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shm {
    /// Yes, unless a provider is named and the job has one node.
    #[default]
    Auto,
    /// Yes.
    On,
    /// No: everything goes through libfabric.
    Off,
}

/// How a job runs. All its ranks must use the same options.
///
/// [`Options::default`] ignores the environment. To let the user's variables and `selvedge run`'s flags apply, start
/// from [`Options::from_env`]:
///
/// ```
/// let options = selvedge::Options::from_env()?.timeout(std::time::Duration::from_secs(600));
/// # Ok::<(), selvedge::OptionError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub(crate) provider: Option<String>,
    pub(crate) interface: Option<String>,
    pub(crate) libfabric: Option<PathBuf>,
    pub(crate) nodes: Option<usize>,
    pub(crate) shm: Shm,
    pub(crate) require_rdma: bool,
    pub(crate) policy: Policy,
    pub(crate) timeout: Option<Duration>,
    pub(crate) eager_limit: Option<usize>,
    pub(crate) shm_copy: Option<Way>,
    pub(crate) progress_thread: bool,
    pub(crate) algorithm: Option<String>,
    pub(crate) tuning: Option<PathBuf>,
    pub(crate) strict: bool,
    /// `None` leaves it to the provider's entry in the table.
    pub(crate) remote_access: Option<bool>,
    /// For these two, `None` is the default and zero is never.
    pub(crate) stall_report: Option<Duration>,
    pub(crate) silence_limit: Option<Duration>,
    pub(crate) unchecked: bool,
    pub(crate) summary: bool,
    has_read_environment: Uncompared,
}

/// A flag that is no part of a value's identity.
#[derive(Clone, Debug, Default, Eq)]
struct Uncompared(bool);

impl PartialEq for Uncompared {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A variable or flag has a value that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct OptionError {
    name: String,
    problem: String,
}

/// Stores one variable's trimmed text, or says what is wrong with it.
type Setter = fn(&mut Options, &str) -> Result<(), String>;

/// Later entries override earlier ones.
const VARIABLES: &[(&str, Setter)] = &[
    // A list or an exclusion names no one provider. libfabric applies it by itself.
    ("FI_PROVIDER", |o, text| set(&mut o.provider, Ok(provider(text).filter(|name| !name.contains([',', '^']))))),
    ("SELVEDGE_PROVIDER", |o, text| set(&mut o.provider, Ok(provider(text)))),
    ("SELVEDGE_INTERFACE", |o, text| set(&mut o.interface, Ok(Some(text.into())))),
    ("SELVEDGE_LIBFABRIC", |o, text| set(&mut o.libfabric, Ok(Some(text.into())))),
    ("SELVEDGE_NODES", |o, text| set(&mut o.nodes, count(text).map(Some))),
    ("SELVEDGE_SHM", |o, text| set(&mut o.shm, shm(text))),
    ("SELVEDGE_REQUIRE_RDMA", |o, text| set(&mut o.require_rdma, switch(text))),
    ("SELVEDGE_REMOTE_ACCESS", |o, text| {
        set(&mut o.remote_access, (!text.eq_ignore_ascii_case("auto")).then(|| switch(text)).transpose())
    }),
    ("SELVEDGE_BIND", |o, text| set(&mut o.policy.bind, text.parse::<Bind>().map_err(|e| e.to_string()))),
    ("SELVEDGE_MAP", |o, text| set(&mut o.policy.map, text.parse::<Map>().map_err(|e| e.to_string()))),
    ("SELVEDGE_CPUS_PER_RANK", |o, text| set(&mut o.policy.cpus_per_rank, count(text).map(Some))),
    ("SELVEDGE_TIMEOUT", |o, text| set(&mut o.timeout, parse_time(text))),
    ("SELVEDGE_EAGER_LIMIT", |o, text| set(&mut o.eager_limit, parse_size(text).map(Some))),
    ("SELVEDGE_SHM_COPY", |o, text| {
        set(&mut o.shm_copy, (!text.eq_ignore_ascii_case("auto")).then(|| text.parse()).transpose())
    }),
    ("SELVEDGE_PROGRESS_THREAD", |o, text| set(&mut o.progress_thread, switch(text))),
    ("SELVEDGE_ALGORITHM", |o, text| set(&mut o.algorithm, Ok(Some(text.into())))),
    ("SELVEDGE_TUNING", |o, text| set(&mut o.tuning, Ok(Some(text.into())))),
    ("SELVEDGE_STRICT", |o, text| set(&mut o.strict, switch(text))),
    ("SELVEDGE_STALL_REPORT", |o, text| {
        set(&mut o.stall_report, parse_time(text).map(|time| Some(time.unwrap_or_default())))
    }),
    ("SELVEDGE_SILENCE_LIMIT", |o, text| {
        set(&mut o.silence_limit, parse_time(text).map(|time| Some(time.unwrap_or_default())))
    }),
    ("SELVEDGE_CHECKS", |o, text| set(&mut o.unchecked, switch(text).map(|on| !on))),
    ("SELVEDGE_SUMMARY", |o, text| set(&mut o.summary, switch(text))),
];

pub(crate) fn variables() -> impl Iterator<Item = &'static str> {
    VARIABLES.iter().map(|&(name, _)| name)
}

impl Options {
    /// The options that the environment sets. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, OptionError> {
        Self::from_env_and_flags(&[])
    }

    /// Like [`from_env`](Self::from_env), with some variables overridden by the command's flags of the same names.
    #[doc(hidden)]
    pub fn from_env_and_flags(flags: &[(&str, String)]) -> Result<Self, OptionError> {
        Self::read(flags, |variable| std::env::var_os(variable))
    }

    fn read(flags: &[(&str, String)], environment: impl Fn(&str) -> Option<OsString>) -> Result<Self, OptionError> {
        let mut options = Self { has_read_environment: Uncompared(true), ..Self::default() };
        for &(variable, setter) in VARIABLES {
            let (name, text) = match (flags.iter().find(|flag| flag.0 == variable), environment(variable)) {
                (Some((_, text)), _) => {
                    (variable.replace("SELVEDGE_", "--").replace('_', "-").to_lowercase(), text.into())
                }
                (None, Some(text)) => (variable.to_owned(), text),
                (None, None) => continue,
            };
            match text.to_str().map(str::trim) {
                Some("") => Ok(()),
                Some(text) => setter(&mut options, text),
                None => Err(expected("UTF-8 text", &text.to_string_lossy())),
            }
            .map_err(|problem| OptionError { name, problem })?;
        }
        Ok(options)
    }

    /// A notice of the variables, and so of the launcher's flags, that these options have passed over.
    pub(crate) fn ignored(&self, environment: impl Fn(&str) -> Option<String>) -> Option<String> {
        let would_change = |&&(variable, setter): &&(&str, Setter)| {
            let (mut heeded, text) = (self.clone(), environment(variable).unwrap_or_default());
            // The launcher itself has applied the placement.
            let differs = |heeded| Self { policy: self.policy, ..heeded } != *self;
            variable != "FI_PROVIDER"
                && !text.trim().is_empty()
                && setter(&mut heeded, text.trim()).is_ok()
                && differs(heeded)
        };
        let names: Vec<_> = VARIABLES.iter().filter(would_change).map(|&(name, _)| name).collect();
        (!self.has_read_environment.0 && !names.is_empty()).then(|| {
            format!(
                "the program ignores {}, or the flag for it, since its options do not start from Options::from_env()",
                names.join(", ")
            )
        })
    }

    /// The placement policy, which the command's launcher applies.
    #[doc(hidden)]
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The forced algorithms. A bare name applies to every collective that has an algorithm of that name.
    #[doc(hidden)]
    pub fn settings(&self) -> Result<Settings, OptionError> {
        let mut settings = Settings::default();
        for item in self.algorithm.as_deref().unwrap_or_default().split([',', ';', '\n']) {
            let applied = if item.contains('=') {
                settings.apply(item, None).map_err(|error| error.to_string())
            } else {
                let taken = Collective::ALL.map(|(collective, _)| settings.apply(item, Some(collective)).is_ok());
                let unknown = || expected("an algorithm that `selvedge explain` lists", item.trim());
                taken.contains(&true).then_some(()).ok_or_else(unknown)
            };
            applied.map_err(|problem| OptionError { name: "--algorithm or SELVEDGE_ALGORITHM".into(), problem })?;
        }
        Ok(settings)
    }

    /// What the tuning file says, if one is named.
    #[doc(hidden)]
    pub fn read_tuning(&self) -> Result<Option<Tuning>, String> {
        self.tuning.as_deref().map(Tuning::read).transpose()
    }

    /// Uses this libfabric provider, such as `verbs`, `opx`, `psm2`, `tcp` or `sockets`; `auto` takes the best.
    /// Variable: `SELVEDGE_PROVIDER`, or else `FI_PROVIDER`.
    pub fn provider(self, name: &str) -> Self {
        Self { provider: provider(name), ..self }
    }

    /// Uses this network interface or fabric device. Variable: `SELVEDGE_INTERFACE`.
    pub fn interface(self, name: impl Into<String>) -> Self {
        Self { interface: Some(name.into()), ..self }
    }

    /// Loads libfabric from this file. Variable: `SELVEDGE_LIBFABRIC`.
    pub fn libfabric(self, file: impl Into<PathBuf>) -> Self {
        Self { libfabric: Some(file.into()), ..self }
    }

    /// Treats a machine's ranks as this many nodes, joined only by libfabric; 0 leaves them as they are.
    /// Variable: `SELVEDGE_NODES`.
    pub fn nodes(self, count: usize) -> Self {
        Self { nodes: (count > 0).then_some(count), ..self }
    }

    /// Whether the ranks of one node talk through shared memory. Variable: `SELVEDGE_SHM`.
    pub fn shm(self, shm: Shm) -> Self {
        Self { shm, ..self }
    }

    /// Fails rather than fall back to tcp or sockets. Variable: `SELVEDGE_REQUIRE_RDMA`.
    pub fn require_rdma(self, require_rdma: bool) -> Self {
        Self { require_rdma, ..self }
    }

    /// What a rank may run on, unless its launcher has bound it. Variable: `SELVEDGE_BIND`.
    pub fn bind(self, bind: Bind) -> Self {
        Self { policy: Policy { bind, ..self.policy }, ..self }
    }

    /// The order in which ranks are dealt over a machine. Variable: `SELVEDGE_MAP`.
    pub fn map(self, map: Map) -> Self {
        Self { policy: Policy { map, ..self.policy }, ..self }
    }

    /// The hardware threads that each rank gets; 0 gives it an equal share. Variable: `SELVEDGE_CPUS_PER_RANK`.
    pub fn cpus_per_rank(self, count: usize) -> Self {
        Self { policy: Policy { cpus_per_rank: (count > 0).then_some(count), ..self.policy }, ..self }
    }

    /// Fails a call that has waited this long; zero, the default, sets no limit. Variable: `SELVEDGE_TIMEOUT`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: (!timeout.is_zero()).then_some(timeout), ..self }
    }

    /// Says on standard error what a call that has waited this long waits for; zero never does. The default is a
    /// minute. Variable: `SELVEDGE_STALL_REPORT`.
    pub fn stall_report(self, after: Duration) -> Self {
        Self { stall_report: Some(after), ..self }
    }

    /// Takes a rank on another node for lost if it is waited for and answers no probe for this long; zero never does.
    /// A rank answers while it computes. The default is a minute. Variable: `SELVEDGE_SILENCE_LIMIT`.
    pub fn silence_limit(self, after: Duration) -> Self {
        Self { silence_limit: Some(after), ..self }
    }

    /// Off, ranks may be stopped for any time, as in a debugger: there is no timeout, stall report or silence limit.
    /// Variable: `SELVEDGE_CHECKS`.
    pub fn checks(self, on: bool) -> Self {
        Self { unchecked: !on, ..self }
    }

    /// Has rank 0 print the job's calls, bytes and waiting when it finishes. Variable: `SELVEDGE_SUMMARY`.
    pub fn summary(self, summary: bool) -> Self {
        Self { summary, ..self }
    }

    /// The largest message that is sent before its receive is posted. Variable: `SELVEDGE_EAGER_LIMIT`.
    pub fn eager_limit(self, len_bytes: usize) -> Self {
        Self { eager_limit: Some(len_bytes), ..self }
    }

    /// Advances nonblocking calls on a thread while the rank computes. Variable: `SELVEDGE_PROGRESS_THREAD`.
    pub fn progress_thread(self, progress_thread: bool) -> Self {
        Self { progress_thread, ..self }
    }

    /// Forces collective algorithms, by the names that `selvedge explain` shows. Variable: `SELVEDGE_ALGORITHM`.
    pub fn algorithm(self, choice: impl Into<String>) -> Self {
        Self { algorithm: Some(choice.into()), ..self }
    }

    /// Takes algorithms and eager limits from this file, which `selvedge tune` writes. Variable: `SELVEDGE_TUNING`.
    pub fn tuning(self, file: impl Into<PathBuf>) -> Self {
        Self { tuning: Some(file.into()), ..self }
    }

    /// Holds every provider to the rules of RDMA hardware, for testing. Variable: `SELVEDGE_STRICT`.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }
}

fn set<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}

fn expected(allowed: impl Display, text: &str) -> String {
    format!("expected {allowed}, not `{text}`")
}

fn provider(text: &str) -> Option<String> {
    Some(text.trim().to_lowercase()).filter(|name| !matches!(name.as_str(), "" | "auto"))
}

fn count(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| expected("a whole number from 1 up", text))
}

fn switch(text: &str) -> Result<bool, String> {
    selvedge_job::parse_switch(text).ok_or_else(|| expected("on or off (also 1 or 0, yes or no, true or false)", text))
}

fn shm(text: &str) -> Result<Shm, String> {
    match switch(text) {
        Ok(true) => Ok(Shm::On),
        Ok(false) => Ok(Shm::Off),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Shm::Auto),
        Err(_) => Err(expected("auto, on or off", text)),
    }
}

/// Reads seconds, or a time such as `500ms`. Zero and `none` give `None`.
pub fn parse_time(text: &str) -> Result<Option<Duration>, String> {
    let word = text.trim().to_lowercase();
    let time = match word.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if matches!(word.as_str(), "none" | "off" | "never") => Some(Duration::ZERO),
        Err(_) => humantime::parse_duration(&word).ok(),
    };
    let time = time.ok_or_else(|| expected("seconds, a time such as 500ms or 2m, or none", text))?;
    Ok(Some(time).filter(|time| !time.is_zero()))
}

/// Reads a number of bytes as people write it, such as `512`, `4k` or `1 MiB`. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let len_bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    len_bytes.and_then(|len| len.try_into().ok()).ok_or_else(|| expected("a size such as 512, 4K or 1MiB", text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(flags: &[(&str, String)], variables: &[(&str, &str)]) -> Result<Options, OptionError> {
        Options::read(flags, |name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn variables_as_people_type_them_equal_the_builder() {
        let plain = Options::default;
        for (variable, text, expected) in [
            ("FI_PROVIDER", "verbs;ofi_rxm", plain().provider("verbs;ofi_rxm")),
            ("FI_PROVIDER", "^shm", plain()),
            ("FI_PROVIDER", "tcp,sockets", plain()),
            ("SELVEDGE_PROVIDER", " TCP\r", plain().provider("tcp")),
            ("SELVEDGE_PROVIDER", "Auto", plain()),
            ("SELVEDGE_INTERFACE", "ibP1s0 ", plain().interface("ibP1s0")),
            ("SELVEDGE_LIBFABRIC", "/opt/A/libfabric.so", plain().libfabric("/opt/A/libfabric.so")),
            ("SELVEDGE_NODES", " 2", plain().nodes(2)),
            ("SELVEDGE_NODES", "", plain()),
            ("SELVEDGE_SHM", "OFF", plain().shm(Shm::Off)),
            ("SELVEDGE_SHM", "1", plain().shm(Shm::On)),
            ("SELVEDGE_REQUIRE_RDMA", "Yes", plain().require_rdma(true)),
            ("SELVEDGE_BIND", "NUMA", plain().bind(Bind::Numa)),
            ("SELVEDGE_MAP", "cyclic", plain().map(Map::Cyclic)),
            ("SELVEDGE_CPUS_PER_RANK", "4", plain().cpus_per_rank(4)),
            ("SELVEDGE_TIMEOUT", "1.5", plain().timeout(Duration::from_millis(1500))),
            ("SELVEDGE_TIMEOUT", "2M", plain().timeout(Duration::from_secs(120))),
            ("SELVEDGE_TIMEOUT", "30 s", plain().timeout(Duration::from_secs(30))),
            ("SELVEDGE_TIMEOUT", "0", plain()),
            ("SELVEDGE_EAGER_LIMIT", "4k", plain().eager_limit(4096)),
            ("SELVEDGE_EAGER_LIMIT", "1 MiB", plain().eager_limit(1 << 20)),
            ("SELVEDGE_PROGRESS_THREAD", "true", plain().progress_thread(true)),
            ("SELVEDGE_ALGORITHM", "pairwise", plain().algorithm("pairwise")),
            ("SELVEDGE_TUNING", "A b.toml\r", plain().tuning("A b.toml")),
            ("SELVEDGE_STRICT", "on", plain().strict(true)),
        ] {
            assert_eq!(read(&[], &[(variable, text)]), Ok(expected), "{variable}={text}");
        }
    }

    #[test]
    fn a_wrong_value_names_its_source_and_what_is_allowed() {
        for (variable, flag, text, allowed) in [
            ("SELVEDGE_NODES", "--nodes", "0", "from 1 up"),
            ("SELVEDGE_SHM", "--shm", "maybe", "auto, on or off"),
            ("SELVEDGE_BIND", "--bind", "everything", "numa"),
            ("SELVEDGE_CPUS_PER_RANK", "--cpus-per-rank", "1.5", "whole number"),
            ("SELVEDGE_TIMEOUT", "--timeout", "-1", "seconds"),
            ("SELVEDGE_TIMEOUT", "--timeout", "NaN", "seconds"),
            ("SELVEDGE_EAGER_LIMIT", "--eager-limit", "big", "4K"),
        ] {
            for (name, read) in
                [(variable, read(&[], &[(variable, text)])), (flag, read(&[(variable, text.into())], &[]))]
            {
                let message = read.unwrap_err().to_string();
                assert!(message.starts_with(name) && message.contains(text) && message.contains(allowed), "{message}");
            }
        }
    }

    #[test]
    fn options_that_pass_over_the_environment_say_what_they_ignore() {
        let variables = [("SELVEDGE_PROVIDER", "tcp"), ("SELVEDGE_BIND", "none"), ("SELVEDGE_NODES", "2")];
        let environment = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        assert!(Options::default().nodes(2).ignored(environment).unwrap().contains("ignores SELVEDGE_PROVIDER, or"));
        assert_eq!(read(&[], &variables).unwrap().provider("verbs").ignored(environment), None);
    }

    #[test]
    fn a_flag_beats_its_variable_which_beats_libfabrics() {
        let variables = [("FI_PROVIDER", "verbs"), ("SELVEDGE_PROVIDER", "tcp"), ("SELVEDGE_NODES", "junk")];
        assert_eq!(
            read(&[("SELVEDGE_NODES", "2".into())], &variables),
            Ok(Options::default().provider("tcp").nodes(2))
        );
    }
}
