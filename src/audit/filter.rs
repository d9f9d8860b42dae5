//! A checked filter, and the cursors that belong to it.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{
    model::{Error, Result, limits},
    pb::{Entry, EntryKind, Facet, Filter, Outcome, Reason, Stage},
};

/// One value of one facet.
pub type Term = (Facet, String);

/// Admits an entry that has at least one term of each clause.
#[derive(Clone, Default)]
pub struct Selection {
    pub(super) clauses: Vec<Vec<Term>>,
}

impl Selection {
    pub fn any_of(terms: Vec<Term>) -> Self {
        Self { clauses: vec![terms] }
    }

    #[must_use]
    pub fn and(mut self, term: Term) -> Self {
        self.clauses.push(vec![term]);
        self
    }

    /// Checks the whole filter. Its times are left to the caller, since they are a range of positions.
    pub fn new(filter: &Filter) -> Result<Self> {
        let clauses = vec![
            enums("kinds", Facet::Kind, &filter.kinds, EntryKind::as_str_name)?,
            enums("outcomes", Facet::Outcome, &filter.outcomes, Outcome::as_str_name)?,
            enums("reasons", Facet::Reason, &filter.reasons, Reason::as_str_name)?,
            enums("stages", Facet::Stage, &filter.stages, Stage::as_str_name)?,
            texts("decisions", Facet::Decision, &filter.decisions)?,
            texts("runs", Facet::Run, &filter.runs)?,
            texts("intents", Facet::Intent, &filter.intents)?,
            texts("principals", Facet::Principal, &filter.principals)?,
            texts("reviewers", Facet::Reviewer, &filter.reviewers)?,
            texts("tools", Facet::Tool, &filter.tools)?,
            texts("resources", Facet::Resource, &filter.resources)?,
            texts("rules", Facet::Rule, &filter.rules)?,
            texts("policy_revisions", Facet::PolicyRevision, &filter.policy_revisions)?,
            texts("records", Facet::Record, &filter.records)?,
        ];
        limits::at_most("filter", clauses.iter().map(Vec::len).sum(), limits::LIST_ITEMS, "values")?;
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since > until) {
            return Err(Error::invalid("filter.until", "is before `since`"));
        }
        Ok(Self { clauses: clauses.into_iter().filter(|clause| !clause.is_empty()).collect() })
    }

    pub fn admits_all(&self) -> bool {
        self.clauses.is_empty()
    }

    pub fn admits(&self, entry: &Entry) -> bool {
        self.clauses.iter().all(|clause| {
            let mut met = false;
            entry.facets(|facet, value| met = met || clause.iter().any(|term| term.0 == facet && term.1 == value));
            met
        })
    }
}

fn enums<E: TryFrom<i32>>(
    field: &str,
    facet: Facet,
    numbers: &[i32],
    name: fn(&E) -> &'static str,
) -> Result<Vec<Term>> {
    limits::at_most(&format!("filter.{field}"), numbers.len(), limits::LIST_ITEMS, "values")?;
    let term = |(index, &number): (usize, &i32)| match E::try_from(number) {
        Ok(value) if number != 0 => Ok((facet, name(&value).to_owned())),
        _ => Err(Error::invalid(&format!("filter.{field}[{index}]"), format!("{number} is not one of the {field}"))),
    };
    numbers.iter().enumerate().map(term).collect()
}

fn texts(field: &str, facet: Facet, values: &[String]) -> Result<Vec<Term>> {
    limits::at_most(&format!("filter.{field}"), values.len(), limits::LIST_ITEMS, "values")?;
    // A mistyped id would otherwise look like proof that nothing happened.
    let digits = match facet {
        Facet::Decision | Facet::Intent => Some(32),
        Facet::PolicyRevision => Some(64),
        _ => None,
    };
    let term = |(index, value): (usize, &String)| {
        let field = format!("filter.{field}[{index}]");
        limits::line(&field, value, 2 * limits::VALUE_BYTES)?;
        digits.map_or(Ok(()), |digits| hexadecimal(&field, value, digits))?;
        Ok((facet, value.clone()))
    };
    values.iter().enumerate().map(term).collect()
}

/// Refuses what can't be an id or a digest of this many digits.
pub fn hexadecimal(field: &str, text: &str, digits: usize) -> Result<()> {
    if text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("must be {digits} lower-case hexadecimal digits")))
}

/// Makes and reads the cursors of one query. A cursor is a position, with a check that it is used for nothing else.
pub struct Cursors(Sha256);

impl Cursors {
    /// `query` is the request without its cursor and its limit.
    pub fn new(tenant: &str, query: &impl Message) -> Self {
        Self(Sha256::new().chain_update(tenant).chain_update([0]).chain_update(query.encode_to_vec()))
    }

    pub fn write(&self, position: Option<u64>) -> String {
        let Some(position) = position.map(u64::to_be_bytes) else { return String::new() };
        let check = self.0.clone().chain_update(position).finalize();
        BASE64_URL_SAFE_NO_PAD.encode(position.into_iter().chain(check.into_iter().take(7)).collect::<Vec<_>>())
    }

    pub fn read(&self, cursor: &str) -> Result<Option<u64>> {
        if cursor.is_empty() {
            return Ok(None);
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().filter(|bytes| bytes.len() == 15);
        match bytes.and_then(|bytes| bytes.first_chunk().copied()).map(u64::from_be_bytes) {
            None => Err(Error::invalid("cursor", "is not a cursor that this service gave")),
            position if self.write(position) == cursor => Ok(position),
            _ => Err(Error::invalid("cursor", "belongs to another filter, order or tenant")),
        }
    }
}
