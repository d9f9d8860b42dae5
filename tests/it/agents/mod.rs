//! The ways in for agents and workers.

mod pins;
