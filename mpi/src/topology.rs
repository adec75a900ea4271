//! A communicator's grid or graph, and this rank's neighbours in it.

use selvedge::raw::Neighbors;

/// One dimension of a Cartesian grid.
#[derive(Clone, Copy)]
pub struct Dimension {
    pub len: i32,
    pub periodic: bool,
}

/// Those of the sources, and those of the destinations.
pub type Weights = [Vec<i32>; 2];

#[derive(Clone)]
pub enum Form {
    Cart(Vec<Dimension>),
    /// Where each vertex's edges end, and the edges.
    Graph(Vec<i32>, Vec<i32>),
    DistGraph(Option<Weights>),
}

#[derive(Clone)]
pub struct Topology {
    pub form: Form,
    pub sources: Vec<usize>,
    pub destinations: Vec<usize>,
}

impl Topology {
    /// With the same ranks as sources and as destinations.
    pub fn symmetric(form: Form, neighbors: Vec<usize>) -> Self {
        Self { form, sources: neighbors.clone(), destinations: neighbors }
    }

    pub fn neighbors(&self) -> Neighbors<'_> {
        Neighbors { sources: &self.sources, destinations: &self.destinations, grid: matches!(self.form, Form::Cart(_)) }
    }
}
