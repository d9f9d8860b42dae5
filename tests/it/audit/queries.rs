//! Lists, counts, traces, explanations and exports of real traffic.

use finalgate::{grpc, model::Error, service::Founding};
use serde_json::Value;
use sqlx::Executor;

use super::desk::Desk;
use crate::{cli::shell::text, gate::prelude::*, support::postgres};

const POLICY: &str = r#"@id("all") permit (principal, action, resource);
@id("limit") forbid (principal, action, resource) when { context.args.amount > 100 };"#;

/// One call that is confirmed and succeeds, one that is forbidden, and one that is declined.
async fn three_calls() -> (Desk, [pb::PrepareResponse; 3]) {
    let desk =
        Desk::open(json!({"resource": "args.order", "ask": {"role": "manager"}}), json!({"policy": POLICY})).await;
    let (maria, omar) = (desk.person("maria", &["manager"]).await, desk.person("omar", &["manager"]).await);
    let paid = desk.prepare(json!({"amount": 5, "order": "o1"})).await;
    desk.confirm(&maria, &paid).await;
    desk.report(&desk.allowed(&paid).await, AttemptState::Succeeded).await;
    let forbidden = desk.prepare(json!({"amount": 500, "order": "o2"})).await;
    let declined = desk.prepare(json!({"amount": 7, "order": "o3"})).await;
    ok(omar.review().answer(answer_request(&declined, Choice::Decline)).await);
    (desk, [paid, forbidden, declined])
}

/// Each entry's kind, or for a decision its outcome, oldest first.
fn listed(desk: &Desk, filters: &str) -> String {
    let page = desk.shell.json(&format!("audit list --oldest-first {filters}"));
    let name = |entry: &Value| match entry["entry"]["decision"]["outcome"].as_str() {
        Some(outcome) => outcome.trim_start_matches("OUTCOME_").to_lowercase(),
        None => {
            let mut fields = entry["entry"].as_object().unwrap().keys();
            fields.find(|key| !["actor", "runId", "intentId"].contains(&key.as_str())).unwrap().clone()
        }
    };
    page["entries"].as_array().into_iter().flatten().map(name).collect::<Vec<_>>().join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn each_filter_finds_its_entries() {
    let (desk, [paid, forbidden, _]) = three_calls().await;
    desk.shell.ok("audit checkpoint");
    let (verdict, decisions) = (forbidden.verdict(), "pending allow allow deny pending deny");
    let denied_at = text(&desk.shell.json("audit list --reason forbidden")["entries"][0]["at"]);
    for (filters, expected) in [
        (format!("--intent {}", paid.intent_id), "pending question question allow allow attempt"),
        (format!("--decision {}", verdict.decision_id), "deny"),
        (format!("--run {} --kind decision", desk.run), decisions),
        (format!("--run {} --kind run,attempt", desk.run), "run attempt"),
        (format!("--policy-revision {} --kind decision", verdict.policy_revision), decisions),
        ("--principal reviewer --kind decision".into(), decisions),
        ("--principal omar".into(), "principal token question deny"),
        ("--reviewer maria".into(), "question allow allow"),
        ("--tool pay --stage gate".into(), "allow"),
        ("--tool other".into(), ""),
        ("--resource o2 --resource o3".into(), "deny pending deny"),
        ("--outcome deny".into(), "deny deny"),
        ("--reason CONSENT_DECLINED".into(), "deny"),
        ("--rule limit".into(), "deny"),
        ("--record principal/maria".into(), "principal"),
        (format!("--kind decision --since {denied_at}"), "deny pending deny"),
        (format!("--kind decision --until {denied_at}"), "pending allow allow"),
        ("--kind decision --since 1h --until 2999-01-01".into(), decisions),
        ("--until 1h".into(), ""),
    ] {
        assert_eq!(listed(&desk, &filters), expected, "{filters}");
    }
    let counts = desk.shell.json("audit count --kind decision --by outcome,reviewer");
    let groups = [("ALLOW", "maria", 2), ("DENY", "", 1), ("DENY", "omar", 1), ("PENDING", "", 2)];
    let count = |(outcome, who, n): (_, _, u32)| json!({"values": [format!("OUTCOME_{outcome}"), who], "entries": n.to_string()});
    assert_eq!(counts["counts"], json!(groups.map(count)));
    desk.shell.run("audit count --by day").says(&denied_at[..10]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_holds_its_place_while_the_log_grows_and_on_another_replica() {
    let desk = Desk::after_calls(6).await;
    let (size, replica) = (desk.log().await.len() as u64, desk.replica(&desk.keys).await);
    let (mut request, mut seen): (pb::ListEntriesRequest, _) = (message!("limit": 4, "newestFirst": true), Vec::new());
    for gate in [&desk.auditor, &replica.auditor].into_iter().cycle() {
        let page = ok(gate.audit().list_entries(request.clone()).await);
        seen.extend(page.entries.iter().map(|entry| entry.seq));
        desk.call(json!({"amount": 1})).await;
        request.cursor = page.cursor;
        if request.cursor.is_empty() {
            break;
        }
    }
    assert_eq!(seen, Vec::from_iter((0..size).rev()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_names_its_field_and_cause() {
    let desk = Desk::after_calls(1).await;
    let cursor = ok(desk.auditor.audit().list_entries(pb::ListEntriesRequest { limit: 1, ..message!() }).await).cursor;
    let filter = |filter: Value| json!({ "filter": filter });
    for (method, request, cause) in [
        ("ListEntries", json!({"cursor": "page 2"}), "cursor: is not a cursor"),
        ("ListEntries", json!({"cursor": cursor, "newestFirst": true}), "cursor: belongs to another"),
        ("ListEntries", json!({"cursor": cursor, "filter": {"tools": ["pay"]}}), "cursor: belongs to another"),
        ("ListEntries", json!({"limit": 1001}), "limit: has 1001 entries"),
        ("ListEntries", filter(json!({"outcomes": [0]})), "filter.outcomes[0]: 0 is not"),
        ("ListEntries", filter(json!({"reasons": [801, 7]})), "filter.reasons[1]: 7 is not"),
        ("ListEntries", filter(json!({"tools": [""]})), "filter.tools[0]: is required"),
        ("ListEntries", filter(json!({"runs": ["a\u{0}b"]})), "filter.runs[0]: has a control character"),
        ("ListEntries", filter(json!({"intents": ["01a2"]})), "filter.intents[0]: must be 32"),
        ("ListEntries", filter(json!({"runs": vec!["r"; 200], "tools": vec!["t"; 57]})), "filter: has 257 values"),
        (
            "ListEntries",
            filter(json!({"since": "2030-01-02T00:00:00Z", "until": "2030-01-01T00:00:00Z"})),
            "filter.until",
        ),
        ("CountEntries", json!({"by": ["FACET_TOOL", "FACET_TOOL"]}), "by[1]: repeats"),
        ("CountEntries", json!({"by": [0]}), "by[0]: is not a facet"),
        ("Explain", json!({"id": "latest"}), "id: must be 32"),
        ("Explain", json!({"id": u64::MAX.to_string()}), "there is no decision"),
        ("GetRevision", json!({}), "revision: is required"),
        ("ProveInclusion", json!({"seq": "5", "treeSize": u64::MAX.to_string()}), "tree_size: is past"),
        ("ProveConsistency", json!({"treeSize": "1"}), "old_size: must be from 1"),
        ("WaitIntent", json!({"intentId": "x", "timeout": "3601s"}), "timeout: is longer"),
    ] {
        desk.shell.with("FINALGATE_TOKEN", &desk.tokens[3]).call(method, request).fails(cause);
    }
    desk.shell.run("audit list --since 9999-01-01").exits(0).says("No entry matches");
    desk.shell.run("audit trace nothing").fails("there is no run");
    assert!(desk.shell.run("audit list --outcome allowed").exits(2).stderr.contains("allow, deny, pending"));
    assert!(desk.shell.run("audit list --since 2030-01-31T09:00").exits(2).stderr.contains("with its offset"));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_auditor_reads_the_log_and_only_its_own_tenants() {
    let (desk, [paid, ..]) = three_calls().await;
    let all_others = [Grant::Worker, Grant::Adapter, Grant::Reviewer, Grant::Source, Grant::Directory, Grant::Admin];
    let mut audit = desk.client("worker", &all_others).await.audit();
    macro_rules! refusals {
        ($($method:ident($request:ident)),*) => {[$(refused(audit.$method(pb::$request::default()).await)),*]};
    }
    let refusals = refusals!(
        list_entries(ListEntriesRequest),
        count_entries(CountEntriesRequest),
        trace_run(TraceRunRequest),
        explain(ExplainRequest),
        watch(WatchRequest),
        read_log(ReadLogRequest),
        get_arguments(GetArgumentsRequest),
        get_revision(GetRevisionRequest),
        get_checkpoint(GetCheckpointRequest),
        prove_inclusion(ProveInclusionRequest),
        prove_consistency(ProveConsistencyRequest)
    );
    assert_eq!(refusals, [ErrorReason::GrantMissing; 11]);

    let others = desk.service.create_tenant(Founding::dev("other")).await.unwrap();
    let other = desk.shell.with("FINALGATE_TOKEN", &others[3]);
    other.run("audit verify").exits(0).says("Verified 9 entries of finalgate/other");
    other.run("audit list --tool pay").says("No entry matches");
    other.run(&format!("explain {}", paid.intent_id)).fails("there is no decision");
    assert_eq!(other.call("GetArguments", json!({"intentIds": [paid.intent_id]})).json(), json!({"arguments": [{}]}));
    other
        .run(&format!("audit verify --checkpoint {}", desk.write("kept", desk.shell.ok("audit checkpoint"))))
        .fails("trusted");
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_shows_the_rules_of_the_time_and_who_consented() {
    let (desk, [paid, forbidden, _]) = three_calls().await;
    desk.publish(PERMIT_ALL).await;
    let explained = desk.shell.run(&format!("explain {}", forbidden.verdict().decision_id)).exits(0);
    let explained = explained.says("forbidden by limit").says("context.args.amount > 100").says(r#""amount":500"#);
    let seq = explained.stdout.split_once("(entry ").unwrap().1.split_once(')').unwrap().0;
    assert_eq!(desk.shell.ok(&format!("explain {seq}")), explained.stdout);
    desk.shell
        .run(&format!("explain {}", paid.intent_id))
        .says("allow at gate")
        .says("confirm by maria")
        .says("maria active (manager)");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_has_the_runs_own_entries_and_the_changes_that_bear_on_it() {
    let contract =
        json!({"resource": "args.order", "facts": {"order": {"source": "shop", "pin": "PIN_KIND_REVISION"}}});
    let desk = Desk::open(contract, json!({})).await;
    let observe = async |order: &str, revision: &str| {
        desk.observe(json!({"source": "shop", "resource": order, "revision": revision})).await
    };
    observe("o1", "1").await;
    let intent = desk.approved(json!({"amount": 5, "order": "o1"})).await;
    let unrelated = desk.start(&desk.worker, message!()).await;
    observe("o2", "1").await;
    desk.person("stranger", &[]).await;
    observe("o1", "2").await;
    desk.directory(message!("revoke": ["reviewer:worker"])).await;
    desk.disable(pb::SwitchScope::Tool, "pay").await;
    desk.gate(&intent).await;
    ok(desk.admin.gate().end_run(pb::EndRunRequest { run_id: desk.run.clone(), ..message!("cancel": true) }).await);
    observe("o1", "3").await;

    let trace = desk.shell.ok(&format!("audit trace {}", desk.run));
    let steps = [
        "active: worker for reviewer",
        r#"o1 at "1""#,
        "pending at prepare",
        "question open",
        "question confirmed",
        "allow at answer",
        r#"o1 at "2""#,
        "delegation reviewer:worker revoked",
        "tool pay disabled",
        "deny at gate",
        "cancelled",
    ];
    assert!(trace.lines().count() == steps.len() && !trace.contains(&unrelated), "{trace}");
    trace.lines().zip(steps).for_each(|(line, step)| assert!(line.contains(step), "{step}:\n{trace}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_people_wrote_stays_text_in_a_spreadsheet_and_a_terminal() {
    let desk = Desk::open(json!({"resource": "args.order"}), json!({})).await;
    for order in ["=1+1", " @SUM(A1)", "-2", "+3", "a;=4", "b,\"=5", "＝6", "café \u{202e}"] {
        let intent = desk.prepare(json!({"amount": 1, "order": order})).await;
        let note = "no\r\n=7\t=8\u{1b}[2J".to_owned();
        ok(desk.reviewer.review().answer(pb::AnswerRequest { note, ..answer_request(&intent, Choice::Decline) }).await);
    }
    let export = desk.shell.ok("audit export --format csv");
    let rows: Vec<_> = csv::Reader::from_reader(export.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), desk.log().await.len());
    assert!(rows.iter().any(|row| &row[11] == "'=1+1") && rows.iter().any(|row| row[11].starts_with("café")));
    for cell in export.split([',', ';', '\t', '\n']) {
        assert!(!cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝']), "{cell}");
    }
    for line in ["audit list", "audit list --json", "audit count --by resource", &format!("audit trace {}", desk.run)] {
        assert!(!desk.shell.ok(line).contains(['\u{1b}', '\r', '\u{202e}']), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_go_to_the_audit_database_and_stalled_ones_dont_hold_up_the_gate() {
    let desk = Desk::after_calls(2).await;
    // A database that lags by everything stands for the replica.
    let lagging = postgres().create_database().unwrap();
    finalgate::store::Store::connect(&lagging).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let auditor =
        finalgate::Client::new(&format!("http://{}", listener.local_addr().unwrap()), &desk.tokens[3]).unwrap();
    tokio::spawn(grpc::serve(
        desk.service.clone().with_audit_database(&lagging).unwrap(),
        listener,
        Default::default(),
    ));
    assert_eq!(ok(auditor.audit().list_entries(pb::ListEntriesRequest::default()).await).entries, []);
    let mut watch = ok(auditor.audit().watch(pb::WatchRequest::default()).await);
    assert_eq!(watch.message().await.unwrap().unwrap().next as usize, desk.log().await.len());

    let mut blocker = desk.sql().await;
    blocker.execute("begin; lock table log_heads").await.unwrap();
    let list = |_| {
        let mut audit = desk.auditor.audit();
        tokio::spawn(async move { audit.list_entries(pb::ListEntriesRequest::default()).await.map_err(Error::from) })
    };
    let lists: Vec<_> = (0..40).map(list).collect();
    let waiting = "select count(*) from pg_locks where not granted and relation = 'log_heads'::regclass";
    while sqlx::query_scalar::<_, i64>(waiting).fetch_one(&mut blocker).await.unwrap() < 4 {}
    assert_eq!(desk.call(json!({"amount": 3})).await.outcome(), Outcome::Allow);
    assert!(!lists.iter().any(|list| list.is_finished()));
    blocker.execute("commit").await.unwrap();
    for list in lists {
        assert!(!list.await.unwrap().unwrap().get_ref().entries.is_empty());
    }
}
