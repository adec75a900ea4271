//! `selvedge accelerate`: becomes a program, with the library that takes over its exchanges preloaded.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::Outcome;

const LIBRARY: &str = "libselvedge_accelerate.so";

#[derive(clap::Args)]
#[command(after_help = "Start it with the program's own launcher: mpirun -n 128 selvedge accelerate pw.x -in si.in\n\
    SELVEDGE_ACCELERATE=selvedge or =host forces either library, and SELVEDGE_SUMMARY=on prints what was taken.")]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// The variable's list with `entry` last, so that a profiler that is preloaded too still sees every call.
fn appended(variable: &str, entry: &OsStr) -> OsString {
    let list = env::var_os(variable).filter(|list| !list.is_empty());
    list.map_or_else(|| entry.into(), |list| [&*list, entry].join(OsStr::new(":")))
}

pub(crate) fn main(Args { program }: Args) -> Outcome {
    let own = env::current_exe()?;
    // As installed, and as cargo builds it.
    let folders = [own.with_file_name("../lib/selvedge"), own.with_file_name(".")];
    let folder = folders.iter().find(|folder| folder.join(LIBRARY).is_file()).ok_or_else(|| {
        format!("{LIBRARY} is not in {}; install selvedge with `mpi/install PREFIX`", folders[0].display())
    })?;
    let (folder, mut command) = (folder.canonicalize()?, Command::new(&program[0]));
    // The loader splits the list of preloaded files at spaces too, but not its search path.
    if folder.as_os_str().as_encoded_bytes().contains(&b' ') {
        command.env("LD_LIBRARY_PATH", appended("LD_LIBRARY_PATH", folder.as_os_str()));
        command.env("LD_PRELOAD", appended("LD_PRELOAD", LIBRARY.as_ref()));
    } else {
        command.env("LD_PRELOAD", appended("LD_PRELOAD", folder.join(LIBRARY).as_os_str()));
    }
    let error = command.args(&program[1..]).exec();
    eprintln!("selvedge: cannot run {}: {error}; check its path, and that it is executable", program[0].display());
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}
