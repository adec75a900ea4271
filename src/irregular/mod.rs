//! Exchanges whose pattern only the senders know.

mod exchange;
mod routing;
mod shuffler;

pub use shuffler::Shuffler;
