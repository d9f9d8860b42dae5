//! Commands.

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _context: &Context) -> anyhow::Result<Exit> {
        match self {}
    }
}
