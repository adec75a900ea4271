//! Joining a selvedge job, and starting a local one.
