//! Lets ranks tell each other things through files, so that waiting drives no engine.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use selvedge::Comm;

/// A folder that all ranks know. Making and dropping it are collective calls.
pub struct Signals {
    world: Comm,
    folder: PathBuf,
    _owned: Option<tempfile::TempDir>,
}

impl Signals {
    pub fn new(world: &Comm) -> Self {
        let owned = (world.rank() == 0).then(|| tempfile::tempdir().unwrap());
        let mut path = owned.as_ref().map(|folder| folder.path().as_os_str().as_bytes().to_vec()).unwrap_or_default();
        path.resize(1024, 0);
        world.broadcast(&mut path, 0).unwrap();
        path.retain(|&byte| byte != 0);
        Self { world: world.clone(), folder: OsString::from_vec(path).into(), _owned: owned }
    }

    pub fn raise(&self, text: impl ToString) {
        std::os::unix::fs::symlink(text.to_string(), self.folder.join(self.world.rank().to_string())).unwrap();
    }

    /// What `rank` has raised.
    #[track_caller]
    pub fn wait_for(&self, rank: usize) -> String {
        until(|| self.folder.join(rank.to_string()).read_link().ok()).display().to_string()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.world.barrier().unwrap();
        }
    }
}

/// Looks again and again until there is something.
#[track_caller]
pub fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}
