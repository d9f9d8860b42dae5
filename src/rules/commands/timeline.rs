//! A run's history, as far as one reader may see it.

use std::collections::BTreeMap;

use super::Command;
use crate::{
    model::Result,
    pb::{CallHistory, Entry, Grant, Run, Step, Token, log_entry::Event, step},
    rules::{
        life::{
            Call,
            authority::{self, Standing},
            view,
        },
        state::{Tx, Wants, keys},
        verdict,
    },
};

const ARGUMENT_BYTES: usize = 1024;

pub struct Timeline {
    run_id: String,
    /// By intent.
    steps: BTreeMap<String, Vec<Step>>,
}

impl Timeline {
    /// `entries` are the run's, oldest first.
    pub fn new(run_id: &str, entries: impl Iterator<Item = Entry>) -> Self {
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for (intent_id, step) in entries.filter_map(step) {
            steps.entry(intent_id).or_default().push(step);
        }
        Self { run_id: run_id.to_owned(), steps }
    }
}

fn step(entry: Entry) -> Option<(String, Step)> {
    let logged = entry.entry?;
    let (mut intent_id, mut stage) = (logged.intent_id, 0);
    let event = match logged.event? {
        Event::Decision(decision) => {
            (intent_id, stage) = (decision.case().intent().id().to_owned(), decision.stage);
            step::Event::Decision(verdict::of(&decision))
        }
        Event::Question(changed) => step::Event::Question(changed.question?),
        Event::Attempt(changed) => step::Event::Attempt(changed),
        Event::ManualEffect(effect) => step::Event::ManualEffect(effect),
        _ => return None,
    };
    Some((intent_id, Step { at: entry.at, actor: logged.actor, stage, event: Some(event) }))
}

impl Command for Timeline {
    /// `None` if these entries give the reader no part in the run.
    type Output = Option<(Run, Vec<CallHistory>)>;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::run(&self.run_id));
        self.steps.keys().for_each(|id| wants.row(keys::intent(id)));
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output> {
        let run = authority::load_run(tx, &self.run_id)?;
        let history = |(id, steps): (&String, &Vec<Step>)| {
            let call = Call::load(tx, id)?;
            if !token.has(Grant::Auditor) && authority::standing(tx, token, &call)? == Standing::None {
                return Ok(None);
            }
            Ok(Some(CallHistory { intent: Some(view::brief(tx, &call, ARGUMENT_BYTES)?), steps: steps.clone() }))
        };
        let calls: Vec<Result<_>> = self.steps.iter().map(history).collect();
        let calls: Vec<_> = calls.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        let has_part = !calls.is_empty() || token.has(Grant::Auditor) || token.principal == run.requester;
        Ok(has_part.then(|| (Run::clone(&run), calls)))
    }
}
