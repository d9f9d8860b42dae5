//! Judging calls and changing state, with no I/O and no clock.
//!
//! A [`Command`] runs on a [`state::Tx`]: rows, the time, ids and keys go in; writes, guards and log entries come out.
//! `checks` judges one case, `life` holds the steps that several commands share, and `commands` has the operations.

pub mod checks;
pub mod commands;
pub mod configuration;
mod life;
mod secrets;
pub mod state;
pub mod verdict;

pub use checks::{Evaluation, Parts, evaluate};
pub use commands::Command;
pub use secrets::Keys;
