//! Reads a launcher's command line as people type it for `mpiexec`, and leaves selvedge's own flags to clap.
//!
//! clap cannot do it alone: it takes `-host` for `-h -o -s -t`, and knows nothing of the `:` between programs.

mod flags;
mod hosts;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use flags::Meaning;
use selvedge_job::launch::App;
use selvedge_topo::{CpuSet, Machine};

/// The ranks learn their number, and how many there are, from these too, which wrapper scripts read.
pub const RANK_VARIABLES: &[&str] = &["MPI_LOCALRANKID", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"];
pub const SIZE_VARIABLES: &[&str] = &["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"];

/// An application file may name others, but not for ever.
const MOST_APP_FILES: usize = 64;

/// What a command line asks for.
#[derive(Default)]
pub struct Request {
    /// It was given to `mpiexec`, not to `selvedge run`.
    pub as_mpiexec: bool,
    pub apps: Vec<App>,
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub time_limit: Option<Duration>,
    /// The rank that gets standard input.
    pub input: Option<usize>,
    pub wants_version: bool,
    /// selvedge's own flags, each with the last value that it was given.
    own: Vec<(String, Option<OsString>)>,
    /// The number of ranks of a program that gives none.
    per_node: Option<usize>,
    slots: Option<usize>,
    one_cpu_each: bool,
    no_oversubscription: bool,
    app_files: usize,
}

/// The flags of one program, as far as they have been read.
#[derive(Default)]
struct Segment {
    ranks: Option<usize>,
    directory: Option<PathBuf>,
    search_path: Option<OsString>,
    variables: Vec<(OsString, Option<OsString>)>,
}

type Words = VecDeque<OsString>;

impl Request {
    /// Reads the `words` after the subcommand. `run` describes selvedge's own flags.
    pub fn read(mut words: Words, as_mpiexec: bool, run: &clap::Command) -> Result<Self, String> {
        let mut request = Self { as_mpiexec, input: Some(0), ..Self::default() };
        for &(variable, flag) in flags::VARIABLES.iter().rev().filter(|_| as_mpiexec) {
            if let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) {
                let applied = request.flag(flag, &mut [value].into(), &mut Segment::default(), run);
                applied.map_err(|problem| format!("{variable}: {problem}"))?;
            }
        }
        while request.segment(&mut words, run)? {}
        let (ranks, cpus) = (request.ranks(), CpuSet::inherited().len());
        if request.no_oversubscription && ranks > cpus {
            return Err(format!("--nooversubscribe: {ranks} ranks do not fit {cpus} CPUs"));
        }
        if request.one_cpu_each && ranks <= cpus && request.own.iter().all(|(name, _)| name != "cpus-per-rank") {
            request.set("cpus-per-rank", Some("1".into()));
        }
        Ok(request)
    }

    pub fn ranks(&self) -> usize {
        self.apps.iter().fold(0, |ranks, app| ranks.saturating_add(app.ranks))
    }

    /// The same request as `selvedge run` spells it, with the first program alone.
    pub fn own_words(&self) -> Vec<OsString> {
        let spell = |(name, value): &(String, Option<OsString>)| match value {
            Some(value) => [format!("--{name}=").as_ref(), value.as_os_str()].join(OsStr::new("")),
            None => format!("--{name}").into(),
        };
        let program =
            self.apps.first().map(|app| [format!("-n{}", self.ranks()).into(), "--".into(), app.program.clone()]);
        self.own.iter().map(spell).chain(program.into_iter().flatten()).collect()
    }

    /// Reads one program with its flags. False if it was the last.
    fn segment(&mut self, words: &mut Words, run: &clap::Command) -> Result<bool, String> {
        let (mut segment, mut literal) = (Segment::default(), false);
        while let Some(word) = words.front().and_then(|word| word.to_str()).filter(|word| word.starts_with('-')) {
            let word = word.to_owned();
            words.pop_front();
            if word == "--" {
                literal = !self.as_mpiexec;
                break;
            }
            let (name, value) = split_flag(&word);
            if let Some(value) = value {
                words.push_front(value.into());
            }
            let before = words.len();
            if !self.flag(name, words, &mut segment, run).map_err(|problem| format!("{word}: {problem}"))? {
                if !word.starts_with("--") {
                    return Err(format!("{word} is not a flag of this launcher; --help lists them"));
                }
                // clap refuses it, with a suggestion.
                self.set(name, None);
                return Ok(false);
            }
            if value.is_some() && words.len() == before {
                return Err(format!("{word}: this flag takes no value"));
            }
        }
        let Some(program) = words.pop_front() else {
            return if self.apps.is_empty() { Ok(false) } else { Err("no program follows the last `:`".into()) };
        };
        // Under `selvedge run`, a colon is the program's own unless a number of ranks follows it.
        let is_count = |word: &OsString| {
            word.to_str()
                .is_some_and(|word| word.starts_with('-') && ["n", "np", "ranks"].contains(&split_flag(word).0))
        };
        let ends = |&at: &usize| words[at] == ":" && (self.as_mpiexec || words.get(at + 1).is_some_and(is_count));
        let end = (0..words.len()).find(ends).filter(|_| !literal);
        let mut app = App::new(0, program, words.drain(..end.unwrap_or(words.len())));
        app.ranks = match segment.ranks.or(self.per_node).or(self.slots).or(self.as_mpiexec.then_some(1)) {
            Some(ranks) => ranks,
            None if self.own.iter().any(|(name, _)| name == "help") => 1,
            None => return Err("say how many ranks to start, with -n".into()),
        };
        app.program = self.locate(app.program, &segment);
        (app.directory, app.variables) = (segment.directory, segment.variables);
        self.apps.push(app);
        Ok(words.pop_front().is_some())
    }

    /// Applies a flag, whose values are the first `words`. False if there is no such flag.
    fn flag(
        &mut self,
        name: &str,
        words: &mut Words,
        segment: &mut Segment,
        run: &clap::Command,
    ) -> Result<bool, String> {
        let mut value = || words.pop_front().ok_or("a value must follow it".to_owned());
        let text = |word: OsString| word.to_string_lossy().trim().to_owned();
        let read = |file: OsString| fs::read_to_string(&file).map_err(|error| format!("cannot read {file:?}: {error}"));
        // To `selvedge run`, the timeout limits each call.
        let meaning = flags::meaning(name).filter(|&meaning| self.as_mpiexec || meaning != Meaning::TimeLimit);
        match meaning {
            None | Some(Meaning::Same(_)) => {
                let name = if let Some(Meaning::Same(own)) = meaning { own } else { name };
                match run.get_arguments().find(|own| own.get_long() == Some(name)) {
                    Some(own) => self.set(name, own.get_action().takes_values().then(value).transpose()?),
                    None if name == "help" => self.set(name, None),
                    // `-ln 4`, as clap would read it.
                    None if name.starts_with("ln") => {
                        self.set("label", None);
                        words.push_front(format!("-{}", &name[1..]).into());
                    }
                    None => return Ok(false),
                }
            }
            Some(Meaning::Ranks) => segment.ranks = Some(count(&text(value()?))?),
            Some(Meaning::RanksPerNode) => self.per_node = Some(count(&text(value()?))?),
            Some(Meaning::OnePerNode) => self.per_node = Some(1),
            Some(Meaning::RanksPerPackage) => self.map(&format!("ppr:{}:package", text(value()?)))?,
            Some(Meaning::Hosts) => self.slots = Some(hosts::slots(text(value()?).split(','))?),
            Some(Meaning::HostFile) => self.slots = Some(hosts::slots(read(value()?)?.lines())?),
            Some(Meaning::AppFile) => {
                self.app_files += 1;
                if self.app_files > MOST_APP_FILES {
                    return Err("the file names itself".into());
                }
                let lines: Option<Vec<_>> = read(value()?)?.lines().map(shlex::split).collect();
                let mut lines = lines.ok_or("a quote in the file is not closed")?;
                lines.retain(|line| !line.is_empty());
                lines.join(&":".to_owned()).into_iter().rev().for_each(|word| words.push_front(word.into()));
            }
            Some(Meaning::Directory) => {
                let directory = PathBuf::from(value()?);
                if !directory.is_dir() {
                    return Err(format!("{directory:?} is not a directory"));
                }
                segment.directory = Some(directory);
            }
            Some(Meaning::SearchPath) => segment.search_path = Some(value()?),
            Some(meaning @ (Meaning::AppVariable | Meaning::JobVariable | Meaning::Export)) => {
                let word = value()?.into_string().map_err(|word| format!("{word:?} is not UTF-8"))?;
                let variable = match word.split_once('=') {
                    Some((name, value)) => (name.into(), Some(value.into())),
                    None if meaning == Meaning::Export => return Ok(true),
                    None => (word.into(), Some(value()?)),
                };
                if meaning == Meaning::AppVariable { &mut segment.variables } else { &mut self.variables }
                    .push(variable);
            }
            Some(Meaning::Bind) => self.bind(&text(value()?).to_lowercase())?,
            Some(Meaning::Map) => self.map(&text(value()?).to_lowercase())?,
            Some(Meaning::Stdin) => {
                let rank = text(value()?);
                self.input =
                    (rank != "none").then(|| rank.parse()).transpose().map_err(|_| "give one rank, or none")?;
            }
            Some(Meaning::Output) if text(value()?).to_lowercase().starts_with("tag") => self.set("label", None),
            Some(Meaning::Output) => return Err("only `tag` is supported".into()),
            Some(Meaning::TimeLimit) => {
                // MPICH takes a negative time for none.
                let time = text(value()?);
                self.time_limit = if time.starts_with('-') { None } else { selvedge::parse_time(&time)? };
            }
            Some(Meaning::NoOversubscription) => self.no_oversubscription = true,
            Some(Meaning::Version) => self.wants_version = true,
            Some(Meaning::Harmless(values)) => (0..values).try_for_each(|_| value().map(drop))?,
            Some(Meaning::Refused(advice)) => return Err(format!("this launcher does not support it; {advice}")),
        }
        Ok(true)
    }

    fn set(&mut self, name: &str, value: Option<OsString>) {
        self.own.retain(|(earlier, _)| earlier != name);
        self.own.push((name.into(), value));
    }

    /// Such as `core`, `hwthread`, `core:2` or `socket:overload-allowed`.
    fn bind(&mut self, text: &str) -> Result<(), String> {
        let mut parts = text.split([':', ',']);
        let object = parts.next().unwrap_or_default();
        self.one_cpu_each = ["hwthread", "hwthreads", "thread"].contains(&object);
        let bind = match object {
            "hwthread" | "hwthreads" | "thread" | "l1cache" | "l2cache" | "rr" => "core",
            "board" | "machine" => "none",
            other => other,
        };
        self.set("bind", Some(bind.into()));
        for modifier in parts {
            match modifier {
                "overload-allowed" | "overload" | "if-supported" | "report" => {}
                cpus if bind == "core" && count(cpus).is_ok() => self.set("cpus-per-rank", Some(cpus.into())),
                _ => return Err(format!("`{text}` is not supported; use --bind with --cpus-per-rank, or `taskset`")),
            }
        }
        Ok(())
    }

    /// Such as `socket`, `slot:pe=4`, `:oversubscribe` or `ppr:2:numa`.
    fn map(&mut self, text: &str) -> Result<(), String> {
        let mut parts = text.split([':', ',']);
        let mut object = parts.next().unwrap_or_default();
        if object == "ppr" {
            let each = count(parts.next().unwrap_or_default())?;
            self.per_node = Some(each.saturating_mul(objects(parts.next().unwrap_or_default())?));
            object = "block";
        }
        let in_order = ["", "slot", "node", "hwthread", "l1cache", "l2cache", "board"].contains(&object);
        self.set("map", Some(if in_order { "block" } else { object }.into()));
        for modifier in parts {
            match modifier {
                "oversubscribe" | "span" | "hwtcpus" | "corecpus" => {}
                "nooversubscribe" => self.no_oversubscription = true,
                _ => {
                    let cpus = modifier.strip_prefix("pe=").ok_or(format!("`{modifier}` is not supported"))?;
                    self.set("cpus-per-rank", Some(cpus.into()));
                }
            }
        }
        Ok(())
    }

    /// Finds a program as the MPIs' launchers do: in `-path`, then in `PATH`, and then where it is to run.
    fn locate(&self, program: OsString, segment: &Segment) -> OsString {
        let within = |folders: Option<OsString>| {
            env::split_paths(&folders?).map(|folder| folder.join(&program)).find(|file| file.is_file())
        };
        let is_bare = !program.as_encoded_bytes().contains(&b'/');
        let named = within(segment.search_path.clone()).filter(|_| is_bare);
        let stays = if is_bare {
            !self.as_mpiexec || within(env::var_os("PATH")).is_some()
        } else {
            segment.directory.is_none()
        };
        let folders = segment.directory.as_deref().into_iter().chain([Path::new(".")]);
        let nearby = || folders.map(|folder| folder.join(&program)).find(|file| !stays && file.is_file());
        named.or_else(nearby).and_then(|file| std::path::absolute(file).ok()).map_or(program, Into::into)
    }
}

/// A flag's name without its dashes, and the value that is joined to it, as in `--np=4` or `-n4`.
fn split_flag(word: &str) -> (&str, Option<&str>) {
    let name = word.trim_start_matches('-');
    let letters = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match name.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None if ["n", "np"].contains(&letters) && letters != name => (letters, Some(&name[letters.len()..])),
        None => (name, None),
    }
}

fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| format!("expected a whole number, not `{text}`"))
}

/// How many of a kind of object this machine has.
fn objects(kind: &str) -> Result<usize, String> {
    let machine = Machine::discover().map_err(|error| error.to_string())?;
    let distinct = |of: fn(&selvedge_topo::Core) -> u32| machine.cores().iter().map(of).collect::<CpuSet>().len();
    Ok(match kind {
        "node" => 1,
        "socket" | "package" => distinct(|core| core.package),
        "numa" => distinct(|core| core.numa),
        "l3cache" => distinct(|core| core.cache),
        "core" => machine.cores().len(),
        "hwthread" => machine.cpus().len(),
        _ => return Err(format!("expected node, socket, numa, l3cache, core or hwthread, not `{kind}`")),
    })
}
