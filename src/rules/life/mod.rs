//! The steps in a call's life that several commands share.

pub mod attempts;
pub mod authority;
mod call;
mod case;
mod decision;
pub mod facts;
pub mod intents;
pub mod ledger;
pub mod questions;
pub mod rechecks;
pub mod settlement;
pub mod view;

pub use call::Call;
pub use case::{Switches, required_facts};
pub use decision::{Allowed, Judged, end_run};
