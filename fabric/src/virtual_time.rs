//! What a simulation needs in order to run the real wait loop of many ranks on one thread.

use crate::Fabric;
pub use crate::os::Simulation;

/// Puts this thread under `simulation`. A rank that starts on it gets no progress thread.
pub fn enter(simulation: Simulation) {
    crate::os::SIMULATION.set(Some(simulation));
}

/// Does what a rank's progress thread does when it looks in.
pub fn visit(fabric: &Fabric) {
    crate::watcher::visit(&mut fabric.lock());
}

/// A number that grows whenever the rank sends a message or its engine does anything.
pub fn activity(fabric: &Fabric) -> u64 {
    let engine = fabric.lock();
    engine.activity() + engine.counters().node.messages + engine.counters().network.messages
}
