//! Following the log, a run or an intent.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use finalgate::{Client, client::request_id, model::Error, pb::notice::Event};
use nix::sys::signal::Signal;
use tonic::Streaming;

use super::{
    desk::Desk,
    made::{Made, TENANT, entry},
};
use crate::{cli::shell::Server, gate::prelude::*, support::Process};

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_keeps_changing_replicas_sees_two_writers_entries_once_and_in_order() {
    let desk = Desk::after_calls(0).await;
    let other = Process::start(&desk).await;
    let write = async |worker: Client| {
        for amount in 0..60 {
            let request: pb::FinalGateRequest =
                message!("requestId": request_id(), "proposal": desk.proposal(json!({"amount": amount})));
            ok(worker.gate().final_gate(request).await);
        }
    };
    let writing = async {
        tokio::join!(write(desk.worker.clone()), write(other.client(&desk.tokens[1])));
        desk.disable(pb::SwitchScope::Tenant, "").await;
    };
    let read = async |filter: pb::Filter| {
        let (mut seen, mut from) = (Vec::<pb::Entry>::new(), Some(0));
        for auditor in [desk.auditor.clone(), other.client(&desk.tokens[3])].iter().cycle() {
            let mut stream = ok(auditor.audit().watch(pb::WatchRequest { filter: Some(filter.clone()), from }).await);
            for _ in 0..4 {
                let part = stream.message().await.unwrap().unwrap();
                seen.extend(part.entries);
                from = Some(part.next);
                if seen.last().is_some_and(|entry| entry.event().unwrap().kind() == pb::EntryKind::Switch) {
                    return seen;
                }
            }
        }
        unreachable!()
    };
    let filter = message!("kinds": ["ENTRY_KIND_DECISION", "ENTRY_KIND_SWITCH"]);
    let ((), all, some) = tokio::join!(writing, read(message!()), read(filter));
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.entry.clone().unwrap())), desk.log().await);
    assert_eq!(Vec::from_iter(some.iter().filter_map(pb::Entry::decision).cloned()), desk.decisions().await);

    let past = pb::WatchRequest { filter: None, from: Some(all.len() as u64 + 1) };
    assert_eq!(answer(desk.auditor.audit().watch(past).await).unwrap_err().field, "from");
}

#[tokio::test]
async fn a_follower_that_stops_reading_misses_nothing() {
    let mut made = Made::new().await;
    let tails = finalgate::audit::tail::Tails::new(made.log.clone());
    let odd = || finalgate::audit::filter::Selection::any_of(vec![(pb::Facet::Run, "1".into())]);
    let (mut slow, mut quick) =
        (tails.follow(TENANT, odd(), None).await.unwrap(), tails.follow(TENANT, odd(), None).await.unwrap());
    let deadline = tokio::time::Instant::now() + Duration::from_secs(90);
    // Each round is announced by itself, so there are more of them than are kept for a follower.
    for round in 0..40 {
        made.append(2, |seq| entry(&(seq % 2).to_string(), "")).await;
        assert_eq!(Vec::from_iter(quick.next(deadline).await.unwrap().iter().map(|it| it.seq)), [round * 2 + 1]);
    }
    let mut seen = Vec::new();
    while slow.position() < made.size {
        seen.extend(slow.next(deadline).await.unwrap().iter().map(|entry| entry.seq));
    }
    assert_eq!(seen, Vec::from_iter((1..80).step_by(2)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_gives_nothing_that_commits_after_its_token_is_revoked() {
    let desk = Desk::after_calls(0).await;
    let token = desk.token("auditor", &[Grant::Auditor]).await;
    let mut stream =
        ok(desk.auditor.with_token(&token.secret).unwrap().audit().watch(pb::WatchRequest::default()).await);
    assert_eq!(stream.message().await.unwrap().unwrap().entries, []);
    ok(desk.admin.admin().revoke_token(pb::RevokeTokenRequest { id: token.token.unwrap().id }).await);
    assert_eq!(Error::from(stream.message().await.unwrap_err()).reason, ErrorReason::Unauthenticated);
}

/// The notices up to and with the next about a kill switch.
async fn until_switch(stream: &mut Streaming<pb::WatchRunsResponse>) -> Vec<pb::Notice> {
    let mut notices = Vec::<pb::Notice>::new();
    while !matches!(notices.last(), Some(pb::Notice { event: Some(Event::Switch(_)), .. })) {
        notices.extend(stream.message().await.unwrap().unwrap().notices);
    }
    notices
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_hears_of_its_runs_and_of_kill_switches_and_of_nothing_private() {
    let policy = format!(
        r#"{PERMIT_ALL} @id("secret_rule") forbid (principal, action, resource) when {{ context.args.amount > 9 }};"#
    );
    let desk = Desk::open(json!({}), json!({"policy": policy})).await;
    let watch = async |worker: &Client, runs: &[&String]| {
        worker
            .audit()
            .watch_runs(pb::WatchRunsRequest { run_ids: runs.iter().copied().cloned().collect(), from: None })
            .await
    };
    let mut stream = ok(watch(&desk.worker, &[&desk.run]).await);
    desk.directory(message!("principals": [{"id": "other"}], "delegations": [{"grantor": "reviewer", "grantee": "other", "tools": ["*"]}])).await;
    let other = desk.client("other", &[Grant::Worker]).await;
    let others_run = desk.start(&other, message!()).await;
    let proposal = Some(pb::Proposal { run_id: others_run.clone(), ..desk.proposal(json!({"amount": 2})) });
    ok(other.gate().prepare(pb::PrepareRequest { proposal }).await);
    assert_eq!(refused(watch(&desk.worker, &[&desk.run, &others_run]).await), ErrorReason::NotEntitled);
    assert_eq!(refused(watch(&desk.reviewer, &[&desk.run]).await), ErrorReason::GrantMissing);

    let forbidden = desk.prepare(json!({"amount": 10})).await;
    let intent = desk.approved(json!({"amount": 1})).await;
    assert_eq!(ok(other.gate().final_gate(gate_request(&intent)).await).reasons(), [Reason::NotExecutor]);
    desk.report(&desk.allowed(&intent).await, AttemptState::Succeeded).await;
    let disable = async |scope: &str, name: &str| {
        let request: pb::DisableRequest = message!("scope": scope, "name": name, "note": "secret_note");
        ok(desk.admin.admin().disable(request).await);
    };
    disable("SWITCH_SCOPE_TOOL", "pay").await;

    let notices = until_switch(&mut stream).await;
    let told = serde_json::to_value(&notices).unwrap();
    let event = |it: &serde_json::Value| {
        let events = [&it["decision"]["outcome"], &it["question"], &it["attempt"], &it["switch"]["name"]];
        events.into_iter().find_map(|event| event.as_str()).unwrap().rsplit('_').next().unwrap().to_owned()
    };
    let events: Vec<_> = told.as_array().unwrap().iter().map(event).collect();
    assert_eq!(events, ["DENY", "PENDING", "OPEN", "CONFIRMED", "ALLOW", "ALLOW", "SUCCEEDED", "pay"]);
    assert!(!told.to_string().contains("secret") && !told.to_string().contains(&others_run));
    let Some(Event::Decision(denial)) = &notices[0].event else { panic!() };
    assert_eq!((&notices[0].intent_id, &denial.reasons), (&forbidden.intent_id, &forbidden.verdict().reasons));

    // Once its delegation is revoked it hears no more of the calls, and once the run is another's, nothing at all.
    desk.directory(message!("revoke": ["reviewer:worker"])).await;
    desk.gate(&forbidden).await;
    disable("SWITCH_SCOPE_TENANT", "").await;
    assert_eq!(until_switch(&mut stream).await.len(), 1);
    ok(desk
        .admin
        .gate()
        .handoff(pb::HandoffRequest { run_id: desk.run.clone(), delegation: "reviewer:other".into() })
        .await);
    assert_eq!(Error::from(stream.message().await.unwrap_err()).reason, ErrorReason::NotEntitled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_ends_with_whatever_settles_its_intent() {
    let desk = Desk::open(json!({}), json!({})).await;
    let other = desk.replica(&desk.keys).await;
    let wait = async |intent: &pb::PrepareResponse, meanwhile: std::pin::Pin<Box<dyn Future<Output = ()> + '_>>| {
        let request: pb::WaitIntentRequest = message!("intentId": intent.intent_id, "timeout": "90s");
        let mut audit = other.worker.audit();
        let mut waiting = Box::pin(audit.wait_intent(request));
        assert!(tokio::time::timeout(Duration::from_millis(150), &mut waiting).await.is_err(), "it didn't wait");
        let response = ok(tokio::join!(waiting, meanwhile).0);
        assert!(!response.timed_out);
        (response.intent.unwrap().state(), Vec::from_iter(response.reasons.iter().map(pb::Obstacle::reason)))
    };
    let exit = |intent: &pb::PrepareResponse| {
        desk.shell.run(&format!("wait {} --timeout 100ms", intent.intent_id)).code.unwrap()
    };

    let intent = desk.prepare(json!({"amount": 1})).await;
    assert_eq!(exit(&intent), 4);
    assert_eq!(
        wait(&intent, Box::pin(async { drop(desk.confirm(&desk.reviewer, &intent).await) })).await,
        (IntentState::Ready, vec![])
    );
    assert_eq!(exit(&intent), 0);
    desk.enqueue(&intent).await;
    let execute = async { _ = desk.report(&desk.claim().await.dispatches[0], AttemptState::Failed).await };
    assert_eq!(wait(&intent, Box::pin(execute)).await, (IntentState::Failed, vec![]));
    assert_eq!(exit(&intent), 1);

    // Nothing sweeps here, so no entry announces this one.
    let brief =
        pb::Proposal { answer_within: Some(Duration::from_secs(3).into()), ..desk.proposal(json!({"amount": 2})) };
    let intent = desk.propose(brief).await.unwrap();
    assert_eq!(wait(&intent, Box::pin(async {})).await, (IntentState::Denied, vec![]));
    assert_eq!(exit(&intent), 3);

    let intent = desk.prepare(json!({"amount": 3})).await;
    assert_eq!(
        wait(&intent, Box::pin(desk.disable(pb::SwitchScope::Connection, "default"))).await.1,
        [Reason::Disabled]
    );
    assert_eq!(exit(&intent), 3);
    desk.restore(pb::SwitchScope::Connection, "default").await;
    let intent = desk.prepare(json!({"amount": 4})).await;
    let cancel = async {
        drop(ok(desk
            .admin
            .gate()
            .end_run(pb::EndRunRequest { run_id: desk.run.clone(), ..message!("cancel": true) })
            .await))
    };
    assert_eq!(wait(&intent, Box::pin(cancel)).await.1, [Reason::RunCancelled]);

    desk.directory(message!("principals": [{"id": "stranger"}])).await;
    let request = pb::WaitIntentRequest { intent_id: intent.intent_id, timeout: None };
    assert_eq!(
        refused(desk.client("stranger", &[Grant::Worker]).await.audit().wait_intent(request).await),
        ErrorReason::NotEntitled
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_watch_command_rides_out_a_shutdown_and_a_crash_with_no_gap_or_repeat() {
    let desk = Desk::after_calls(0).await;
    let serve = |address: &str| {
        let shell = desk.shell.with("DATABASE_URL", desk.database_url()).with("FINALGATE_KEYS", &desk.keys);
        let mut server = Server::spawn(shell.command(&format!("serve --listen {address}")));
        (server.url(), server)
    };
    let (url, mut server) = serve("127.0.0.1:0");
    let shell = desk.shell.with("FINALGATE_URL", &url);
    let mut watcher = Server::spawn(shell.command("watch --from 0 --kind principal --limit 6 --json"));
    let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().skip(3);
    let mut next = || {
        serde_json::from_str::<serde_json::Value>(&lines.next().unwrap().unwrap()).unwrap()["entry"]["principal"]["id"]
            .clone()
    };
    assert_eq!(next(), "auditor");
    for (signal, id) in [(Signal::SIGTERM, "first"), (Signal::SIGKILL, "second")] {
        server.stop(signal);
        desk.person(id, &[]).await;
        server = serve(url.trim_start_matches("http://")).1;
        assert_eq!(next(), id);
    }
    assert!(watcher.0.wait().unwrap().success());

    let as_worker = shell.with("FINALGATE_TOKEN", &desk.tokens[1]);
    as_worker.run(&format!("watch --run {} --from 0 --limit 1", desk.run)).exits(0).says("active");
    as_worker.run("watch --tool pay").fails("needs the auditor grant");
}
