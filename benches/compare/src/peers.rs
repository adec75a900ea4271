//! Finds the installed MPI libraries, and builds the C program for each.

use std::collections::HashSet;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::samples::{Lane, OURS};
use crate::tuned::{self, Kind, words};
use crate::{Args, Result, output_of};

const SOURCE: &str = include_str!("../peer.c");

/// A library in one configuration.
pub struct Contender {
    pub name: String,
    /// The command without the case and the sizes.
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
}

/// Compiles the C program with `compiler`, unless that has been done.
fn build(compiler: &Path, flags: &[OsString], folder: &Path) -> Result<OsString> {
    let mut hasher = DefaultHasher::new();
    (SOURCE, compiler, flags, fs::metadata(compiler).and_then(|file| file.modified()).ok()).hash(&mut hasher);
    let program = folder.join(format!("peer-{:016x}", hasher.finish()));
    if !program.exists() {
        let source = program.with_extension("c");
        fs::create_dir_all(folder).and_then(|()| fs::write(&source, SOURCE))?;
        let mut command = Command::new(compiler);
        // conda's wrappers would look for conda's compiler.
        command.envs([("OMPI_CC", "cc"), ("MPICH_CC", "cc")]);
        output_of(command.args(["-O2", "-w"]).arg(source).arg("-o").arg(&program).args(flags))?;
    }
    Ok(program.into())
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// Each configuration of the library that these two commands belong to. None if it is of no known kind.
fn configure(args: &Args, compiler: &Path, launcher: &Path, folder: &Path) -> Result<Vec<Contender>> {
    let about = output_of(Command::new(launcher).arg("--version"))?;
    let Some(kind) = Kind::of(&about, launcher) else { return Ok(Vec::new()) };
    let prefix = launcher.ancestors().nth(2).unwrap_or(Path::new("/"));
    let joined = |flag: &str, folder: &str| OsString::from_iter([flag.as_ref(), prefix.join(folder).as_os_str()]);
    let program = match kind {
        // Its wrapper does not work where pip has put it.
        Kind::Intel { .. } => {
            let flags = [joined("-I", "include"), joined("-L", "lib"), joined("-Wl,-rpath,", "lib"), "-lmpi".into()];
            build("cc".as_ref(), &flags, folder)?
        }
        _ => build(compiler, &[joined("-Wl,-rpath,", "lib")], folder)?,
    };
    let mut contenders = tuned::configurations(&kind, prefix, args.lane, args.ranks);
    for contender in &mut contenders {
        contender.command.insert(0, launcher.into());
        contender.command.extend(["-n".into(), args.ranks.to_string().into(), program.clone()]);
    }
    Ok(contenders)
}

/// The peers that `args` asks for. Their programs go in `folder`.
pub fn find(args: &Args, folder: &Path) -> Result<Vec<Contender>> {
    let mut peers: Vec<Contender> = Vec::new();
    let mut add = |mut peer: Contender| {
        while peer.name == OURS || peers.iter().any(|earlier| earlier.name == peer.name) {
            peer.name.push('+');
        }
        peers.push(peer);
    };
    let mut launchers = HashSet::new();
    let mut is_new = |launcher: &Path| launchers.insert(fs::canonicalize(launcher).unwrap_or_else(|_| launcher.into()));
    for prefix in &args.prefix {
        let bin = std::path::absolute(prefix)?.join("bin");
        let launcher = Some(bin.join("mpiexec.hydra")).filter(|file| file.exists()).unwrap_or(bin.join("mpiexec"));
        let found = configure(args, &bin.join("mpicc"), &launcher, folder)?;
        if found.is_empty() {
            return Err(format!("{} is not Open MPI, MPICH or Intel MPI; use --peer", prefix.display()).into());
        }
        if is_new(&launcher) {
            found.into_iter().for_each(&mut add);
        }
    }
    for suffix in [".openmpi", ".mpich", ""] {
        let found = on_path(&format!("mpicc{suffix}")).zip(on_path(&format!("mpiexec{suffix}")));
        if let Some((compiler, launcher)) = found.filter(|(_, launcher)| is_new(launcher)) {
            match configure(args, &compiler, &launcher, folder) {
                Ok(found) if found.is_empty() => eprintln!("compare: to time {}, use --peer", launcher.display()),
                Ok(found) => found.into_iter().for_each(&mut add),
                Err(error) => eprintln!("compare: {} is left out: {error}", launcher.display()),
            }
        }
    }
    for [name, compiler, launch] in args.peer.as_chunks().0 {
        let mut command =
            words(&["sh", "-c", &format!("exec env {launch} \"$@\""), "sh", "-n", &args.ranks.to_string()]);
        command.push(build(compiler.as_ref(), &[], folder)?);
        add(Contender { name: name.clone(), command, variables: Vec::new() });
    }
    let is = |peer: &Contender, name: &String| peer.name.eq_ignore_ascii_case(name.trim());
    if let Some(unknown) = args.only.iter().find(|name| !peers.iter().any(|peer| is(peer, name))) {
        let names: Vec<_> = peers.iter().map(|peer| peer.name.as_str()).collect();
        return Err(format!("there is no peer `{unknown}`; these were found: {}", names.join(", ")).into());
    }
    peers.retain(|peer| args.only.is_empty() || args.only.iter().any(|name| is(peer, name)));
    if peers.is_empty() {
        return Err("no MPI library was found; install one, or name it with --prefix or --peer".into());
    }
    Ok(peers)
}

/// selvedge itself. `built` is the project's own command.
pub fn ours(args: &Args, peers: &[Contender], built: &Path, folder: &Path) -> Result<Contender> {
    let ranks = args.ranks.to_string();
    let mut of_host = Vec::new();
    let command = match (&args.accelerate, &args.c_abi) {
        (Some(prefix), _) => {
            let [host] = peers else { return Err("--accelerate needs one peer; name it with --only".into()) };
            let (mut command, program) = (host.command.clone(), host.command.len() - 1);
            command.splice(
                program..program,
                [std::path::absolute(prefix)?.join("bin/selvedge").into(), "accelerate".into()],
            );
            of_host.clone_from(&host.variables);
            command
        }
        (None, Some(prefix)) => {
            let bin = std::path::absolute(prefix)?.join("bin");
            vec![bin.join("mpiexec").into(), "-n".into(), ranks.into(), build(&bin.join("mpicc"), &[], folder)?]
        }
        (None, None) => {
            let buffers = if args.shared { "shared" } else { "private" };
            let mut command = words(&["bench", "-n", &ranks, "--format", "csv", "--buffers", buffers]);
            command.insert(0, args.selvedge.as_deref().unwrap_or(built).into());
            command
        }
    };
    let variables: &[_] = match args.lane {
        Lane::Shm => &[("SELVEDGE_SHM", "on")],
        Lane::Tcp => &[("SELVEDGE_SHM", "off"), ("SELVEDGE_PROVIDER", "tcp")],
    };
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).chain(of_host).collect();
    Ok(Contender { name: OURS.into(), command, variables })
}
