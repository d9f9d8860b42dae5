//! Walks the entries that a selection admits: by the index where the log is sealed, and one by one beyond that.

use std::{collections::VecDeque, ops::Range};

use super::{
    filter::Selection,
    index::{Candidates, News, Probe},
};
use crate::{
    model::Result,
    pb::{Entry, Filter, RawEntry},
    store::audit::Log,
};

/// The most entries in one read.
pub const BATCH: usize = 1024;

/// A walk over a range of positions. Each step does a bounded amount of work, and holds no connection afterwards.
pub struct Scan {
    log: Log,
    tenant: String,
    selection: Selection,
    probe: Probe,
    newest_first: bool,
    sealed: u64,
    /// The candidates that are yet to be read, in the order of the walk.
    picks: VecDeque<u64>,
    unsearched: Range<u64>,
    first_search: bool,
}

impl Scan {
    /// Starts on what the log holds now.
    pub async fn filtered(log: &Log, tenant: &str, filter: &Filter, newest_first: bool) -> Result<Self> {
        let selection = Selection::new(filter)?;
        let bounds = log.bounds(tenant, filter.since, filter.until).await?;
        Ok(Self::new(log, tenant, selection, bounds.span, bounds.sealed, newest_first))
    }

    pub fn new(
        log: &Log,
        tenant: &str,
        selection: Selection,
        range: Range<u64>,
        sealed: u64,
        newest_first: bool,
    ) -> Self {
        Self {
            log: log.clone(),
            tenant: tenant.to_owned(),
            probe: Probe::new(&selection),
            selection,
            newest_first,
            sealed,
            picks: VecDeque::new(),
            unsearched: range,
            first_search: true,
        }
    }

    /// Leaves out what comes before `position` in the order of the walk.
    pub fn resume_at(&mut self, position: u64) {
        let Range { start, end } = self.left();
        self.picks.clear();
        self.unsearched =
            if self.newest_first { start..end.min(position.saturating_add(1)) } else { start.max(position)..end };
    }

    /// The positions that have not been passed.
    pub fn left(&self) -> Range<u64> {
        match self.picks.front() {
            Some(next) if self.newest_first => self.unsearched.start..next + 1,
            Some(next) => *next..self.unsearched.end,
            None => self.unsearched.clone(),
        }
    }

    pub fn remaining(&self) -> u64 {
        self.left().end.saturating_sub(self.left().start)
    }

    /// The next position, unless the walk is over.
    pub fn position(&self) -> Option<u64> {
        if self.newest_first { self.left().next_back() } else { self.left().next() }
    }

    /// Carries a finished forward walk on to the log's present end.
    pub async fn catch_up(&mut self) -> Result<()> {
        let bounds = self.log.bounds(&self.tenant, None, None).await?;
        (self.sealed, self.unsearched.end) = (bounds.sealed, bounds.size.max(self.unsearched.end));
        Ok(())
    }

    /// Carries a finished forward walk on through `news`, or to the log's end if some entries lie between.
    pub async fn follow(&mut self, news: &News) -> Result<()> {
        if news.range.start > self.unsearched.end {
            return self.catch_up().await;
        }
        if news.range.end > self.unsearched.end {
            self.picks = self.probe.in_news(news, self.unsearched.end).positions.into();
            self.unsearched = news.range.end..news.range.end;
        }
        Ok(())
    }

    /// Reads about `candidates` more, and gives those that match, which may be none.
    pub async fn next(&mut self, candidates: usize) -> Result<Vec<Entry>> {
        let raw = self.read(candidates).await?;
        Ok(raw.iter().map(Entry::from).filter(|entry| self.selection.admits(entry)).collect())
    }

    /// As [`Scan::next`], and decodes only what a filter has to see.
    pub async fn next_raw(&mut self) -> Result<Vec<RawEntry>> {
        let mut raw = self.read(BATCH).await?;
        raw.retain(|raw| self.selection.admits_all() || self.selection.admits(&raw.into()));
        Ok(raw)
    }

    async fn read(&mut self, candidates: usize) -> Result<Vec<RawEntry>> {
        if self.picks.is_empty() && !self.unsearched.is_empty() {
            self.search().await?;
        }
        let picks: Vec<_> = self.picks.iter().copied().take(candidates.clamp(1, BATCH)).collect();
        let page = match picks.as_slice() {
            [] => return Ok(Vec::new()),
            [first, .., last] if last.checked_sub(*first) == Some(picks.len() as u64 - 1) => {
                self.log.range(&self.tenant, *first..last + 1).await?
            }
            picks => self.log.picks(&self.tenant, picks).await?,
        };
        let read = picks.iter().position(|pick| Some(*pick) == page.cut_after).map_or(picks.len(), |last| last + 1);
        self.picks.drain(..read);
        Ok(page.entries)
    }

    async fn search(&mut self) -> Result<()> {
        let Range { start, end } = self.unsearched;
        let indexed = if self.selection.admits_all() { start } else { self.sealed.clamp(start, end) };
        let Candidates { searched, mut positions } = match self.newest_first {
            true if indexed < end => Candidates::all(indexed.max(end.saturating_sub(BATCH as u64))..end),
            false if indexed == start => Candidates::all(start..end.min(start + BATCH as u64)),
            newest_first => {
                let first = std::mem::take(&mut self.first_search);
                self.probe.in_index(&self.log, &self.tenant, start..indexed, newest_first, first).await?
            }
        };
        if self.newest_first {
            positions.reverse();
        }
        self.unsearched = if self.newest_first { start..searched.start } else { searched.end..end };
        self.picks = positions.into();
        Ok(())
    }
}
