//! The clock, the scheduler and standard error, as a wait uses them. A simulation puts its own in their place.

use std::time::Instant;

/// What stands in for the operating system on one thread.
#[derive(Clone, Copy)]
pub struct Simulation {
    /// The virtual time.
    pub now: Instant,
    /// Lets the other ranks run. A wait calls it wherever it would spin, yield or sleep.
    pub switch: fn(),
    /// Takes a line for the user.
    pub report: fn(&str),
}

#[cfg(feature = "sim")]
thread_local! {
    pub(crate) static SIMULATION: std::cell::Cell<Option<Simulation>> = const { std::cell::Cell::new(None) };
}

#[inline(always)]
fn simulation() -> Option<Simulation> {
    #[cfg(feature = "sim")]
    return SIMULATION.get();
    #[cfg(not(feature = "sim"))]
    None
}

#[inline(always)]
pub(crate) fn is_simulated() -> bool {
    simulation().is_some()
}

pub(crate) fn now() -> Instant {
    simulation().map_or_else(Instant::now, |simulation| simulation.now)
}

pub(crate) fn yield_now() {
    simulation().map_or_else(std::thread::yield_now, |simulation| (simulation.switch)());
}

pub(crate) fn report(line: &str) {
    match simulation() {
        Some(simulation) => (simulation.report)(line),
        // Past the lock on standard error, which the program may hold.
        None => _ = nix::unistd::write(std::io::stderr(), format!("selvedge: {line}\n").as_bytes()),
    }
}
