//! The endpoint that libfabric provides.
