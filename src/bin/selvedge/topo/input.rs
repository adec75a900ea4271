//! Turns `--input` into a machine.
//!
//! hwloc trusts its XML, and crashes on some hand-edited files. So a child process loads each file first.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use nix::sys::resource::{Resource, setrlimit};
use selvedge_topo::{Error, Machine};

/// The machine in the XML file `input`, or the one that `input` itself describes.
pub fn machine(input: &Path) -> Result<Machine, Error> {
    let is_description = |text: &&str| text.trim().contains([':', ' ']) && !text.contains(['/', '.']);
    match input.to_str().filter(is_description) {
        Some(text) if !input.exists() => Machine::synthetic(text),
        // A pipe can be read only once, so it gets no trial.
        _ if input.is_file() && crashes_hwloc(input) => Err(Error::NotATopology {
            path: input.to_owned(),
            cause: "its XML is damaged: objects or their attributes are missing or contradict each other".into(),
        }),
        _ => Machine::from_xml(input),
    }
}

fn crashes_hwloc(file: &Path) -> bool {
    let mut trial = Command::new("/proc/self/exe");
    trial.args(["topo", "--trial-load"]).arg(Path::new(".").join(file)).stderr(Stdio::null());
    trial.status().is_ok_and(|status| !status.success())
}

/// The child's side: succeeds unless it crashes.
pub(super) fn trial_load(file: &Path) -> crate::Outcome {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    // The parent meets any ordinary error again, and reports it.
    let _ = Machine::from_xml(file);
    Ok(ExitCode::SUCCESS)
}
