//! What sources and adapters tell the gate about the world.

use anyhow::Result;

use super::{Context, Exit, values};
use crate::{model::Time, pb};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record what a source observed
    #[command(subcommand)]
    Fact(Fact),
    /// Mark a connection healthy or not. Calls on an unhealthy one are denied, and keep their consent
    Connection {
        name: String,
        #[arg(value_name = "HEALTH", action = clap::ArgAction::Set)]
        #[arg(value_parser = values::one_of(&[("healthy", true), ("unhealthy", false)]))]
        healthy: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Fact {
    /// Replace a resource's revision and attributes, as one of its sources
    Set {
        source: String,
        resource: String,
        /// The resource's revision, such as a commit or an ETag
        #[arg(long)]
        revision: Option<String>,
        /// A JSON object
        #[arg(long, value_name = "JSON")]
        attributes: Option<String>,
        /// The source's sequence number. A lower one never replaces a higher
        #[arg(long, value_name = "N", default_value_t = 0)]
        order: i64,
        /// When the source looked. Without it, setting the same value again makes it no fresher
        #[arg(long, value_name = "TIME", value_parser = values::moment)]
        observed_at: Option<Time>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut gate = context.client("ADMIN")?.gate();
        match self {
            Self::Fact(Fact::Set { source, resource, revision, attributes, order, observed_at }) => {
                let (revision, attributes) = (revision.unwrap_or_default(), attributes.unwrap_or_default());
                let facts = vec![pb::Fact { source, resource, revision, attributes, order, observed_at }];
                context.done(gate.set_facts(pb::SetFactsRequest { facts }).await, |it| match it.written {
                    0 => "Ignored: it is no newer than what the gate holds. See --order and --observed-at.".to_owned(),
                    _ => "Recorded.".to_owned(),
                })
            }
            Self::Connection { name, healthy } => {
                let request = pb::SetConnectionHealthRequest { connection: name, healthy };
                context.done(gate.set_connection_health(request).await, |_| "Recorded.".to_owned())
            }
        }
    }
}
