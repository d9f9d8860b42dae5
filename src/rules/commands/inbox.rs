//! What waits for one reviewer.

use super::{
    Command,
    lists::{PAGE, parse_cursor},
};
use crate::{
    model::{Result, Time, limits},
    pb::{
        GetIntentRequest, GetReviewRequest, GetReviewResponse, IntentView, ListQuestionsRequest, ListQuestionsResponse,
        QuestionState, RunState, Token,
    },
    rules::{
        checks::consent::Panel,
        life::{
            Call,
            authority::{self, Authority, Standing},
            required_facts, view,
        },
        state::{Scan, Tx, Wants, keys, queues},
    },
};

const LISTED_ARGUMENT_BYTES: usize = 4096;

/// Whether the call's question is open, is for this reviewer, and lacks their answer.
fn awaits(tx: &mut Tx, token: &Token, call: &Call) -> Result<bool> {
    let waits = call.intent.open_question().is_some_and(|question| {
        question.state_at(tx.now()) == QuestionState::Open && question.review_by(&token.principal).is_none()
    });
    Ok(waits
        && authority::standing(tx, token, call)? == Standing::Reviewer
        && call.run(tx)?.state() == RunState::Active)
}

impl ListQuestionsRequest {
    pub fn page_size(&self) -> usize {
        if self.limit == 0 { 50 } else { self.limit as usize }
    }

    /// The expiry and intent of the first `count` places after the cursor, in all the reviewer's inboxes together.
    fn places(&self, tx: &mut Tx, token: &Token, count: usize) -> Result<Vec<(Time, String)>> {
        let after = (!self.cursor.is_empty()).then(|| parse_cursor(&self.cursor)).transpose()?;
        // No intent has as many requirements, so this comes after each of its places.
        let after = after.map(|(due, intent)| (due, format!("waiting/{intent}/~")));
        let reviewer = tx.get(&keys::principal(&token.principal)).unwrap_or_default();
        let mut places = Vec::new();
        for role in reviewer.roles.iter().map(String::as_str).chain([""]) {
            let queue = queues::inbox(role, &reviewer.id);
            places.extend(tx.scan(&Scan { queue, after: after.clone(), limit: count, ..Scan::default() }));
        }
        places.sort_unstable();
        let intent = |key: String| key.split('/').nth(1).unwrap_or_default().to_owned();
        Ok(places.into_iter().take(count).map(|(due, key)| (due, intent(key))).collect())
    }

    fn listed(&self, tx: &mut Tx, token: &Token, intent_id: &str) -> Result<Option<IntentView>> {
        let call = Call::load(tx, intent_id)?;
        let run = call.run(tx)?;
        let has = |part: &str, texts: &[&str]| {
            part.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&part.to_lowercase()))
        };
        let wanted = has(&self.tool, &[&call.intent.consequence().tool])
            && has(&self.principal, &[&run.requester, &run.worker])
            && has(&self.resource, &[&call.intent.evaluated().resource, call.contract().destination()]);
        (wanted && awaits(tx, token, &call)?).then(|| view::brief(tx, &call, LISTED_ARGUMENT_BYTES)).transpose()
    }
}

impl Command for ListQuestionsRequest {
    type Output = ListQuestionsResponse;

    /// A page may be short, or even empty, and still have a cursor.
    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output> {
        let size = self.page_size();
        limits::at_most("limit", size, PAGE, "questions")?;
        for (field, text) in [("tool", &self.tool), ("principal", &self.principal), ("resource", &self.resource)] {
            limits::at_most(field, text.len(), limits::VALUE_BYTES, "bytes")?;
        }
        // Nearly all that is in a reviewer's inboxes is theirs to answer, so a first look needs little to spare.
        let reach = if self.cursor.is_empty() { size + 5 } else { PAGE };
        let mut places = self.places(tx, token, reach)?;
        let more = places.len() == reach;
        places.dedup();

        // Every intent is asked for before any error is given, so that one load fetches them all.
        let views: Vec<_> = places.iter().map(|(_, intent)| self.listed(tx, token, intent)).collect();
        let mut page = ListQuestionsResponse::default();
        for ((due, intent), view) in places.iter().zip(views) {
            let view = view?;
            if view.is_some() && page.intents.len() == size {
                return Ok(page);
            }
            page.intents.extend(view);
            page.cursor = format!("{}.{intent}", due.as_micros());
        }
        if !more {
            page.cursor.clear();
        }
        Ok(page)
    }
}

impl Command for GetReviewRequest {
    type Output = GetReviewResponse;

    fn wants(&self, token_id: &str, wants: &mut Wants) {
        GetIntentRequest { intent_id: self.intent_id.clone() }.wants(token_id, wants);
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<GetReviewResponse> {
        let intent = GetIntentRequest { intent_id: self.intent_id.clone() }.run(tx, token)?.intent;
        let call = Call::load(tx, &self.intent_id)?;
        let (run, question) = (call.run(tx)?, call.intent.question.clone().unwrap_or_default());
        let mut people = Authority::of(tx, &run);
        question.reviews.iter().for_each(|review| people.include(tx, &review.reviewer));
        let panel = Panel { intent: &call.intent, run: &run, chain: &people.chain, principals: &people.principals };

        let facts = required_facts(tx, &call);
        let unknown = call.intent.consequence().pins.iter().filter(|pin| {
            let Some(rule) = call.contract().facts.get(&pin.name) else { return true };
            !facts.iter().any(|it| it.source == rule.source && it.resource == pin.resource && rule.is_met_by(it))
        });
        Ok(GetReviewResponse {
            intent,
            may_answer: awaits(tx, token, &call)?,
            may_oversee: authority::require_overseer(tx, token, &call).is_ok(),
            confirmations: question
                .requirements
                .iter()
                .map(|need| panel.confirmations(&question, need) as u32)
                .collect(),
            editor: call.intent.editor.clone(),
            unknown_pins: unknown.map(|pin| pin.name.clone()).collect(),
            run: Some(run.clone()),
        })
    }
}
