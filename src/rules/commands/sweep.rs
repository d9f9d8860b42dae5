//! Acting on what has come due. Checks never rely on this having run.

use super::{gate, intents};
use crate::{
    model::{Error, Result},
    pb::{Attempt, Intent, QuestionState, RequestRow, RunState, TimerRow},
    rules::{
        life::{Call, end_run, ledger, questions, settlement},
        state::{Key, Row, Scan, Tx, keys, queues},
    },
};

const ROWS: usize = 200;

pub fn scan(queue: &str) -> Scan {
    Scan { queue: queue.to_owned(), only_due: true, limit: ROWS, ..Scan::default() }
}

/// What became of the rows that were due.
#[derive(Default)]
pub struct Swept {
    pub any_done: bool,
    /// A row that can't be dealt with stays where it is, and holds up no other.
    pub failure: Option<Error>,
}

impl Swept {
    /// True if the row was dealt with.
    fn attempt(&mut self, tx: &mut Tx, row: impl FnOnce(&mut Tx) -> Result<()>) -> bool {
        let done = tx.apart(row).map_err(|error| self.failure = Some(error)).is_ok();
        self.any_done |= done;
        done
    }
}

/// Deals with the rows at the head of `queue` that are due.
pub fn run(tx: &mut Tx, queue: &str) -> Swept {
    let mut swept = Swept::default();
    for (_, key) in tx.scan(&scan(queue)) {
        if key == keys::retention().as_str() {
            erase_old(tx, &mut swept);
        } else {
            swept.attempt(tx, |tx| sweep(tx, key));
        }
    }
    swept
}

/// The row, if no earlier command of the batch has moved it out of the way.
fn due<R: Row>(tx: &mut Tx, key: &Key<R>) -> Option<R> {
    let is_due = |row: &R, now| row.place().is_some_and(|it| it.due <= now && !it.queue.starts_with(queues::LIST));
    tx.copy(key).filter(|row| is_due(row, tx.now()))
}

fn sweep(tx: &mut Tx, key: String) -> Result<()> {
    match key.split('/').next().unwrap_or_default() {
        "intent" => due::<Intent>(tx, &Key::stored(key)).map_or(Ok(()), |intent| expire_question(tx, intent.id()))?,
        "attempt" => {
            let key = Key::<Attempt>::stored(key);
            match due(tx, &key) {
                Some(attempt) if attempt.retired_at.is_some() => {
                    tx.delete(&keys::request(&attempt.token_id, &attempt.request_id));
                    tx.delete(&key);
                }
                Some(attempt) => settlement::lapse(tx, &attempt.intent_id, attempt.number)?,
                None => {}
            }
        }
        "timer" => {
            let key = Key::<TimerRow>::stored(key);
            if let Some(timer) = due(tx, &key) {
                tx.delete(&key);
                gate::recheck(tx, &timer.intent_id)?;
            }
        }
        "request" => {
            let key = Key::<RequestRow>::stored(key);
            if due(tx, &key).is_some() {
                tx.delete(&key);
            }
        }
        // The counter of a window that ended long ago, or a session that has expired.
        _ => tx.delete(&Key::<()>::stored(key)),
    }
    Ok(())
}

fn expire_question(tx: &mut Tx, intent_id: &str) -> Result<()> {
    let mut call = Call::load(tx, intent_id)?;
    let awaited = call.intent.open_question().is_some_and(|question| question.awaited);
    questions::close(tx, &mut call.intent, QuestionState::Expired);
    ledger::release_reservation(tx, &mut call.intent);
    call.intent.recheck = None;
    let run = call.run(tx)?;
    if awaited && run.persisted {
        end_run(tx, &run.id, RunState::Cancelled, &format!("the question of the intent {intent_id} went unanswered"));
    }
    call.save(tx);
    Ok(())
}

/// Erases the oldest arguments that have outlived their retention, and sets the timer for the next.
fn erase_old(tx: &mut Tx, swept: &mut Swept) {
    // Read apart like every other row, or a corrupt tenant would pass for one with no retention.
    let setting = tx.apart(|tx| {
        tx.get(&keys::retention());
        Ok(tx.tenant_row().settings().retain_arguments)
    });
    let retain = match setting {
        Ok(Some(retain)) => retain,
        Ok(None) => return tx.delete(&keys::retention()),
        Err(error) => return swept.failure = Some(error),
    };
    let (now, mut scan) = (tx.now(), Scan { only_due: false, ..scan(queues::ARGUMENTS) });
    let next = loop {
        let (oldest, mut any_erased) = (tx.scan(&scan), false);
        let (old, young) = oldest.split_at(oldest.partition_point(|(stored_at, _)| *stored_at + retain <= now));
        for (_, key) in old {
            any_erased |= swept.attempt(tx, |tx| intents::erase(tx, key.trim_start_matches("arguments/")));
        }
        match (young.first(), tx.rest_of(&scan)) {
            (Some((stored_at, _)), _) => break *stored_at + retain,
            (None, None) => break now + retain,
            (None, Some(_)) if any_erased || tx.loaded().is_err() => break now,
            (None, Some(rest)) => scan = rest,
        }
    };
    tx.put(&keys::retention(), TimerRow { intent_id: String::new(), at: Some(next) });
}
