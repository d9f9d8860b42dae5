//! A reviewer's pages.

use super::*;

const HOSTILE: &str = "<img src=x>\u{202e}";

#[tokio::test]
async fn fetching_pages_changes_nothing() {
    let shop = shop().await;
    let (visitor, intent) = (Visitor::reviewer(&shop).await, shop.prepare(json!({"amount": 5})).await);
    let (page, before) = (page_of(&intent), shop.log().await.len());
    for _ in 0..100 {
        visitor.get(&page).await.says(200, "Waiting for consent");
    }
    let answer = format!("{page}/answer?choice=CHOICE_CONFIRM&digest={}", intent.digest);
    for path in [&answer, &format!("{page}/revoke"), "/sign-out", "/switches/disable"] {
        assert_eq!(visitor.get(path).await.status, 405);
    }
    let editor = visitor.get(&format!("{page}/edit")).await;
    assert!(editor.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!((editor.header("cache-control"), shop.log().await.len()), ("no-store", before));
}

#[tokio::test]
async fn an_answer_needs_the_digest_that_was_shown_a_choice_and_a_part_in_the_call() {
    let shop = shop().await;
    let (visitor, intent) = (Visitor::reviewer(&shop).await, shop.prepare(json!({"amount": 5})).await);
    let (other, path) = (shop.prepare(json!({"amount": 6})).await, format!("{}/answer", page_of(&intent)));
    let stale = [("digest", other.digest.as_str()), ("choice", "CHOICE_CONFIRM"), ("note", "my words")];
    visitor.post(&path, &stale).await.says(400, "was not recorded").says(400, "my words");
    visitor.post(&path, &[("digest", &intent.digest)]).await.says(400, "must be CONFIRM or DECLINE");

    shop.person("eve", &[]).await;
    let stranger = Visitor::signed_in(&shop.url, &shop.token("eve", &[Grant::Reviewer]).await.secret).await;
    stranger.post(&path, &[("digest", &intent.digest), ("choice", "CHOICE_CONFIRM")]).await.says(403, "no part");
    let (run, watch) = (format!("/runs/{}", shop.run), format!("/changes?intent={}", intent.intent_id));
    for path in [&page_of(&intent), &run, &watch, &format!("/changes?run={}", shop.run), "/decisions", "/switches"] {
        stranger.get(path).await.says(403, "Not allowed");
    }
    assert_eq!(shop.state(&intent).await, IntentState::WaitingForConsent);
}

#[tokio::test]
async fn every_text_from_an_agent_stays_visible_text_and_no_configuration_value_appears() {
    let contract = json!({"resource": "args.order", "facts": {"base": {"source": "s", "pin": "PIN_KIND_REVISION"}}});
    let budgets = json!({"budgets": [{"name": "b", "measure": "MEASURE_CALLS", "limit": 9, "per": ["resource"]}]});
    let mut shop = Shop::open(World::new().await, contract, budgets).await;
    shop.run = shop.start(&shop.worker, message!("purpose": HOSTILE)).await;
    shop.observe(json!({"source": "s", "resource": HOSTILE, "revision": HOSTILE})).await;
    let mut proposal = shop.proposal(json!({"amount": 5, "order": HOSTILE, "note": {HOSTILE: [HOSTILE]}}));
    proposal.configuration.insert("password".to_owned(), "hunter2".to_owned());
    proposal.artifacts.push(message!("address": HOSTILE, "digest": HOSTILE));
    shop.propose(proposal.clone()).await.unwrap();
    let intent = shop.propose(proposal.clone()).await.unwrap();
    let answer = pb::AnswerRequest { note: HOSTILE.to_owned(), ..answer_request(&intent, Choice::Confirm) };
    ok(shop.reviewer.review().answer(answer).await);
    let allowed =
        shop.send(pb::FinalGateRequest { configuration: proposal.configuration, ..gate_request(&intent) }).await;
    let report = report_request(allowed.dispatch.as_ref().unwrap(), AttemptState::Unknown);
    ok(shop.worker.gate().report(pb::ReportRequest { note: HOSTILE.to_owned(), ..report }).await);
    let plea: pb::RequestBudgetRequest =
        message!("intentId": intent.intent_id, "budget": "b", "amount": 1, "note": HOSTILE);
    ok(shop.worker.gate().request_budget(plea).await);

    let token = shop.token("reviewer", &[Grant::Reviewer, Grant::Auditor, Grant::Admin]).await;
    let visitor = Visitor::signed_in(&shop.url, &token.secret).await;
    let (run, decision) = (format!("/runs/{}", shop.run), format!("/decisions/{}", allowed.verdict().decision_id));
    for path in ["/", &page_of(&intent), &format!("{}/edit", page_of(&intent)), &run, "/unknown", "/budgets", &decision]
    {
        let reply = visitor.get(path).await;
        reply.says(200, "&#60;img src=x&#62;");
        assert!(["<img", "\u{202e}", "hunter2"].iter().all(|raw| !reply.body.contains(raw)), "{path}: {}", reply.body);
    }
}

#[tokio::test]
async fn a_question_shows_whether_its_preconditions_hold_and_which_confirmations_count() {
    let facts = json!({"base": {"source": "git", "pin": "PIN_KIND_REVISION"}});
    let contract = json!({"facts": facts, "ask": {"role": "finance", "quorum": 2}});
    let shop = Shop::open(World::new().await, contract, json!({})).await;
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "r1"})).await;
    let (visitor, intent) = (Visitor::reviewer(&shop).await, shop.prepare(json!({"amount": 5})).await);
    shop.confirm(&shop.person("ana", &["finance"]).await, &intent).await;
    visitor.get(&page_of(&intent)).await.says(200, "Holds").says(200, "1 of 2").says(200, "is for someone else");
    shop.person("ana", &[]).await;
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "r2"})).await;
    visitor.get(&page_of(&intent)).await.says(200, "No longer holds").says(200, "0 of 2");
}

#[tokio::test]
async fn a_timeline_gives_honest_states_and_an_old_approval_as_history() {
    let shop = shop().await;
    let (visitor, path) = (Visitor::reviewer(&shop).await, format!("/runs/{}", shop.run));
    let intent = shop.approved(json!({"amount": 5})).await;
    visitor.get(&path).await.says(200, "reviewer confirmed").says(200, "The approval lasts until");
    shop.enqueue(&intent).await;
    visitor.get(&path).await.says(200, "Verifying permission");
    let dispatch = shop.claim().await.dispatches.remove(0);
    visitor.get(&path).await.says(200, "Executing").says(200, "History: the approval was used");
    shop.report(&dispatch, AttemptState::Unknown).await;
    visitor.get(&path).await.says(200, "Outcome unknown");

    let later = shop.prepare(json!({"amount": 6})).await;
    let not_before = Some(shop.now().await + finalgate::model::Span::seconds(600));
    ok(shop
        .reviewer
        .review()
        .answer(pb::AnswerRequest { not_before, ..answer_request(&later, Choice::Confirm) })
        .await);
    shop.gate(&later).await;
    visitor.get(&path).await.says(200, "Scheduled for recheck");

    let denied = shop.approved(json!({"amount": 7})).await;
    shop.publish("forbid (principal, action, resource);").await;
    shop.gate(&denied).await;
    let reply = visitor.get(&path).await;
    reply.says(200, "Policy forbids this call. Next:").says(200, "History: the approval no longer counts");
}

#[tokio::test]
async fn a_reviewer_sees_only_the_calls_of_a_run_that_were_asked_of_them() {
    let policy = format!(
        r#"{PERMIT_ALL} @ask("finance") forbid (principal, action, resource) when {{ context.args.amount > 9 }};"#
    );
    let shop = Shop::open(World::new().await, json!({}), json!({"policy": policy})).await;
    let finance = shop.person("ana", &["finance"]).await;
    let large = shop.prepare(json!({"amount": 10})).await;
    for _ in 0..160 {
        shop.prepare(json!({"amount": 1})).await;
    }
    let request: pb::GetTimelineRequest = message!("runId": shop.run);
    let calls = ok(finance.review().get_timeline(request.clone()).await).calls;
    assert_eq!(calls.iter().map(|call| &call.intent().intent_id).collect::<Vec<_>>(), [&large.intent_id]);
    let page = ok(shop.reviewer.review().get_timeline(request).await);
    assert_eq!((page.calls.len(), page.cursor.is_empty()), (150, false));
}

#[tokio::test]
async fn an_open_page_hears_of_changes_until_its_session_ends() {
    let shop = shop().await;
    let visitor = Visitor::reviewer(&shop).await;
    let mut stream = visitor.request("/changes").send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "data: changed\n\n");
    visitor.post("/sign-out", &[]).await;
    shop.prepare(json!({"amount": 5})).await;
    let ended = stream.chunk().await;
    assert!(matches!(&ended, Ok(None)) || ended.is_err_and(|error| !error.is_timeout()));
}
