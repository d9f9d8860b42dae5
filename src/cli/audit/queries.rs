//! `audit list`, `audit count` and `audit trace`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    bulk::Progress,
    describe::{line, print_item, short},
    filters::{self, Filters},
};
use crate::{
    cli::{Context, Exit, render::table},
    pb::{self, Facet},
};

#[derive(clap::Args)]
pub struct List {
    /// The most entries to list. For very many, use `audit export`
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[arg(long)]
    oldest_first: bool,
    /// Go on where an earlier list with the same filters ended
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut audit = context.client("AUDITOR")?.audit();
        let (filter, newest_first) = (Some(pb::Filter::from(self.filters)), !self.oldest_first);
        let mut all = pb::ListEntriesResponse { entries: Vec::new(), cursor: self.cursor.unwrap_or_default() };
        loop {
            let limit = (self.limit - all.entries.len() as u32).min(1000);
            let request = pb::ListEntriesRequest { filter: filter.clone(), limit, cursor: all.cursor, newest_first };
            let page = audit.list_entries(request).await?.into_inner();
            all.entries.extend(page.entries);
            all.cursor = page.cursor;
            if all.cursor.is_empty() || all.entries.len() >= self.limit as usize {
                break;
            }
        }
        context.print(&all, |all| {
            let none = all.entries.is_empty().then(|| "No entry matches.".to_owned());
            let more = (!all.cursor.is_empty()).then(|| format!("There may be more: add --cursor {}", all.cursor));
            all.entries.iter().map(line).chain(none).chain(more).collect::<Vec<_>>().join("\n")
        })?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub struct Count {
    /// Up to four of: any filter's name, day and hour
    #[arg(long, value_name = "FACET", value_parser = filters::variant::<Facet>, value_delimiter = ',')]
    by: Vec<Facet>,
    #[command(flatten)]
    filters: Filters,
}

impl Count {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut audit = context.client("AUDITOR")?.audit();
        let by = filters::numbers(self.by.clone());
        let mut request = pb::CountEntriesRequest { filter: Some(self.filters.into()), by, cursor: String::new() };
        let (mut groups, progress) = (BTreeMap::new(), Progress::new("counting"));
        loop {
            let part = audit.count_entries(request.clone()).await?.into_inner();
            part.counts.into_iter().for_each(|count| *groups.entry(count.values).or_insert(0) += count.entries);
            progress.remaining(part.remaining);
            request.cursor = part.cursor;
            if request.cursor.is_empty() {
                break;
            }
        }
        drop(progress);
        let counts = groups.into_iter().map(|(values, entries)| pb::Count { values, entries }).collect();
        context.print(&pb::CountEntriesResponse { counts, ..Default::default() }, |total| {
            // A table has a fixed number of columns, and the empty ones at its right don't show.
            let five =
                |cells: Vec<String>| std::array::from_fn::<_, 5, _>(|at| cells.get(at).cloned().unwrap_or_default());
            let row = |count: &pb::Count| {
                let shown =
                    |(facet, value): (&Facet, &String)| short(*facet, if value.is_empty() { "-" } else { value });
                five(
                    [count.entries.to_string()]
                        .into_iter()
                        .chain(self.by.iter().zip(&count.values).map(shown))
                        .collect(),
                )
            };
            let names = self.by.iter().map(|facet| filters::name(facet).to_uppercase());
            let header = five(["ENTRIES".to_owned()].into_iter().chain(names).collect());
            table(header.each_ref().map(String::as_str), total.counts.iter().map(row), "No entry matches.")
        })?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub struct Trace {
    run: String,
}

impl Trace {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let request = pb::TraceRunRequest { run_id: self.run };
        let mut parts = context.client("AUDITOR")?.audit().trace_run(request).await?.into_inner();
        while let Some(part) = parts.message().await? {
            part.entries.iter().try_for_each(|entry| print_item(context, entry, line))?;
        }
        Ok(Exit::Done)
    }
}
