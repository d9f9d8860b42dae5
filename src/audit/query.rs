//! Pages, counts and traces.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use prost::Message;

use super::{
    facets::kind,
    filter::{Cursors, Selection, Term},
    scan::{BATCH, Scan},
};
use crate::{
    model::{
        Error, Result,
        facets::{fact_record, record},
        limits,
    },
    pb::{
        Count, CountEntriesRequest, CountEntriesResponse, Entry, EntryKind, Facet, ListEntriesRequest,
        ListEntriesResponse, RunState, log_entry::Event,
    },
    store::audit::{Log, PAGE_BYTES},
};

/// After this long a call answers with what it has, and a cursor.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn list(log: &Log, tenant: &str, request: ListEntriesRequest) -> Result<ListEntriesResponse> {
    let ListEntriesRequest { filter, limit, cursor, newest_first } = request;
    let limit = if limit == 0 { 50 } else { limit as usize };
    limits::at_most("limit", limit, 1000, "entries")?;
    let filter = filter.unwrap_or_default();
    let query = ListEntriesRequest { filter: Some(filter.clone()), newest_first, ..Default::default() };
    let cursors = Cursors::new(tenant, &query);
    let position = cursors.read(&cursor)?;
    let mut scan = Scan::filtered(log, tenant, &filter, newest_first).await?;
    position.into_iter().for_each(|position| scan.resume_at(position));

    let (started, mut entries, mut bytes, mut effort) = (Instant::now(), Vec::new(), 0, limit);
    while scan.position().is_some() && entries.len() < limit && started.elapsed() < PATIENCE {
        for entry in scan.next(effort).await? {
            bytes += entry.encoded_len();
            if entries.len() == limit || (bytes > 2 * PAGE_BYTES && !entries.is_empty()) {
                return Ok(ListEntriesResponse { entries, cursor: cursors.write(Some(entry.seq)) });
            }
            entries.push(entry);
        }
        effort = (effort * 2).min(BATCH);
    }
    Ok(ListEntriesResponse { entries, cursor: cursors.write(scan.position()) })
}

pub async fn count(log: &Log, tenant: &str, mut request: CountEntriesRequest) -> Result<CountEntriesResponse> {
    limits::at_most("by", request.by.len(), 4, "facets")?;
    let facet = |(index, &number): (usize, &i32)| match Facet::try_from(number) {
        Ok(Facet::Unspecified) | Err(_) => Err(Error::invalid(&format!("by[{index}]"), "is not a facet")),
        Ok(facet) if request.by.iter().take(index).any(|earlier| *earlier == number) => {
            Err(Error::invalid(&format!("by[{index}]"), format!("repeats {}", facet.as_str_name())))
        }
        Ok(facet) => Ok(facet),
    };
    let by = request.by.iter().enumerate().map(facet).collect::<Result<Vec<_>>>()?;
    let cursor = std::mem::take(&mut request.cursor);
    let filter = request.filter.get_or_insert_default().clone();
    let cursors = Cursors::new(tenant, &request);
    let position = cursors.read(&cursor)?;
    let mut scan = Scan::filtered(log, tenant, &filter, false).await?;
    position.into_iter().for_each(|position| scan.resume_at(position));

    let (started, mut counts, mut bytes, mut stopped_at) = (Instant::now(), BTreeMap::new(), 0, None);
    while stopped_at.is_none() && scan.position().is_some() && started.elapsed() < PATIENCE {
        for entry in scan.next(BATCH).await? {
            if bytes > PAGE_BYTES {
                stopped_at = Some(entry.seq);
                break;
            }
            for group in groups(&entry, &by)? {
                let size = group.iter().map(|value| value.len() + 16).sum::<usize>();
                let count = counts.entry(group).or_insert(0);
                bytes += if *count == 0 { size } else { 0 };
                *count += 1;
            }
        }
    }
    let position = stopped_at.or(scan.position());
    Ok(CountEntriesResponse {
        counts: counts.into_iter().map(|(values, entries)| Count { values, entries }).collect(),
        cursor: cursors.write(position),
        remaining: position.map_or(0, |position| scan.left().end - position),
    })
}

/// Each combination of the entry's values.
fn groups(entry: &Entry, by: &[Facet]) -> Result<Vec<Vec<String>>> {
    let mut groups = vec![Vec::new()];
    for facet in by {
        let mut values = entry.values(*facet);
        if values.is_empty() {
            values.push(String::new());
        }
        limits::at_most("by", groups.len() * values.len(), 10_000, "groups for one entry")?;
        let longer = |group: &Vec<String>, value: &String| group.iter().chain([value]).cloned().collect();
        groups = groups.iter().flat_map(|group| values.iter().map(move |value| longer(group, value))).collect();
    }
    Ok(groups)
}

/// The latest entry that `selection` admits.
pub async fn latest(log: &Log, tenant: &str, selection: Selection) -> Result<Option<Entry>> {
    let bounds = log.bounds(tenant, None, None).await?;
    let mut scan = Scan::new(log, tenant, selection, bounds.span, bounds.sealed, true);
    while scan.position().is_some() {
        if let Some(entry) = scan.next(256).await?.into_iter().next() {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}

/// A walk over a run's entries, and over the changes during its life to whatever its decisions read.
pub async fn trace(log: &Log, tenant: &str, run_id: &str) -> Result<Scan> {
    limits::name("run_id", run_id)?;
    let bounds = log.bounds(tenant, None, None).await?;
    let own: Term = (Facet::Run, run_id.to_owned());
    let mut scan = Scan::new(log, tenant, Selection::any_of(vec![own.clone()]), bounds.span, bounds.sealed, false);
    let (mut authority, mut facts) = (BTreeSet::new(), BTreeSet::new());
    let (mut first, mut last, mut ended) = (None, 0, false);
    while scan.position().is_some() {
        for entry in scan.next(BATCH).await? {
            (first, last) = (first.or(Some(entry.seq)), entry.seq);
            if let Some(Event::Run(run)) = entry.event() {
                ended = run.state() != RunState::Active;
                authority.extend([&run.requester, &run.worker].map(|id| record("principal", id)));
                authority.insert(record("delegation", &run.delegation));
            }
            let Some(case) = entry.decision().and_then(|decision| decision.case.as_ref()) else { continue };
            authority.extend(case.principals.iter().map(|principal| record("principal", &principal.id)));
            authority.extend(case.chain.iter().map(|link| record("delegation", &link.id)));
            authority.extend(case.presented.iter().map(|presented| record("token", &presented.token_id)));
            facts.extend(case.facts.iter().map(fact_record).take(limits::LIST_ITEMS.saturating_sub(facts.len())));
        }
    }
    let first = first.ok_or_else(|| Error::not_found("run", run_id))?;
    let kinds = [EntryKind::Switch, EntryKind::Applied].map(kind);
    let records = authority.into_iter().chain(facts).map(|record| (Facet::Record, record));
    let selection = Selection::any_of([own].into_iter().chain(kinds).chain(records).collect());
    Ok(Scan::new(log, tenant, selection, first..if ended { last + 1 } else { bounds.size }, bounds.sealed, false))
}
