//! Pages of what waits in a queue.

use std::sync::Arc;

use super::{Command, directory::for_all};
use crate::{
    model::{Error, Result, Time, limits},
    pb::{self, AttemptState, Grant, Token},
    rules::{
        life::{Call, attempts},
        state::{Key, Row, Scan, Tx, queues},
    },
};

pub(super) const PAGE: usize = 200;

/// What `keep` makes of the rows after `cursor`, up to `limit` of them, and the cursor to go on from. A page may be
/// short, or even empty, and still have a cursor.
pub(super) fn page<R: Row, T>(
    tx: &mut Tx,
    queue: &str,
    cursor: &str,
    limit: usize,
    mut keep: impl FnMut(&mut Tx, Arc<R>) -> Result<Option<T>>,
) -> Result<(Vec<T>, String)> {
    let after = (!cursor.is_empty()).then(|| parse_cursor(cursor)).transpose()?;
    let keys = tx.scan(&Scan { queue: queue.to_owned(), after, limit: PAGE, ..Scan::default() });
    let (mut items, mut next) = (Vec::new(), String::new());
    for (seen, (due, key)) in (1..).zip(keys) {
        let position = format!("{}.{key}", due.as_micros());
        if let Some(row) = tx.get(&Key::stored(key)) {
            items.extend(keep(tx, row).transpose());
        }
        if items.len() == limit || seen == PAGE {
            next = position;
            break;
        }
    }
    Ok((items.into_iter().collect::<Result<_>>()?, next))
}

pub(super) fn parse_cursor(cursor: &str) -> Result<(Time, String)> {
    limits::line("cursor", cursor, limits::VALUE_BYTES)?;
    let parts = cursor.split_once('.').and_then(|(due, key)| Some((Time::micros(due.parse().ok()?), key.to_owned())));
    parts.ok_or_else(|| Error::invalid("cursor", "is not one that this list gave"))
}

impl Command for pb::ListTokensRequest {
    type Output = pb::ListTokensResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<Self::Output> {
        let (tokens, cursor) = page(tx, queues::TOKENS, &self.cursor, PAGE, |_, row: Arc<pb::TokenRow>| {
            Ok(row.token.clone().filter(|token| !token.revoked))
        })?;
        Ok(pb::ListTokensResponse { tokens, cursor })
    }
}

impl Command for pb::ListBudgetIncreasesRequest {
    type Output = pb::ListBudgetIncreasesResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<Self::Output> {
        let (increases, cursor) =
            page(tx, queues::INCREASES, &self.cursor, PAGE, |_, row: Arc<pb::BudgetIncrease>| {
                Ok(row.granted.is_none().then(|| Arc::unwrap_or_clone(row)))
            })?;
        Ok(pb::ListBudgetIncreasesResponse { increases, cursor })
    }
}

impl Command for pb::ListUnknownAttemptsRequest {
    type Output = pb::ListUnknownAttemptsResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output> {
        let sees_all = token.has(Grant::Admin) || token.has(Grant::Auditor);
        let (attempts, cursor) = page(tx, queues::UNKNOWN, &self.cursor, PAGE, |_, row: Arc<pb::Attempt>| {
            let listed = row.state() == AttemptState::Unknown && (sees_all || token.adapts(&row.connection));
            Ok(listed.then(|| Arc::unwrap_or_clone(row)))
        })?;
        let summarized = if sees_all { attempts.as_slice() } else { &[] };
        let calls = for_all("attempts", summarized, |attempt| summary(tx, &attempt.intent_id))?;
        Ok(pb::ListUnknownAttemptsResponse { attempts, cursor, calls })
    }
}

fn summary(tx: &mut Tx, intent_id: &str) -> Result<pb::CallSummary> {
    let call = Call::load(tx, intent_id)?;
    let run = call.run(tx)?;
    Ok(pb::CallSummary {
        run_id: run.id.clone(),
        requester: run.requester.clone(),
        tool: call.intent.consequence().tool.clone(),
        destination: call.contract().destination().to_owned(),
        resource: call.intent.evaluated().resource.clone(),
        idempotency_key: attempts::idempotency_key(tx, &call),
    })
}
