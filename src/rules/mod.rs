//! Judging calls and changing state.

pub mod configuration;
