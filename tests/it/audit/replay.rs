//! Deriving decisions again, under their own policy or another.

use std::{collections::BTreeSet, env, fs, path::Path};

use finalgate::pb::log_entry::Event;
use prost::Message;
use serde_json::Value;

use super::desk::Desk;
use crate::{cli::shell::text, configuration::shared_data::airline, gate::prelude::*};

fn policy(ask_over: u32, role: &str, forbid_over: u32) -> String {
    format!(
        r#"@id("all") {PERMIT_ALL}
        @id("large") @ask("{role}") forbid (principal, action, resource) when {{ context.args.amount > {ask_over} }};
        @id("limit") forbid (principal, action, resource) when {{ context.derived.twice > 2 * {forbid_over} }};"#
    )
}

/// Calls of 10, 60, 200 and 900 on a tool that has a derived value, a fact and a budget. The third is confirmed.
async fn busy_desk() -> (Desk, Vec<String>) {
    let contract = json!({
        "consent": "CONSENT_MODE_WAIVED",
        "derived": {"twice": {"expression": "args.amount * 2", "type": "VALUE_TYPE_LONG"}},
        "facts": {"account": {"source": "bank", "pin": "PIN_KIND_REVISION"}},
    });
    let budgets = json!([{"name": "calls", "measure": "MEASURE_CALLS", "limit": 3}]);
    let desk = Desk::open(contract, json!({"policy": policy(100, "manager", 500), "budgets": budgets})).await;
    desk.observe(json!({"source": "bank", "resource": "pay", "revision": "1"})).await;
    let (manager, mut intents) = (desk.person("maria", &["manager"]).await, Vec::new());
    for amount in [10, 60, 200, 900] {
        let intent = desk.prepare(json!({"amount": amount})).await;
        if intent.outcome() == Outcome::Pending {
            desk.confirm(&manager, &intent).await;
        }
        desk.enqueue(&intent).await;
        intents.push(intent.intent_id);
    }
    desk.observe(json!({"source": "bank", "resource": "pay", "revision": "2"})).await;
    assert_eq!(desk.claim().await.voided, 3);
    (desk, intents)
}

#[tokio::test(flavor = "multi_thread")]
async fn replay_agrees_with_every_stage_and_names_a_forged_record_or_an_altered_input() {
    let (desk, intents) = busy_desk().await;
    desk.publish(PERMIT_ALL).await;
    let decisions = desk.decisions().await.len();
    let clean = json!({"decisions": decisions, "erased": 0, "different": 0, "differences": []});
    assert_eq!(desk.shell.json("audit replay"), clean);
    assert_eq!(desk.shell.json(&format!("audit replay --intent {}", intents[3]))["decisions"], 2);

    let forbidden =
        |entry: &pb::LogEntry| matches!(&entry.event, Some(Event::Decision(it)) if it.outcome() == Outcome::Deny);
    let (seq, mut entry) = desk.log().await.into_iter().enumerate().find(|(_, entry)| forbidden(entry)).unwrap();
    let original = hex::encode(entry.encode_to_vec());
    let Some(Event::Decision(decision)) = &mut entry.event else { unreachable!() };
    (decision.outcome, decision.findings) = (Outcome::Allow.into(), Vec::new());
    let put = |bytes: &str| format!("update log set entry = '\\x{bytes}' where seq = {seq}");
    desk.tamper(&put(&hex::encode(entry.encode_to_vec()))).await;
    desk.shell
        .run("audit replay")
        .exits(1)
        .says(&format!("entry {seq}: recorded as allow, derived as deny (FORBIDDEN"));
    desk.tamper(&put("ff")).await;
    desk.shell.run("audit replay").exits(1).says(&format!("entry {seq}: the entry can't be read"));
    desk.tamper(&put(&original)).await;

    for (rows, change, message) in [
        (format!("arguments/{}", intents[0]), "'{\"amount\":11}'", "the stored arguments are not those"),
        ("policy/%".to_owned(), "value || '\\x0a00'", "its policy is missing or altered"),
        ("mapping/%".to_owned(), "value || '\\x1a0178'", "its mapping is missing or altered"),
    ] {
        desk.tamper(&format!("update state set value = {change} where key like '{rows}'")).await;
        desk.shell.run("audit replay").exits(1).says(message);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_diff_counts_each_call_once_by_tool_and_rule_and_shows_who_must_be_asked() {
    let (desk, intents) = busy_desk().await;
    let diff = |policy: &str| desk.shell.run(&format!("policy diff {} --json", desk.write("new.cedar", policy)));
    let flips = |policy: &str| {
        let report = diff(policy).exits(0).json();
        let flip = |it: &Value| {
            let call = intents.iter().position(|id| it["intentId"] == *id).unwrap();
            format!("{call}: {} > {} by {}", text(&it["from"]), text(&it["to"]), it["rules"][0])
        };
        let counted: u64 = report["groups"].as_array().unwrap().iter().map(|it| it["calls"].as_u64().unwrap()).sum();
        assert_eq!(report["flipped"], counted);
        report["flips"].as_array().unwrap().iter().map(flip).collect::<Vec<_>>()
    };
    let (manager, director) = ("ask 1 with the role manager", "ask 1 with the role director");
    assert_eq!(flips(&policy(100, "manager", 500)), [""; 0]);
    assert_eq!(
        flips(&policy(100, "manager", 50)),
        [r#"1: allow > deny by "limit""#.to_owned(), format!(r#"2: {manager} > deny by "limit""#)]
    );
    assert_eq!(
        flips(&policy(50, "director", 1000)),
        [
            format!(r#"1: allow > {director} by "large""#),
            format!(r#"2: {manager} > {director} by "large""#),
            format!(r#"3: deny > {director} by "limit""#),
        ]
    );
    assert_eq!(flips("")[0], r#"0: allow > deny by "all""#);
    diff(&policy(1, "a", 1).replace("args.amount", "args.amuont")).fails("new.cedar:2");
    assert_eq!(desk.log().await.iter().filter(|entry| matches!(entry.event, Some(Event::Applied(_)))).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_erasure_the_log_still_verifies_and_replay_says_what_it_could_not_check() {
    let contract = json!({"derived": {"note": {"expression": "string(args.note)", "type": "VALUE_TYPE_STRING"}}});
    let desk = Desk::open(contract, json!({"settings": {"retainArguments": "600s"}})).await;
    let mut intents = Vec::new();
    for _ in 0..2 {
        let intent = desk.approved(json!({"amount": 1, "note": "a private matter"})).await;
        let report = report_request(&desk.allowed(&intent).await, AttemptState::Succeeded);
        ok(desk.worker.gate().report(pb::ReportRequest { result: "a private result".into(), ..report }).await);
        intents.push(intent);
    }
    let kept = desk.write("kept", desk.shell.ok("audit checkpoint"));
    let explain = format!("explain {}", intents[0].intent_id);
    desk.shell.run(&explain).says("a private matter");

    ok(desk.admin.admin().erase(pb::EraseRequest { intent_id: intents[0].intent_id.clone() }).await);
    desk.shell.run("audit replay").exits(0).says("3 of 6").says("3 could not be checked, because their arguments");
    desk.shell.run(&explain).says("(erased)");
    desk.gate(&intents[0]).await;
    desk.shell.run("audit replay").exits(0).says("4 of 7");

    desk.wait(3600).await;
    desk.sweep().await;
    desk.shell.run("audit replay").exits(0).says("1 of 7");
    desk.shell.run(&format!("policy diff {}", desk.write("none.cedar", ""))).exits(0).says("6 could not be checked");
    desk.shell.ok(&format!("audit verify --checkpoint {kept}"));
    assert_eq!(desk.shell.json("audit count --kind erased")["counts"][0]["entries"], "2");
    let left = "select count(*) from (select entry from log union all select value from state) as stored (bytes) \
        where position('a private'::bytea in bytes) > 0";
    assert_eq!(sqlx::query_scalar::<_, i64>(left).fetch_one(&mut desk.sql().await).await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn arguments_too_large_for_one_message_are_all_replayed() {
    let desk = Desk::after_calls(2).await;
    for amount in 0..6 {
        desk.call(json!({"amount": amount, "note": "x".repeat(900_000)})).await;
    }
    let decisions = desk.decisions().await.len();
    desk.shell.run("audit replay").exits(0).says(&format!("{decisions} of {decisions}"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "reads FINALGATE_DATA"]
async fn shared_data_airline_traffic_verifies_replays_and_a_lower_passenger_limit_flips_exactly_its_bookings() {
    let desk = Desk::at(Shop { world: World::new().await, run: String::new() });
    let (_, allowed) = airline(&desk).await;
    assert_eq!(desk.shell.json("audit verify")["entries"], desk.log().await.len());
    desk.offline().feed("audit verify -", desk.shell.ok("audit export")).exits(0);
    let decisions = 2 * 1163 + 243;
    desk.shell.run("audit replay").exits(0).says(&format!("Replayed {decisions} of {decisions} decisions: 0 differ"));

    // The separate count reads the calls as the model typed them, and applies the airline's rules by itself.
    let calls =
        fs::read_to_string(Path::new(&env::var("FINALGATE_DATA").unwrap()).join("airline/calls.jsonl")).unwrap();
    let calls = calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let bookings = calls.filter(|call| call["tool"] == "book_reservation");
    let bookings: Vec<Value> = bookings.map(|call| serde_json::from_str(&text(&call["arguments"])).unwrap()).collect();
    let passengers = |booking: &Value| booking["passengers"].as_array().map_or(0, Vec::len);
    let paid_within_the_rules = |booking: &&Value| {
        let methods = booking["payment_methods"].as_array().unwrap();
        let uses = |kind| methods.iter().filter(|it| text(&it["payment_id"]).starts_with(kind)).count();
        uses("certificate") <= 1 && uses("credit_card") <= 1 && uses("gift_card") <= 3
    };
    let active = ok(desk.auditor.admin().get_configuration(pb::GetConfigurationRequest {}).await);
    let active = active.configuration.unwrap().policy.unwrap().text;
    for limit in [1, 2] {
        let too_many = |booking: &Value| (limit + 1..=5).contains(&passengers(booking));
        let expected = bookings.iter().filter(paid_within_the_rules).filter(|it| too_many(it)).count();
        let of_those = allowed.iter().filter(|(_, arguments)| {
            let arguments = serde_json::from_str::<Value>(arguments).unwrap();
            arguments["payment_methods"].is_array() && too_many(&arguments)
        });
        let lower = active.replace("passengers > 5", &format!("passengers > {limit}"));
        let report = desk.shell.json(&format!("policy diff {}", desk.write("lower.cedar", lower)));
        let flipped: Vec<_> = report["flips"].as_array().unwrap().iter().map(|it| text(&it["intentId"])).collect();
        assert!(expected > 0 && flipped.len() == expected, "{} flips, and {expected} bookings", flipped.len());
        assert_eq!(BTreeSet::from_iter(&flipped), of_those.map(|(id, _)| id).collect());
        assert_eq!(report["groups"].as_array().unwrap().len(), 1);
        assert_eq!(
            (&report["groups"][0]["tool"], &report["groups"][0]["to"]),
            (&json!("book_reservation"), &json!("deny"))
        );
        println!("a limit of {limit} flips {expected} bookings");
    }
}
