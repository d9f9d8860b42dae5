//! Reading an entry in its place: its event and the values of its facets.

use prost::Message;

use super::filter::Term;
use crate::pb::{Decision, Entry, EntryKind, Facet, LogEntry, RawEntry, log_entry::Event};

impl From<&RawEntry> for Entry {
    fn from(raw: &RawEntry) -> Self {
        Self { seq: raw.seq, at: raw.at, entry: LogEntry::decode(raw.data.as_slice()).ok() }
    }
}

impl Entry {
    pub fn event(&self) -> Option<&Event> {
        self.entry.as_ref()?.event.as_ref()
    }

    pub fn decision(&self) -> Option<&Decision> {
        match self.event()? {
            Event::Decision(decision) => Some(decision),
            _ => None,
        }
    }

    /// As [`LogEntry::facets`].
    pub fn facets(&self, visit: impl FnMut(Facet, &str)) {
        if let Some(entry) = &self.entry {
            entry.facets(visit);
        }
    }

    /// The distinct values of one facet, in the order met.
    pub fn values(&self, facet: Facet) -> Vec<String> {
        let time = |length| self.at.unwrap_or_default().to_string().chars().take(length).collect();
        let mut values: Vec<String> = Vec::new();
        match facet {
            Facet::Day => values.push(time("2000-01-01".len())),
            Facet::Hour => values.push(time("2000-01-01T00".len())),
            _ => self.facets(|other, value| {
                if other == facet && !values.iter().any(|known| known == value) {
                    values.push(value.to_owned());
                }
            }),
        }
        values
    }
}

pub fn kind(kind: EntryKind) -> Term {
    (Facet::Kind, kind.as_str_name().to_owned())
}
