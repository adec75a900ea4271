//! Giving the launcher's standard input to one rank.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use nix::libc::EIO;
use nix::sys::signal::{SigSet, Signal};

/// How often a launcher in a shell's background tries its terminal again.
const RETRY: Duration = Duration::from_millis(200);

/// That rank's standard input. A file or pipe is handed over as it is. A terminal is relayed, since it stops any
/// reader outside its foreground process group.
pub(super) fn input_for_rank() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, mut writer) = io::pipe()?;
    thread::Builder::new().spawn(move || {
        // With this blocked, reading from the background fails, where it would stop the launcher.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        while io::copy(&mut io::stdin(), &mut writer).is_err_and(|error| error.raw_os_error() == Some(EIO)) {
            thread::sleep(RETRY);
        }
    })?;
    Ok(reader.into())
}
