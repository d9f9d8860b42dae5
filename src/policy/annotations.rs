//! What a rule's annotations make of it.

use std::collections::BTreeMap;

use cedar_policy_core::ast::{self, Annotation, Effect};

use super::rule::invalid;
use crate::model::{Error, Result, Span, limits, pb};

const LONGEST_FRESHNESS: Span = Span::seconds(5 * 60);

pub enum Kind {
    Permit { freshness: Option<Span> },
    Forbid,
    Ask { requirement: pb::Requirement, scope: Option<String> },
}

/// The annotations of a rule that have not been understood yet.
struct Unread<'a>(BTreeMap<&'a str, &'a Annotation>);

impl Unread<'_> {
    fn take<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(annotation) = self.0.remove(key) else { return Ok(None) };
        let refuse = |error: Error| invalid(format!("@{key} {}", error.message), annotation.loc.as_ref());
        parse(&annotation.val).map(Some).map_err(refuse)
    }
}

/// A rule's `@id`, and its kind.
pub fn read(policy: &ast::Policy) -> Result<(Option<String>, Kind)> {
    let mut unread = Unread(policy.annotations().map(|(key, annotation)| (key.as_ref(), annotation)).collect());
    let id = unread.take("id", name)?;
    let kind = match policy.effect() {
        Effect::Permit => Kind::Permit { freshness: unread.take("freshness", |text| span(text, LONGEST_FRESHNESS))? },
        Effect::Forbid => ask(&mut unread)?.unwrap_or(Kind::Forbid),
    };
    let Some((key, annotation)) = unread.0.pop_first() else { return Ok((id, kind)) };
    let problem = match key {
        "ask" => "belongs on a forbid: the call is forbidden unless someone consents",
        "quorum" | "independent" | "expires" | "scope" => "belongs on a forbid that has @ask",
        "freshness" => "belongs on a permit",
        _ => "is not known; the annotations are @id, @ask, @quorum, @independent, @expires, @scope and @freshness",
    };
    Err(invalid(format!("@{key} {problem}"), annotation.loc.as_ref()))
}

fn ask(unread: &mut Unread<'_>) -> Result<Option<Kind>> {
    let role = unread.take("ask", |role| if role.is_empty() { Ok(String::new()) } else { name(role) })?;
    let Some(role) = role else { return Ok(None) };
    let needs_role = || match role.is_empty() {
        true => Err(Error::invalid("", "needs a role in @ask, which otherwise asks the requester alone")),
        false => Ok(()),
    };
    let quorum = unread.take("quorum", |text| match text.parse::<u32>() {
        Ok(1) => Ok(1),
        Ok(quorum @ 2..) if quorum as usize <= limits::LIST_ITEMS => needs_role().map(|()| quorum),
        _ => Err(Error::invalid("", format!("must be a number from 1 to {}", limits::LIST_ITEMS))),
    })?;
    let independent = unread.take("independent", |text| match text {
        "" | "true" => needs_role(),
        _ => Err(Error::invalid("", "takes no value")),
    })?;
    let expires = unread.take("expires", |text| span(text, limits::LONGEST_WAIT))?;
    let scope = unread.take("scope", |text| needs_role().and_then(|()| name(text)))?;
    let requirement =
        pb::Requirement { role, quorum: quorum.unwrap_or(1), independent: independent.is_some(), expires };
    Ok(Some(Kind::Ask { requirement, scope }))
}

fn name(text: &str) -> Result<String> {
    if text.is_empty() || text.trim() != text {
        return Err(Error::invalid("", "needs a name, with no space around it"));
    }
    limits::name("", text).map(|()| text.to_owned())
}

fn span(text: &str, limit: Span) -> Result<Span> {
    let span = Span::parse(text).ok_or_else(|| Error::invalid("", format!("needs {}", Span::SPELLING)))?;
    limits::span("", Some(span), limit).map(|()| span)
}
