//! What a worker may follow, and when an intent has nothing more to wait for.

use super::Command;
use crate::{
    model::{Error, Result, Span},
    pb::{
        Entry, GetIntentRequest, IntentState, Notice, Reason, RunState, Switch, Token, WaitIntentResponse,
        log_entry::Event, notice,
    },
    rules::{
        life::{Call, Switches, authority::Authority},
        state::{Tx, Wants, keys},
        verdict,
    },
};

/// A worker's right, at one moment, to hear of some runs.
pub struct Audience {
    worker: String,
    /// The runs in which it no longer acts for the requester. A verdict would tell it nothing of their calls.
    cut_off: Vec<String>,
}

impl Audience {
    pub fn of(tx: &mut Tx, token: &Token, run_ids: &[String]) -> Result<Self> {
        let runs: Vec<_> = run_ids.iter().map(|id| tx.get(&keys::run(id))).collect();
        let mut cut_off = Vec::new();
        for (id, run) in run_ids.iter().zip(runs) {
            let run = run.ok_or_else(|| Error::not_found("run", id))?;
            if !token.works_on(&run) {
                return Err(Error::not_entitled(format!("the caller is not the worker of run {id}")));
            }
            cut_off.extend(Authority::of(tx, &run).require_whole(tx, &run).err().map(|_| id.clone()));
        }
        Ok(Self { worker: token.principal.clone(), cut_off })
    }

    /// What may be told of a kill switch's entry, or of an entry of one of the runs.
    pub fn notice(&self, entry: &Entry) -> Option<Notice> {
        let logged = entry.entry.as_ref()?;
        let (mut run_id, mut intent_id) = (&logged.run_id, logged.intent_id.as_str());
        let event = match logged.event.as_ref()? {
            Event::Decision(decision) => {
                let case = decision.case();
                let stranger = decision.findings.iter().any(|finding| finding.reason() == Reason::NotExecutor);
                if stranger && case.presented().principal != self.worker {
                    return None;
                }
                (run_id, intent_id) = (&case.run().id, case.intent().id());
                notice::Event::Decision(verdict::of(decision))
            }
            Event::Question(changed) => notice::Event::Question(changed.question.as_ref()?.state),
            Event::Attempt(changed) => notice::Event::Attempt(changed.state),
            Event::Run(run) => notice::Event::Run(run.state),
            Event::Switch(switch) => notice::Event::Switch(Switch { note: String::new(), ..switch.clone() }),
            _ => return None,
        };
        let withheld = !intent_id.is_empty() && self.cut_off.contains(run_id);
        (!withheld).then(|| Notice {
            at: entry.at,
            run_id: run_id.clone(),
            intent_id: intent_id.into(),
            event: Some(event),
        })
    }
}

/// One look at an intent on behalf of WaitIntent.
pub struct Look(pub GetIntentRequest);

impl Command for Look {
    /// The answer if the time were up, and how soon time alone may change it.
    type Output = (WaitIntentResponse, Option<Span>);

    fn wants(&self, token_id: &str, wants: &mut Wants) {
        self.0.wants(token_id, wants);
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output> {
        use IntentState::*;
        let view = self.0.run(tx, token)?.intent.unwrap_or_default();
        let call = Call::load(tx, &view.intent_id)?;
        let ended = match call.run(tx)?.state() {
            RunState::Cancelled => Some(Reason::RunCancelled),
            RunState::Finished => Some(Reason::RunFinished),
            RunState::Stopped => Some(Reason::RunStopped),
            RunState::Active | RunState::Unspecified => None,
        };
        let disabled = Switches::over(tx, &view.tool, call.contract().connection_name()).disabled;
        let unstarted = matches!(view.state(), Ready | WaitingForConsent | VerifyingPermission | ScheduledForRecheck);
        let stops = ended.into_iter().chain(disabled.then_some(Reason::Disabled)).filter(|_| unstarted);
        let reasons: Vec<_> = stops.map(|reason| reason.obstacle("")).collect();

        let waits = reasons.is_empty() && (view.state() == Executing || (unstarted && view.state() != Ready));
        let deadlines =
            [view.question.as_ref().and_then(|it| it.expires_at), view.attempt.as_ref().and_then(|it| it.deadline)];
        let change = deadlines.into_iter().flatten().filter(|at| *at > tx.now()).min().map(|at| at - tx.now());
        Ok((WaitIntentResponse { intent: Some(view), timed_out: waits, reasons }, change))
    }
}
