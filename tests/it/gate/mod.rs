//! The guarantees, through gRPC.

mod life;
pub mod shop;

/// What nearly every test here uses.
pub mod prelude {
    pub use finalgate::pb::{self, AttemptState, Choice, ErrorReason, Grant, IntentState, Outcome, Reason};
    pub use serde_json::json;

    pub(crate) use super::shop::*;
    pub(crate) use crate::support::{World, message};
}
