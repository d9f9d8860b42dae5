//! The guarantees, through gRPC.

mod budgets;
mod consent;
mod effects;
mod evidence;
mod identity;
mod input;
mod life;
mod mappings;
mod races;
mod reasons;
mod rechecks;
mod repeats;
pub mod shop;
mod simulation;
mod tampering;

/// What nearly every test here uses.
pub mod prelude {
    pub use finalgate::pb::{self, AttemptState, Choice, ErrorReason, Grant, IntentState, Outcome, Reason};
    pub use serde_json::json;

    pub(crate) use super::shop::*;
    pub(crate) use crate::support::{Lock, World, message};
}
