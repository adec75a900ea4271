//! A small process that ends what is left of a job and removes its files, even if the launcher is killed.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

/// Collects process groups until an empty line or the end of its input. The files are those of libfabric's shm
/// provider, which removes them itself only on a clean close.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
job=$1
while read -r group && [ "$group" ]; do groups="$groups -$group"; done
kill -s KILL -- $groups
set -- /dev/shm/selvedge-"$job"-*
if [ -e "$1" ]; then command -p rm -f -- "$@"; fi
"#;

pub(super) struct Sweeper(Child);

impl Sweeper {
    pub fn start(job: &str) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "sweeper", job]).env_clear().process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    pub fn watch(&mut self, group: Pid) -> io::Result<()> {
        self.tell(&format!("{group}\n"))
    }

    /// Sweeps now, and waits until that is done.
    pub fn sweep(&mut self) {
        // Neither can fail unless the sweeper has already ended.
        let _ = self.tell("\n");
        let _ = self.0.wait();
    }

    fn tell(&mut self, line: &str) -> io::Result<()> {
        self.0.stdin.as_mut().map_or(Ok(()), |input| input.write_all(line.as_bytes()))
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.sweep();
    }
}
