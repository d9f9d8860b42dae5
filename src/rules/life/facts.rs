//! Taking in what sources observed.

use crate::{
    model::{Error, Result, any_matches, limits},
    pb::{ErrorReason, Fact, Grant, Token, log_entry::Event},
    policy::attributes,
    rules::state::{Tx, Wants, keys},
};

pub fn wants(facts: &[Fact], wants: &mut Wants) {
    facts.iter().take(limits::FACTS).for_each(|fact| wants.row(keys::fact(&fact.source, &fact.resource)));
}

/// Writes those of `facts` that are newer than what the gate holds, and counts them.
pub fn observe(tx: &mut Tx, token: &Token, field: &str, facts: &[Fact]) -> Result<u32> {
    limits::at_most(field, facts.len(), limits::FACTS, "items")?;
    let mut written = 0;
    for (index, fact) in facts.iter().enumerate() {
        written += u32::from(observe_one(tx, token, fact).map_err(|error| error.at(&format!("{field}[{index}]")))?);
    }
    Ok(written)
}

fn observe_one(tx: &mut Tx, token: &Token, fact: &Fact) -> Result<bool> {
    limits::name("source", &fact.source)?;
    limits::line("resource", &fact.resource, limits::VALUE_BYTES)?;
    limits::at_most("revision", fact.revision.len(), limits::VALUE_BYTES, "bytes")?;
    if !(token.has(Grant::Source) && any_matches(&token.sources, &fact.source)) {
        let message = format!("the token has no source grant for {:?}", fact.source);
        return Err(Error::new(ErrorReason::GrantMissing, message).at("source"));
    }
    if fact.observed_at > Some(tx.now()) {
        return Err(Error::invalid("observed_at", format!("is in the future: the database's time is {}", tx.now())));
    }
    let new = Fact {
        attributes: attributes(&fact.attributes).map_err(|error| error.at("attributes"))?,
        observed_at: fact.observed_at.or(Some(tx.now())),
        ..fact.clone()
    };

    let key = keys::fact(&new.source, &new.resource);
    if let Some(old) = tx.get(&key) {
        let older = (new.order, new.observed_at) < (old.order, old.observed_at);
        let same = (new.order, &new.revision, &new.attributes) == (old.order, &old.revision, &old.attributes);
        let looked_again = fact.observed_at > old.observed_at;
        if older || (same && !looked_again) {
            return Ok(false);
        }
    }
    tx.log(Event::Fact(new.clone()));
    tx.put(&key, new);
    Ok(true)
}
