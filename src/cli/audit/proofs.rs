//! Checkpoints, keys and single proofs.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::describe::line;
use crate::{
    Client,
    audit::{
        checkpoint::{Checkpoint, PublicKeys},
        tree::Claim,
    },
    cli::{
        Context, Exit,
        context::{printable, read_text},
        render::Fields,
    },
    pb::{self, GetCheckpointResponse},
};

/// What an auditor brings from outside.
#[derive(clap::Args)]
pub struct Trust {
    /// A public key from `audit keys` [default: those that the server offers]
    #[arg(long, env = "FINALGATE_LOG_KEYS")]
    key: Vec<String>,
    /// A checkpoint kept from earlier, which the log must extend
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
}

impl Trust {
    pub fn has_keys(&self) -> bool {
        self.key.iter().any(|key| !key.trim().is_empty())
    }

    pub fn has_checkpoints(&self) -> bool {
        !self.checkpoint.is_empty()
    }

    /// The log's own checkpoint and the kept ones, each with its signature checked.
    pub fn open(&self, note: &str, offered: &[String]) -> Result<(Checkpoint, Vec<Checkpoint>)> {
        let given: Vec<_> = self.key.iter().flat_map(|keys| keys.split_whitespace()).map(String::from).collect();
        let keys = PublicKeys::new(if self.key.is_empty() { offered } else { &given })?;
        let kept = |path: &PathBuf| keys.open(&read_text(path)?).with_context(|| path.display().to_string());
        let kept = self.checkpoint.iter().map(kept).collect::<Result<_>>()?;
        Ok((keys.open(note).context("the log")?, kept))
    }

    /// Checks by consistency proofs that the server's checkpoint extends each kept one.
    async fn extended(&self, client: &Client, head: &GetCheckpointResponse) -> Result<Checkpoint> {
        let (head, kept) = self.open(&head.checkpoint, &head.keys)?;
        for kept in kept.iter().filter(|kept| kept.size > 0) {
            let (old_size, size) = (kept.size, head.size);
            ensure!(old_size <= size, "the log has {size} entries, and a kept checkpoint has {old_size}");
            let proof =
                client.audit().prove_consistency(pb::ProveConsistencyRequest { old_size, tree_size: size }).await?;
            ensure!(
                Claim::Extends { old_size, size }.holds(&proof.get_ref().hashes, &kept.root.0, &head.root.0),
                "the log doesn't extend the kept checkpoint of {old_size} entries; run `finalgate audit verify`"
            );
        }
        Ok(head)
    }
}

/// A checkpoint of all that the log holds now, which takes a moment to come. If sealing stalls it gives the latest,
/// with how many of those entries that lacks.
pub async fn sealed_head(client: &Client) -> Result<(GetCheckpointResponse, u64)> {
    let latest = async || anyhow::Ok(client.audit().get_checkpoint(pb::GetCheckpointRequest {}).await?.into_inner());
    let mut head = latest().await?;
    let (wanted, mut stalled) = (head.log_size, 0);
    while head.tree_size < wanted && stalled < 200 {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let earlier = std::mem::replace(&mut head, latest().await?);
        stalled = if head.tree_size > earlier.tree_size { 0 } else { stalled + 1 };
    }
    ensure!(!head.checkpoint.is_empty(), "the log has no checkpoint; the gate's own log says why it isn't sealing");
    let unsealed = wanted.saturating_sub(head.tree_size);
    Ok((head, unsealed))
}

pub async fn print_keys(context: &Context) -> Result<Exit> {
    let reply = context.client("AUDITOR")?.audit().get_checkpoint(pb::GetCheckpointRequest {}).await;
    context.done(reply, |head| head.keys.iter().map(|key| printable(key) + "\n").collect())
}

#[derive(clap::Args)]
pub struct Latest {
    #[command(flatten)]
    trust: Trust,
}

impl Latest {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client("AUDITOR")?;
        let (head, unsealed) = sealed_head(&client).await?;
        self.trust.extended(&client, &head).await?;
        context.print(&head, |head| head.checkpoint.lines().map(|line| printable(line) + "\n").collect())?;
        ensure!(unsealed == 0, "the checkpoint lacks {unsealed} entries that the gate has failed to seal");
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub struct Prove {
    /// The entry's position
    seq: u64,
    #[command(flatten)]
    trust: Trust,
}

impl Prove {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client("AUDITOR")?;
        let (head, _) = sealed_head(&client).await?;
        let (seq, Checkpoint { size, root, origin }) = (self.seq, self.trust.extended(&client, &head).await?);
        let proof =
            client.audit().prove_inclusion(pb::ProveInclusionRequest { seq, tree_size: size }).await?.into_inner();
        let entry = proof.entry.clone().unwrap_or_default();
        ensure!(
            entry.seq == seq && Claim::Includes { seq, size }.holds(&proof.hashes, &entry.leaf_hash().0, &root.0),
            "entry {seq} is not what the checkpoint signs; run `finalgate audit verify`"
        );
        context.print(&json!({ "checkpoint": head.checkpoint, "proof": proof }), |_| {
            (Fields::default().with("entry", line(&(&entry).into()).trim()).with("leaf", entry.leaf_hash()))
                .each("path", proof.hashes.iter().map(|hash| BASE64_STANDARD.encode(hash)))
                .with("root", root)
                .with("proved", format!("it is among the {size} entries that the checkpoint of {origin} signs"))
                .text()
        })?;
        Ok(Exit::Done)
    }
}
