//! Derives the edges that keep steps which touch the same bytes in the order they were listed.

use super::builder::grow;
use super::overlap::Hull;

const NONE: u32 = u32::MAX;

/// Bytes that no span starts or ends inside.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    start: usize,
    writer: u32,
    /// The head of the list of steps that have read the cell since it was written.
    readers: u32,
}

/// Working memory for deriving edges, kept from one schedule to the next.
#[derive(Debug, Default)]
pub(super) struct Hazards {
    cells: Vec<Stretch>,
    /// Linked lists of (step, next).
    readers: Vec<(u32, u32)>,
}

impl Hazards {
    pub fn reserve(&mut self, spans: usize) {
        grow(&mut self.cells, 2 * spans);
        grow(&mut self.readers, spans);
    }

    /// Adds an edge for each read after a write, and each write after a read or write, within one cluster.
    pub fn derive(&mut self, cluster: &mut [Hull], edges: &mut Vec<(u32, u32)>) {
        if !cluster.iter().any(|span| span.writes) {
            return;
        }
        self.readers.clear();
        self.cells.clear();
        let bounds = cluster.iter().flat_map(|span| [span.start, span.end]);
        self.cells.extend(bounds.map(|start| Stretch { start, writer: NONE, readers: NONE }));
        self.cells.sort_unstable_by_key(|cell| cell.start);
        self.cells.dedup_by_key(|cell| cell.start);
        cluster.sort_unstable_by_key(|span| (span.owner, span.writes));
        for span in cluster {
            let mut wait_for = |step| {
                if step != NONE && step != span.owner && edges.last() != Some(&(step, span.owner)) {
                    edges.push((step, span.owner));
                }
            };
            let first = self.cells.partition_point(|cell| cell.start < span.start);
            for cell in self.cells[first..].iter_mut().take_while(|cell| cell.start < span.end) {
                // Readers already wait for the writer.
                if !span.writes || cell.readers == NONE {
                    wait_for(cell.writer);
                }
                if span.writes {
                    while let Some(&(reader, next)) = self.readers.get(cell.readers as usize) {
                        wait_for(reader);
                        cell.readers = next;
                    }
                    cell.writer = span.owner;
                } else {
                    // Neighbouring cells that had the same readers share one list.
                    if self.readers.last() != Some(&(span.owner, cell.readers)) {
                        self.readers.push((span.owner, cell.readers));
                    }
                    cell.readers = self.readers.len() as u32 - 1;
                }
            }
        }
    }
}
