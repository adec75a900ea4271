//! One rank's part in a collective, as a graph of steps over ranges of named buffers.

mod step;

pub use step::{Buffer, Form, Forms, Range, Step};
