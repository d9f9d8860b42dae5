//! `audit export`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;

use super::{
    bulk::{in_parallel, read_log},
    describe::{short, what},
    filters::{self, Filters},
    proofs::sealed_head,
};
use crate::{
    audit::export::Line,
    cli::{
        Context, Exit,
        context::{print_json, printable},
    },
    pb::{self, Entry, Facet},
};

const COLUMNS: [Facet; 13] = [
    Facet::Kind,
    Facet::Run,
    Facet::Intent,
    Facet::Decision,
    Facet::Stage,
    Facet::Outcome,
    Facet::Reason,
    Facet::Tool,
    Facet::Resource,
    Facet::Principal,
    Facet::Reviewer,
    Facet::Rule,
    Facet::PolicyRevision,
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Whole entries. With no filter, `audit verify` can check it
    Jsonl,
    /// A row for each entry, safe to open in a spreadsheet
    Csv,
}

#[derive(clap::Args)]
pub struct Export {
    #[arg(long, default_value = "jsonl")]
    format: Format,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let (client, format) = (context.client("AUDITOR")?, self.format);
        let mut request = pb::ReadLogRequest { filter: Some(self.filters.into()), tree_size: None };
        let (mut opening, mut unsealed) = (Vec::new(), 0);
        match format {
            Format::Jsonl if request.filter == Some(pb::Filter::default()) => {
                let head;
                (head, unsealed) = sealed_head(&client).await?;
                request.tree_size = Some(head.tree_size);
                Line::Checkpoint(head.checkpoint).write(&mut opening)?;
            }
            Format::Jsonl => {}
            Format::Csv => {
                let names = ["seq", "at", "actor"].map(String::from).into_iter().chain(COLUMNS.map(filters::name));
                // Without a byte order mark, a spreadsheet reads the file in the local code page.
                opening = format!("\u{feff}{},what\r\n", names.collect::<Vec<_>>().join(",")).into_bytes();
            }
        }
        let parts = read_log(&client, request, "exporting").await?;
        let write = |bytes: Vec<u8>| match io::stdout() {
            out if out.is_terminal() => String::from_utf8_lossy(&bytes).lines().try_for_each(print_json),
            mut out => Ok(out.write_all(&bytes)?),
        };
        write(opening)?;
        let render = |part| async move {
            match format {
                Format::Jsonl => json_lines(part),
                Format::Csv => rows(&part),
            }
        };
        in_parallel(parts, render, write).await?;
        io::stdout().flush()?;
        anyhow::ensure!(unsealed == 0, "the export lacks {unsealed} entries that the gate has failed to seal");
        Ok(Exit::Done)
    }
}

fn json_lines(part: pb::ReadLogResponse) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(part.entries.iter().map(|entry| entry.data.len() * 4).sum());
    for line in part.tiles.into_iter().map(Line::Tile).chain(part.entries.into_iter().map(Line::Entry)) {
        line.write(&mut out)?;
    }
    Ok(out)
}

fn rows(part: &pb::ReadLogResponse) -> Result<Vec<u8>> {
    let mut csv = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for entry in part.entries.iter().map(Entry::from) {
        let actor = entry.entry.as_ref().map(|entry| entry.actor.clone()).unwrap_or_default();
        let values =
            |facet| entry.values(facet).iter().map(|value| short(facet, value)).collect::<Vec<_>>().join(" | ");
        let cells = [entry.seq.to_string(), entry.at.unwrap_or_default().to_string(), actor];
        csv.write_record(cells.into_iter().chain(COLUMNS.map(values)).chain([what(&entry)]).map(|cell| inert(&cell)))?;
    }
    Ok(csv.into_inner()?)
}

/// Text that no spreadsheet takes for a formula, even one that splits cells at semicolons.
fn inert(text: &str) -> String {
    let guard = |part: &str| {
        let formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if formula { "'" } else { "" })
    };
    printable(text).split_inclusive([';', ',']).map(guard).collect()
}
