//! The operations on state. A request message is its own command, unless something is worked out for it beforehand.

mod answer;
mod apply;
mod budgets;
pub mod caller;
mod claim;
mod directory;
mod gate;
mod inbox;
mod intents;
mod lists;
mod pins;
mod prepare;
mod reconcile;
pub mod recovery;
mod report;
mod runs;
pub mod sessions;
mod sources;
pub mod sweep;
mod switches;
pub mod tenants;
pub mod timeline;
pub mod tokens;
pub mod usage;
pub mod watching;
pub mod webhooks;

pub use apply::Apply;
pub use gate::FinalGate;
pub use pins::{AcceptTool, DeclareTools, held_tool};
pub use prepare::Prepare;

pub use super::life::intents::Planned;
use super::state::{Tx, Wants};
use crate::{model::Result, pb::Token};

pub trait Command: Send + Sync + 'static {
    type Output: Send + 'static;

    /// Whether its reply promises that something is stored, even where it finds nothing to change. See [`Tx::affirm`].
    const AFFIRMS: bool = false;

    /// Names what `run` is sure to read, to save a load. Nothing depends on the list being whole.
    fn wants(&self, _token_id: &str, _wants: &mut Wants) {}

    /// May be called several times, on different states; only the last call counts.
    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output>;
}
