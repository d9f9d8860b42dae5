//! `audit verify`.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use super::{
    bulk::{Progress, in_parallel, read_log},
    proofs::{Trust, sealed_head},
};
use crate::{
    audit::{
        export::Line,
        verify::{Fault, Verifier},
    },
    cli::{
        Context, Exit,
        context::{open, printable},
    },
    pb,
};

const LINE_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Verify {
    /// An export to check with no server, or - for standard input. It needs --key
    file: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
    /// If all is well, write the checkpoint here, to give as --checkpoint next time
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

/// A log that has been read to its end.
struct Reading {
    note: String,
    verifier: Verifier,
    unsealed: u64,
}

impl Verify {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let Reading { note, verifier, unsealed } = match &self.file {
            Some(path) => self.read_export(path).await.with_context(|| path.display().to_string())?,
            None => self.read_live(context).await?,
        };
        let finding = verifier.finish().and_then(|head| match unsealed {
            0 => Ok(head),
            _ => Err(Fault::Unsealed(head.size..head.size + unsealed)),
        });
        let head = match finding {
            Ok(head) => head,
            Err(fault) => {
                let report = json!({ "verified": false, "fault": fault, "message": fault.to_string() });
                context.print(&report, |_| printable(&format!("FAILED: {fault}")))?;
                return Ok(Exit::Failed);
            }
        };
        if let Some(path) = &self.save {
            save(path, &note).with_context(|| format!("can't write {}", path.display()))?;
        }
        context.print(&json!({ "verified": true, "entries": head.size, "checkpoint": note }), |_| {
            let mut text = format!("Verified {} entries of {}, with the root {}.\n", head.size, head.origin, head.root);
            if !self.trust.has_keys() {
                text += "The keys are the server's own word. To rely on yours, give --key.\n";
            }
            if !self.trust.has_checkpoints() {
                text +=
                    "A log that was rolled back would pass too. To catch that, use --save now and --checkpoint later.";
            }
            text
        })?;
        Ok(Exit::Done)
    }

    fn verifier(&self, note: &str, offered_keys: &[String]) -> Result<Verifier> {
        let (head, kept) = self.trust.open(note, offered_keys)?;
        Ok(Verifier::new(head, kept)?)
    }

    async fn read_live(&self, context: &Context) -> Result<Reading> {
        let client = context.client("AUDITOR")?;
        let (head, unsealed) = sealed_head(&client).await?;
        let mut verifier = self.verifier(&head.checkpoint, &head.keys)?;
        let request = pb::ReadLogRequest { filter: None, tree_size: Some(head.tree_size) };
        let mut parts = pin!(read_log(&client, request, "verifying").await?);
        while let Some(part) = parts.try_next().await? {
            part.tiles.iter().for_each(|tile| verifier.tile(tile));
            part.entries.into_iter().for_each(|entry| verifier.entry(entry));
        }
        Ok(Reading { note: head.checkpoint, verifier, unsealed })
    }

    async fn read_export(&self, path: &Path) -> Result<Reading> {
        ensure!(self.trust.has_keys(), "an export is checked against a key of your own: give --key");
        let size = fs::metadata(path).map_or(0, |file| file.len());
        let mut lines = Lines { input: BufReader::with_capacity(1 << 16, open(path)?), number: 0, remaining: size };
        let (number, first) = lines.next()?.context("is empty")?;
        let first = str::from_utf8(&first).context("is not UTF-8; save it as that")?.trim_start_matches('\u{feff}');
        let note = match Line::read(number, first.as_bytes()) {
            Ok(Line::Checkpoint(note)) => note,
            Err(Fault::Unreadable(cause)) => bail!("{cause}. Only JSON Lines from `audit export` can be verified"),
            _ => bail!("doesn't start with a checkpoint. An export that was made with a filter can't be verified"),
        };
        let (mut verifier, progress) = (self.verifier(&note, &[])?, Progress::new("verifying"));

        let parts = std::iter::from_fn(|| {
            progress.remaining(lines.remaining);
            lines.part().map(|part| Some(part).filter(|part| !part.is_empty())).transpose()
        });
        let read = |part: Vec<(u64, Vec<u8>)>| async move {
            Ok(part.iter().map(|(number, text)| Line::read(*number, text)).collect::<Vec<_>>())
        };
        let mut check = |line| match line {
            Ok(Line::Entry(entry)) => verifier.entry(entry),
            Ok(Line::Tile(tile)) => verifier.tile(&tile),
            Ok(Line::Checkpoint(_)) => verifier.refuse(Fault::Unreadable("the export has a second checkpoint".into())),
            Err(fault) => verifier.refuse(fault),
        };
        in_parallel(stream::iter(parts), read, |part| {
            part.into_iter().for_each(&mut check);
            Ok(())
        })
        .await?;
        Ok(Reading { note, verifier, unsealed: 0 })
    }
}

/// The file may be the only copy of the previous checkpoint, so it is replaced whole or not at all.
fn save(path: &Path, note: &str) -> Result<()> {
    let folder = std::path::absolute(path)?.parent().context("it is not a file")?.to_owned();
    let new = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&new, note)?;
    new.as_file().sync_all()?;
    Ok(new.persist(path).map(drop)?)
}

/// The lines of an export that are not blank, with their numbers.
struct Lines {
    input: BufReader<Box<dyn Read>>,
    number: u64,
    remaining: u64,
}

impl Lines {
    fn next(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        loop {
            let mut line = Vec::with_capacity(4096);
            let length = self.input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            (self.number, self.remaining) = (self.number + 1, self.remaining.saturating_sub(length));
            ensure!(length < LINE_BYTES, "line {} is over the limit of {LINE_BYTES} bytes", self.number);
            if length == 0 || !line.trim_ascii().is_empty() {
                return Ok((length > 0).then_some((self.number, line)));
            }
        }
    }

    /// About a megabyte of them.
    fn part(&mut self) -> Result<Vec<(u64, Vec<u8>)>> {
        let (mut part, mut bytes) = (Vec::new(), 0);
        while bytes < 1 << 20 {
            let Some((number, line)) = self.next()? else { break };
            bytes += line.capacity();
            part.push((number, line));
        }
        Ok(part)
    }
}
