//! Tagged messages and fast collectives for cluster jobs.
