//! The guarantees under concurrency, on Postgres and with more than one gate process.

use std::time::Duration;

use finalgate::{Client, client::request_id, model::Span};
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use sqlx::{Connection, PgConnection};
use tokio::task::{JoinHandle, JoinSet};

use super::prelude::*;
use crate::support::Process;

async fn two_gates(shop: &Shop) -> ([Process; 2], [Client; 2]) {
    let gates: [Process; 2] = tokio::join!(Process::start(shop), Process::start(shop)).into();
    let workers = [0, 1].map(|index| gates[index].client(&shop.tokens[1]));
    (gates, workers)
}

fn spawn_gate(worker: &Client, request: pb::FinalGateRequest) -> JoinHandle<pb::FinalGateResponse> {
    let mut gate = worker.gate();
    tokio::spawn(async move { ok(gate.final_gate(request).await) })
}

/// How many of `requests`, sent at once and through the workers in turn, are allowed.
async fn allows(workers: &[Client], requests: impl Iterator<Item = pb::FinalGateRequest>) -> usize {
    let calls: Vec<_> =
        requests.zip(workers.iter().cycle()).map(|(request, worker)| spawn_gate(worker, request)).collect();
    let mut allowed = 0;
    for call in calls {
        allowed += usize::from(call.await.unwrap().outcome() == Outcome::Allow);
    }
    allowed
}

async fn count(shop: &Shop, query: &'static str) -> i64 {
    sqlx::query_scalar(query).fetch_one(&mut shop.sql().await).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn of_32_callers_on_two_gates_one_wins_each_of_200_receipts() {
    let budgets = json!({"budgets": [{"name": "all", "measure": "MEASURE_ATTEMPTS", "limit": 10_000}]});
    let shop = Shop::open(World::new().await, json!({"longestCall": "3600s"}), budgets).await;
    let (_gates, workers) = two_gates(&shop).await;
    for round in 0..200 {
        let intent = shop.approved(json!({"amount": round})).await;
        assert_eq!(allows(&workers, (0..32).map(|_| gate_request(&intent))).await, 1, "round {round}");
    }
    assert_eq!(count(&shop, "select count(*) from outbox").await, 200);
    assert_eq!(count(&shop, "select amount from state where key like 'counter/%'").await, 200);
    assert_eq!(count(&shop, "select max(seq) + 1 - count(*) from log").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fresh_budget_and_a_fresh_effect_key_are_never_overdrawn() {
    let contract = json!({"consent": "CONSENT_MODE_WAIVED", "effectKey": "args.order"});
    let budgets = json!({"budgets": [{"name": "three", "measure": "MEASURE_CALLS", "limit": 3, "per": ["run"]}]});
    let mut shop = Shop::open(World::new().await, contract, budgets).await;
    let (_gates, workers) = two_gates(&shop).await;
    for round in 0..40 {
        shop.run = shop.start(&shop.worker, message!()).await;
        let (orders, expected) = if round % 2 == 0 { (8, 3) } else { (1, 1) };
        let order = |call: u32| shop.proposal(json!({"amount": call, "order": format!("{round}/{}", call % orders)}));
        let requests = (0..8).map(|call| message!("requestId": request_id(), "proposal": order(call)));
        assert_eq!(allows(&workers, requests).await, expected, "round {round}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_charge_counts_whether_its_counter_was_made_moved_or_swept_while_it_waited() {
    let budgets = json!({"budgets": [{"name": "all", "measure": "MEASURE_CALLS", "limit": 100}]});
    let shop = Shop::open(World::new().await, waived(), budgets).await;
    let other = shop.replica(&shop.keys).await;
    let sweep = "delete from state where key like 'counter/%'; update tenants set version = version + 1";
    for (meanwhile, amount) in [("", 2), ("", 4), (sweep, 2)] {
        let (mut lock, mut calls) = (Lock::take(&shop).await, Vec::new());
        for (waiting, worker) in (1..).zip([&shop.worker, &other.worker]) {
            let proposal = shop.proposal(json!({"amount": 1}));
            calls.push(spawn_gate(worker, message!("requestId": request_id(), "proposal": proposal)));
            lock.until_waiting(waiting).await;
        }
        sqlx::raw_sql(meanwhile).execute(&mut shop.sql().await).await.unwrap();
        lock.release().await;
        for call in calls {
            assert_eq!(call.await.unwrap().outcome(), Outcome::Allow);
        }
        assert_eq!(count(&shop, "select amount from state where key like 'counter/%'").await, amount);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_that_commits_while_a_gate_waits_for_the_lock_always_denies() {
    let facts = json!({"facts": {"repo": {"source": "git", "pin": "PIN_KIND_REVISION"}}});
    let shop = Shop::open(World::new().await, facts, json!({})).await;
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "first"})).await;
    let (_gates, workers) = two_gates(&shop).await;
    for round in 0..25 {
        let intent = shop.approved(json!({"amount": round})).await;
        let mut lock = Lock::take(&shop).await;
        let revoke = async {
            match round % 5 {
                0 => shop.directory(message!("revoke": ["reviewer:worker"])).await,
                1 => shop.disable(pb::SwitchScope::Tenant, "").await,
                2 => shop.publish("forbid (principal, action, resource);").await,
                3 => {
                    shop.observe(json!({"source": "git", "resource": "pay", "revision": round.to_string()})).await;
                }
                _ => drop(ok(shop
                    .reviewer
                    .review()
                    .revoke_receipt(pb::RevokeReceiptRequest { intent_id: intent.intent_id.clone() })
                    .await)),
            }
        };
        let gate = async {
            lock.until_waiting(1).await;
            let call = spawn_gate(&workers[round % 2], gate_request(&intent));
            lock.until_waiting(2).await;
            lock.release().await;
            call.await.unwrap()
        };
        let expected = [
            Reason::DelegationRevoked,
            Reason::Disabled,
            Reason::NoPermit,
            Reason::RevisionChanged,
            Reason::ConsentRevoked,
        ];
        assert_eq!(tokio::join!(revoke, gate).1.reasons()[0], expected[round % 5]);
        match round % 5 {
            0 => shop.directory(message!("reinstate": ["reviewer:worker"])).await,
            1 => shop.restore(pb::SwitchScope::Tenant, "").await,
            _ => shop.publish(PERMIT_ALL).await,
        }
    }
    assert_eq!(count(&shop, "select count(*) from outbox").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_clock_is_read_after_the_wait_for_the_lock() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    // Once the clock has been moved on it stands still, so each limit falls only when the test moves it again.
    shop.wait(3600).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    ok(shop
        .reviewer
        .review()
        .answer(pb::AnswerRequest { valid_for: Some(Span::seconds(1)), ..answer_request(&intent, Choice::Confirm) })
        .await);
    let after_a_wait = async |request| {
        let mut lock = Lock::take(&shop).await;
        let call = spawn_gate(&shop.worker, request);
        lock.until_waiting(1).await;
        shop.advance(Span::micros(1_000_001)).await;
        lock.release().await;
        call.await.unwrap().reasons()
    };
    assert_eq!(after_a_wait(gate_request(&intent)).await, [Reason::ConsentExpired]);

    shop.configure(waived(), json!({})).await;
    let closes = finalgate::model::Time::seconds(shop.now().await.as_micros() / 1_000_000 + 1)
        .to_string()
        .replace("+00:00", "Z");
    shop.publish(&format!(r#"permit (principal, action, resource) when {{ context.now < datetime("{closes}") }};"#))
        .await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!((intent.outcome(), after_a_wait(gate_request(&intent)).await), (Outcome::Allow, vec![Reason::NoPermit]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_rests_on_a_confirmation_falls_with_it() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let other = Process::start(&shop).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    let mut lock = Lock::take(&shop).await;
    let (mut elsewhere, decline) = (other.client(&shop.tokens[2]).review(), answer_request(&intent, Choice::Decline));
    let declined = tokio::spawn(async move { ok(elsewhere.answer(decline).await) });
    lock.until_waiting(1).await;

    // Both are in the lane before its task first runs, so they share a batch.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (url, keys, tokens, requests) = (
        shop.database_url().to_owned(),
        shop.keys.clone(),
        shop.tokens.clone(),
        (answer_request(&intent, Choice::Confirm), gate_request(&intent)),
    );
    let batch = tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            use finalgate::service::{Caller, Operation, Service};
            let service = Service::new(
                finalgate::store::Store::connect(&url).await.unwrap(),
                finalgate::rules::Keys::parse(&keys).unwrap(),
            );
            let [worker, reviewer] = [1, 2].map(|index| Caller::parse(&tokens[index]).unwrap());
            tokio::join!(requests.0.perform(&service, &reviewer), requests.1.perform(&service, &worker))
        })
    });
    lock.until_waiting(2).await;
    lock.release().await;
    declined.await.unwrap();
    let (confirmed, gated) = batch.await.unwrap();
    assert_eq!(
        (confirmed.unwrap_err().reason, gated.unwrap().reasons()),
        (ErrorReason::QuestionClosed, vec![Reason::ConsentDeclined])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warm_gate_sees_a_role_revoked_through_another() {
    let shop = Shop::open(
        World::new().await,
        waived(),
        json!({"policy": r#"permit (principal in Role::"payer", action, resource);"#}),
    )
    .await;
    let warm = Process::start(&shop).await;
    let worker = warm.client(&shop.tokens[1]);
    for (roles, expected) in [(&["payer"][..], 4), (&[], 0)].repeat(2) {
        shop.person("reviewer", roles).await;
        let requests =
            (0..4).map(|call| message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": call}))));
        assert_eq!(allows(std::slice::from_ref(&worker), requests).await, expected);
    }
}

/// Such a gate remembers rows, sends no guards, and decides each batch on a commit that is still under way.
#[tokio::test(flavor = "multi_thread")]
async fn a_busy_gate_that_thinks_itself_alone_sees_what_another_commits() {
    let shop = Shop::open(World::new().await, waived(), json!({"settings": {"stopAfter": 0}})).await;
    let busy = shop.replica(&shop.keys).await;
    let request =
        |amount: usize| message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": amount})));
    // Each caller's outcomes, with whether the change had been acknowledged before the call was sent.
    let during = async |change: std::pin::Pin<Box<dyn Future<Output = ()> + '_>>| {
        let acknowledged = std::cell::Cell::new(false);
        let caller = async |caller: usize| {
            let (mut outcomes, mut afterwards) = (Vec::new(), 0);
            while afterwards < 2 {
                let after = acknowledged.get();
                outcomes.push((after, spawn_gate(&busy.worker, request(caller)).await.unwrap().outcome()));
                afterwards += usize::from(after);
            }
            outcomes
        };
        for amount in 0..20 {
            busy.worker
                .gate()
                .prepare(pb::PrepareRequest { proposal: Some(shop.proposal(json!({"amount": amount}))) })
                .await
                .unwrap();
        }
        let callers = join_all((0..24).map(caller));
        let changed = async {
            tokio::time::sleep(Duration::from_millis(60)).await;
            change.await;
            acknowledged.set(true);
        };
        tokio::join!(callers, changed).0.concat()
    };

    for _ in 0..3 {
        let outcomes = during(Box::pin(shop.directory(message!("revoke": ["reviewer:worker"])))).await;
        assert!(!outcomes.contains(&(true, Outcome::Allow)));
        let outcomes = during(Box::pin(shop.directory(message!("reinstate": ["reviewer:worker"])))).await;
        assert!(!outcomes.contains(&(true, Outcome::Deny)));
    }

    let budgets = json!([{"name": "few", "measure": "MEASURE_CALLS", "limit": 40}]);
    shop.configure(waived(), json!({"settings": {"stopAfter": 0}, "budgets": budgets})).await;
    let elsewhere = std::cell::Cell::new(0);
    let outcomes = during(Box::pin(async {
        elsewhere.set(allows(std::slice::from_ref(&shop.worker), (0..20).map(request)).await)
    }))
    .await;
    assert_eq!(outcomes.iter().filter(|(_, outcome)| *outcome == Outcome::Allow).count() + elsewhere.get(), 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overdue_question_ends_in_exactly_one_way_whoever_gets_there_first() {
    let mut shop = Shop::open(World::new().await, json!({"ask": {"expires": "10s"}}), json!({})).await;
    let (answering, sweeping) = (shop.replica(&shop.keys).await, shop.replica(&shop.keys).await);
    shop.wait(3600).await;
    let mut endings = std::collections::BTreeSet::new();
    for round in 0..18 {
        shop.run = shop.start(&shop.worker, message!("persisted": true)).await;
        let intent = shop.prepare(json!({"amount": 1})).await;
        let mut lock = Lock::take(&shop).await;
        // The answer is decided in time, and reaches the lock first; the question then falls due while it waits.
        let (mut review, confirm) = (answering.reviewer.review(), answer_request(&intent, Choice::Confirm));
        let answered = tokio::spawn(async move { review.answer(confirm).await });
        lock.until_waiting(1).await;
        shop.wait(11).await;
        let (mut swept, mut entered) = (None, None);
        for (waiting, sweep) in (2..).zip([round % 2 == 0, round % 2 == 1]) {
            let service = sweeping.service.clone();
            match sweep {
                true => swept = Some(tokio::spawn(async move { service.sweep("test").await.unwrap() })),
                false => entered = Some(spawn_gate(&shop.worker, gate_request(&intent))),
            }
            lock.until_waiting(waiting).await;
        }
        lock.release().await;
        swept.unwrap().await.unwrap();
        let reasons = entered.unwrap().await.unwrap().reasons();
        assert_eq!(refused(answered.await.unwrap()), ErrorReason::QuestionExpired);
        assert_eq!(shop.gate(&intent).await.reasons(), reasons);
        endings.insert(reasons);
    }
    assert_eq!(endings, [vec![Reason::RunCancelled, Reason::ConsentExpired], vec![Reason::ConsentExpired]].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_decision_that_a_client_received_survives_killing_the_gate() {
    let shop = Shop::open(World::new().await, waived(), json!({})).await;
    let mut gate = Process::start(&shop).await;
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    for caller in 0..32 {
        let (mut worker, sender, proposal) =
            (gate.client(&shop.tokens[1]).gate(), sender.clone(), shop.proposal(json!({"amount": caller})));
        tokio::spawn(async move {
            let request = || pb::FinalGateRequest {
                request_id: request_id(),
                proposal: Some(proposal.clone()),
                ..Default::default()
            };
            while let Ok(response) = worker.final_gate(request()).await {
                sender.send(response.into_inner().decision.unwrap().decision_id).unwrap();
            }
        });
    }
    drop(sender);
    let mut ids = Vec::new();
    while let Some(id) = received.recv().await {
        ids.push(id);
        if ids.len() == 300 {
            gate.child.kill().await.unwrap();
        }
    }
    let stored: std::collections::HashSet<_> = shop.decisions().await.into_iter().map(|decision| decision.id).collect();
    assert!(ids.len() >= 300 && ids.iter().all(|id| stored.contains(id)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_whose_client_hangs_up_is_done_wholly_or_not_at_all_and_a_retry_finds_which() {
    let budgets = json!({"budgets": [{"name": "all", "measure": "MEASURE_ATTEMPTS", "limit": 1000}]});
    let shop =
        Shop::open(World::new().await, json!({"consent": "CONSENT_MODE_WAIVED", "startWithin": "600s"}), budgets).await;
    let (mut random, mut calls) = (StdRng::seed_from_u64(7), JoinSet::new());
    for amount in 0..120 {
        let request: pb::FinalGateRequest =
            message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": amount})));
        let (mut gate, patience) = (shop.worker.gate(), Duration::from_micros(random.random_range(0..150_000)));
        calls.spawn(async move {
            let _ = tokio::time::timeout(patience, gate.final_gate(request.clone())).await;
            ok(gate.final_gate(request).await).dispatch.unwrap().attempt
        });
    }
    assert_eq!(calls.join_all().await, [1; 120]);
    assert_eq!(count(&shop, "select count(*) from outbox").await, 120);
    assert_eq!(count(&shop, "select amount from state where key like 'counter/%'").await, 120);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_is_cut_off_gives_no_allow_and_the_gate_recovers() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let request = gate_request(&shop.approved(json!({"amount": 1})).await);
    let mut lock = Lock::take(&shop).await;
    let (mut gate, cut) = (shop.worker.gate(), request.clone());
    let call = tokio::spawn(async move { gate.final_gate(cut).await });
    lock.until_waiting(1).await;
    let cut_off = "select count(pg_terminate_backend(pid, 5000)) from pg_stat_activity where datname = current_database() and application_name = 'finalgate'";
    assert!(count(&shop, cut_off).await > 0);
    assert_eq!(refused(call.await.unwrap()), ErrorReason::Unavailable);
    lock.release().await;
    assert_eq!(shop.send(request).await.dispatch.unwrap().attempt, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_holder_that_has_stalled_is_terminated() {
    let shop = Shop::open(World::new().await, waived(), json!({})).await;
    let mut frozen = shop.sql().await;
    sqlx::raw_sql("begin; select pg_advisory_xact_lock(hashtextextended('finalgate/test', 0))")
        .execute(&mut frozen)
        .await
        .unwrap();
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
    assert!(frozen.ping().await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gate_sets_its_own_isolation_and_durability() {
    let url = crate::support::postgres().create_database().unwrap();
    let lax = "do $$ begin
        execute format('alter database %I set default_transaction_isolation = serializable', current_database());
        execute format('alter database %I set synchronous_commit = off', current_database());
    end $$";
    sqlx::raw_sql(lax).execute(&mut PgConnection::connect(&url).await.unwrap()).await.unwrap();
    let shop =
        Shop::open(World::on(finalgate::store::Store::connect(&url).await.unwrap()).await, waived(), json!({})).await;
    let watch = "alter table log add durable text default current_setting('synchronous_commit')";
    sqlx::raw_sql(watch).execute(&mut shop.sql().await).await.unwrap();
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
    assert_eq!(count(&shop, "select count(*) from log where durable = 'on'").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_the_database_refuses_fails_alone() {
    let shop = Shop::open(World::new().await, waived(), json!({})).await;
    let refuse = "alter table state add check (position('poison' in value) = 0)";
    sqlx::raw_sql(refuse).execute(&mut shop.sql().await).await.unwrap();
    let mut calls = JoinSet::new();
    for call in 0..40 {
        let proposal = Some(shop.proposal(json!({"amount": call, "note": if call == 20 { "poison" } else { "fine" }})));
        let mut gate = shop.worker.gate();
        calls.spawn(async move {
            answer(gate.prepare(pb::PrepareRequest { proposal }).await).err().map(|error| (call, error.reason))
        });
    }
    assert_eq!(calls.join_all().await.into_iter().flatten().collect::<Vec<_>>(), [(20, ErrorReason::Internal)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn adapters_that_collide_on_two_gates_claim_every_row_exactly_once() {
    let contract = json!({"consent": "CONSENT_MODE_WAIVED", "longestCall": "3600s"});
    let shop = Shop::open(World::new().await, contract, json!({})).await;
    let other = shop.replica(&shop.keys).await;
    for amount in 0..150 {
        shop.worker.enqueue(shop.proposal(json!({"amount": amount}))).await.unwrap();
    }
    // An empty answer must mean an empty outbox, whatever part of it a gate keeps to.
    let drain = async |worker: &Client| {
        let (request, mut taken): (pb::ClaimRequest, _) = (message!("connection": "default", "limit": 3), Vec::new());
        loop {
            let claimed = worker.send(&request, |it| async { worker.gate().claim(it).await }).await.unwrap();
            if claimed.dispatches.is_empty() {
                return taken;
            }
            taken.extend(claimed.dispatches.into_iter().map(|dispatch| dispatch.intent_id));
        }
    };
    let taken = join_all([&shop.worker, &other.worker].repeat(2).into_iter().map(drain)).await.concat();
    assert_eq!((taken.len(), std::collections::BTreeSet::from_iter(taken).len()), (150, 150));
}

#[tokio::test]
async fn no_claim_comes_back_short_while_rows_wait_however_many_share_its_batch() {
    use finalgate::service::{Caller, Operation};
    let shop = Shop::open(World::in_memory().await, waived(), json!({})).await;
    join_all((0..1150).map(|amount| shop.worker.enqueue(shop.proposal(json!({"amount": amount}))))).await;
    let (adapter, claim): (_, pb::ClaimRequest) =
        (Caller::parse(&shop.tokens[1]).unwrap(), message!("connection": "default", "limit": 100));
    let claims = join_all((0..12).map(|_| claim.clone().perform(&shop.service, &adapter))).await;
    let taken = Vec::from_iter(claims.into_iter().map(|claimed| claimed.unwrap().dispatches.len()));
    assert_eq!(taken, [[100; 11].as_slice(), &[50]].concat());
}
