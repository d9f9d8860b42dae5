//! Scenario files: users' tests of their own manifest and policy, played against a gate through its API.

mod action;
mod calls;
mod expect;
mod file;
mod player;
mod report;
mod venue;

pub use file::{Scenario, find};
pub use player::{Failure, play};
pub use report::{Played, junit};
pub use venue::{Clock, Simulator};
