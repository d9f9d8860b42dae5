//! What a superuser, or whoever holds an export, can't do unnoticed.

use finalgate::{client::request_id, store::Store};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::{desk::Desk, made::tamper};
use crate::{cli::shell::Shell, gate::prelude::*};

const TABLES: [&str; 4] = ["log", "log_heads", "log_tiles", "tenants"];

fn back_up(name: &str) -> String {
    TABLES.map(|table| format!("create table {name}_{table} as table {table};")).concat()
}

fn restore(name: &str) -> String {
    TABLES.map(|table| format!("truncate {table}; insert into {table} table {name}_{table};")).concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_a_deletion_a_swap_and_a_truncation_in_sql_are_each_caught_live_and_in_an_export() {
    let mut desk = Desk::after_calls(10).await;
    let early = desk.shell.json("audit verify")["entries"].as_u64().unwrap();
    desk.tamper(&back_up("early")).await;
    for amount in 0..5 {
        desk.call(json!({"amount": amount})).await;
    }
    let (kept, offline) = (desk.path("kept").display().to_string(), desk.offline());
    let size = desk.shell.json(&format!("audit verify --save {kept}"))["entries"].as_u64().unwrap();
    assert_eq!(size as usize, desk.log().await.len());
    desk.tamper(&back_up("whole")).await;
    desk.sealer.shutdown().await;

    let swap = "update log set entry = other.entry from log other where (log.seq, other.seq) in ((12, 17), (17, 12))";
    for (damage, message) in [
        (
            "update log set entry = set_byte(entry, 40, get_byte(entry, 40) # 1) where seq in (14, 18)",
            "entry 14 was altered",
        ),
        ("update log set at = at + interval '1 microsecond' where seq = 3", "entry 3 was altered"),
        ("update log set at = 'infinity', entry = '\\xff' where seq = 0", "entry 0 was altered"),
        ("delete from log where seq = 15", "entry 15 was removed"),
        (swap, "entry 12 is out of order: entry 17 is in its place"),
        ("delete from log where seq >= 19; update tenants set log_size = 19", "entry 19 was removed"),
        ("truncate log", "entry 0 was removed"),
        (&restore("early"), &format!("cut short: it lacks entries {early} to {}", size - 1)),
    ] {
        desk.tamper(damage).await;
        desk.shell.run(&format!("audit verify --checkpoint {kept} --save {kept}")).exits(1).says(message);
        offline
            .feed(&format!("audit verify - --checkpoint {kept}"), desk.shell.ok("audit export"))
            .exits(1)
            .says(message);
        desk.tamper(&restore("whole")).await;
    }
    desk.shell.run(&format!("audit verify --checkpoint {kept}")).exits(0).says(&format!("Verified {size} entries"));

    desk.tamper(&restore("early")).await;
    desk.shell.run("audit verify").exits(0).says("rolled back would pass too");
    desk.shell.run(&format!("audit checkpoint --checkpoint {kept}")).fails("and a kept checkpoint has");
}

async fn calls(world: &World, shop: &Shop, count: u32) {
    for amount in 0..count {
        let request: pb::FinalGateRequest =
            message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": amount})));
        assert_eq!(ok(world.worker.gate().final_gate(request).await).outcome(), Outcome::Allow);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_seals_what_it_committed_and_not_what_that_has_since_become() {
    let shop = Shop::open(World::new().await, waived(), json!({})).await;
    calls(&shop, &shop, 10).await;
    tamper(&mut shop.sql().await, "update log set entry = '' where seq = 12").await;
    Desk::at(shop).shell.run("audit verify").exits(1).says("entry 12 was altered");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_does_not_seal_its_commits_once_the_database_has_lost_them() {
    for afterwards in [0, 2] {
        let shop = Shop::open(World::new().await, waived(), json!({})).await;
        tamper(&mut shop.sql().await, &back_up("early")).await;
        calls(&shop, &shop, 3).await;
        tamper(&mut shop.sql().await, &restore("early")).await;
        // Another gate's entries take exactly the places of the lost ones.
        calls(&shop.replica(&shop.keys).await, &shop, 3).await;
        calls(&shop, &shop, afterwards).await;
        let size = shop.log().await.len();
        Desk::at(shop).shell.run("audit verify").exits(0).says(&format!("Verified {size} entries"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn single_proofs_hold_as_the_log_grows_and_fail_once_it_is_rewritten() {
    let mut desk = Desk::after_calls(3).await;
    let kept = desk.write("kept", desk.shell.ok("audit checkpoint"));
    desk.call(json!({"amount": 9})).await;
    desk.shell.run(&format!("audit prove 11 --checkpoint {kept}")).exits(0).says("proved");
    desk.shell.run("audit prove 9999").fails("seq: must be below");

    desk.sealer.shutdown().await;
    desk.tamper("update log set entry = entry || '\\x0a0178' where seq = 11").await;
    desk.shell.run("audit prove 11").fails("entry 11 is not what the checkpoint signs");
    desk.tamper("truncate log_heads, log_tiles, log_index").await;
    let restarted = Desk::at(Shop { world: desk.replica(&desk.keys).await, run: String::new() });
    restarted.shell.ok("audit prove 11");
    restarted.shell.run(&format!("audit checkpoint --checkpoint {kept}")).fails("doesn't extend the kept checkpoint");
    restarted.shell.run(&format!("audit verify --checkpoint {kept}")).exits(1).says("and signed again");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_verifies_however_it_was_saved_and_not_once_its_meaning_changes() {
    let desk = Desk::after_calls(5).await;
    let (export, offline) = (desk.shell.ok("audit export"), desk.offline());
    let verify = |text: &str| offline.feed("audit verify -", text);
    let lines: Vec<_> = export.lines().collect();
    let with = |change: &dyn Fn(&mut Vec<&str>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        lines.join("\n")
    };
    let resaved = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap().to_string().replace('/', "\\/"));
    verify(&export).exits(0);
    verify(&format!("\u{feff}{}\r\n\r\n", Vec::from_iter(resaved).join("\r\n"))).exits(0);

    let allow = lines.iter().position(|line| line.contains("OUTCOME_ALLOW")).unwrap() - 2;
    verify(&export.replacen("OUTCOME_ALLOW", "OUTCOME_DENY", 1)).exits(1).says(&format!("entry {allow} was altered"));
    verify(&with(&|lines| _ = lines.remove(7))).exits(1).says("entry 5 was removed");
    verify(&with(&|lines| lines.swap(7, 9))).exits(1).says("entry 5 is out of order");
    verify(&with(&|lines| lines.push(lines[7]))).exits(1).says("numbered 5 was added");
    verify(&export[..export.len() - 9]).exits(1).says(&format!("line {} is not a line of an export", lines.len()));
    verify(&desk.shell.ok("audit export --kind decision")).fails("made with a filter");
    verify(&desk.shell.ok("audit export --format csv")).fails("Only JSON Lines");
    verify("").fails("is empty");

    Shell::new().feed("audit verify -", &export).fails("give --key");
    let stranger = Desk::after_calls(0).await.offline();
    stranger.feed("audit verify -", &export).fails("signed by none of the trusted keys");
    stranger
        .with("FINALGATE_URL", &desk.url)
        .with("FINALGATE_TOKEN", &desk.tokens[3])
        .run("audit verify")
        .fails("trusted keys");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_is_no_longer_sealed_does_not_pass() {
    let mut desk = Desk::after_calls(1).await;
    let sealed = desk.shell.json("audit verify")["entries"].clone();
    desk.sealer.shutdown().await;
    desk.person("late", &[]).await;
    desk.shell.run("audit verify").exits(1).says(&format!("failed to seal entries {sealed} to"));
}

async fn refuses(sql: &mut PgConnection, statement: &'static str) {
    let error = sql.execute(statement).await.expect_err(statement);
    assert_eq!(error.as_database_error().unwrap().code().unwrap(), "42501", "{statement}: {error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_role_can_change_the_log_and_the_gates_role_cannot_lift_that_guard() {
    let owners = World::new().await;
    let mut sql = owners.sql().await;
    let changes = ["update log set entry = ''", "delete from log", "truncate log"];
    for statement in changes {
        refuses(&mut sql, statement).await;
    }
    assert!(sql.execute("call grant_gate(current_user::text::regrole)").await.is_err());

    let role = format!("gate_{}", request_id());
    sql.execute(AssertSqlSafe(format!("create role {role} login password 'secret'; call grant_gate('{role}')")))
        .await
        .unwrap();
    let url = format!("postgres://{role}:secret@{}", owners.database_url().split_once('@').unwrap().1);
    sql.execute("set session_replication_role = replica; truncate log, state, tenants").await.unwrap();
    let desk = Desk::at(Shop::open(World::on(Store::connect(&url).await.unwrap()).await, json!({}), json!({})).await);
    let dispatch = desk.allowed(&desk.approved(json!({"amount": 1})).await).await;
    desk.report(&dispatch, AttemptState::Succeeded).await;
    desk.wait(3 * 24 * 3600).await;
    desk.sweep().await;
    desk.shell.ok("audit verify");
    desk.shell.run("audit replay").exits(0).says("3 of 3");

    let mut sql = PgConnection::connect(&url).await.unwrap();
    let ways_round = [
        "alter table log disable trigger log_is_append_only",
        "drop trigger log_is_append_only on log",
        "drop table log",
        "drop function refuse_to_rewrite_log cascade",
        "set session_replication_role = replica",
        "insert into log select * from log on conflict (tenant, seq) do update set entry = ''",
        "delete from log_heads",
    ];
    for statement in changes.into_iter().chain(ways_round) {
        refuses(&mut sql, statement).await;
    }
}
