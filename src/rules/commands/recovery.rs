//! Making a tenant safe after its database has lost commits. It takes access to the database, and no token.

use super::switches;
use crate::{
    model::Result,
    pb::{Attempt, AttemptState, SwitchScope},
    rules::{
        life::{
            Call,
            settlement::{self, Ending},
        },
        state::{Key, Scan, Tx},
    },
};

/// Throws the tenant's kill switch. Its new generation ends every consent and every intent that exists, even if the
/// switch was thrown already: the lost commits may have lifted it.
pub fn stop(tx: &mut Tx) {
    switches::change(tx, SwitchScope::Tenant, "", |switch| {
        switch.generation += 1;
        switch.disabled = true;
        "the database was restored".clone_into(&mut switch.note);
    });
}

/// Marks the first rows of an outbox as unknown, since the lost commits may have dispatched them. Gives how many.
pub fn doubt(tx: &mut Tx, queue: &str) -> Result<usize> {
    let waiting = tx.scan(&Scan { queue: queue.to_owned(), limit: 200, ..Scan::default() });
    let doubt_one = |(_, key): &(_, String)| {
        let attempt = tx.copy(&Key::<Attempt>::stored(key.clone()));
        let Some(attempt) = attempt.filter(|it| it.state() == AttemptState::Queued) else { return Ok(()) };
        let mut call = Call::load(tx, &attempt.intent_id)?;
        // A status query that finds nothing then counts only once any such dispatch must have ended.
        let attempt = Attempt { start_by: Some(tx.now() + call.contract().start_within()), ..attempt };
        let unknown = Ending { state: AttemptState::Unknown, cause: "recovery", ..Ending::default() };
        settlement::end(tx, &mut call, attempt, &unknown)?;
        call.save(tx);
        Ok(())
    };
    // Every row is tried before any failure counts, so that one more load fetches what they all lack.
    waiting.iter().map(doubt_one).collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
    Ok(waiting.len())
}
