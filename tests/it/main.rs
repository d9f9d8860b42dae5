//! All integration tests, in one binary because linking is slow.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic, reason = "tests")]

mod agents;
mod audit;
mod cli;
mod configuration;
mod formats;
mod gate;
mod inbox;
mod production;
mod support;
