//! What a simulation needs in order to run the real wait loop of many ranks on one thread.

use crate::Worker;
pub use crate::runtime::os::Simulation;

/// Puts this thread under `simulation`. A rank that starts on it gets no progress thread.
pub fn enter(simulation: Simulation) {
    crate::runtime::os::SIMULATION.set(Some(simulation));
}

/// Does what a rank's progress thread does when it looks in.
pub fn visit(worker: &Worker) {
    crate::runtime::progress_thread::visit(&mut worker.lock());
}

/// A number that grows whenever the rank sends a message or its engine does anything.
pub fn activity(worker: &Worker) -> u64 {
    let engine = worker.lock();
    engine.activity() + engine.counters().node.messages + engine.counters().network.messages
}
