//! Migrations, roles, TLS, standbys, failovers and backups.

use std::os::unix::fs::PermissionsExt;

use finalgate::store::Store;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::task::block_in_place;

use super::{pki::Authority, *};
use crate::support::{
    node::Node,
    postgres,
    switchboard::{Cut, Switchboard},
};

async fn shop_at(url: &str, contract: Value) -> Shop {
    Shop::open(World::on(Store::connect(url).await.unwrap()).await, contract, json!({})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_can_migrate_at_once_and_none_takes_a_newer_schema() {
    let url = postgres().create_database().unwrap();
    let shell = Shell::new().with("DATABASE_URL", &url).with("FINALGATE_KEYS", finalgate::service::generate_key());
    let racing = Vec::from_iter((0..6).map(|_| shell.command("migrate").stdout(Stdio::null()).spawn().unwrap()));
    assert!(racing.into_iter().all(|mut replica| replica.wait().unwrap().success()));

    let mut sql = PgConnection::connect(&url).await.unwrap();
    sql.execute("insert into _sqlx_migrations values (9999, 'later', now(), true, '', 0)").await.unwrap();
    for command in ["migrate", "serve --listen 127.0.0.1:0"] {
        shell.run(command).fails("the database has schema 9999");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_runs_under_the_role_that_migrate_sets_up() {
    let (owner, role) = (postgres().create_database().unwrap(), format!("Gate {}", request_id()));
    let create = AssertSqlSafe(format!(r#"create role "{role}" login password 'secret'"#));
    PgConnection::connect(&owner).await.unwrap().execute(create).await.unwrap();
    let url = format!("postgres://{}:secret@{}", role.replace(' ', "%20"), owner.split_once('@').unwrap().1);
    Shell::new().with("DATABASE_URL", &url).run("tenant create acme").fails("`finalgate migrate`");
    let as_owner = Shell::new().with("DATABASE_URL", &owner);
    as_owner.run("migrate --grant finalgate").fails("the powers of an owner");
    assert!(as_owner.command("migrate --grant").arg(&role).output().unwrap().status.success());

    let shop = shop_at(&url, waived()).await;
    let gate = Served::start(&deployment(&shop), "");
    assert_eq!(ok(gate.client(&shop.tokens[1]).gate().final_gate(pay(&shop, 1)).await).outcome(), Outcome::Allow);
    assert_eq!(gate.metric("database_up").await, 1.0);
    deployment(&shop).ok("recover --yes");
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_is_reached_over_tls_and_must_have_the_right_certificate() {
    let (node, authority) = (Node::new(), Authority::new());
    let home = node.dir.path().join("cluster/data");
    for (file, name) in authority.issue("127.0.0.1").iter().zip(["server.crt", "server.key"]) {
        fs::copy(file, home.join(name)).unwrap();
        fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    node.hand_over(&home);
    let trusting =
        |it: &Authority| node.url().replace("disable", &format!("verify-full&sslrootcert={}", it.file().display()));
    assert!(Store::connect(&trusting(&authority)).await.is_err());
    node.set("ssl", "on");
    until("the server speaks TLS", async || Store::connect(&trusting(&authority)).await.is_ok()).await;

    assert!(Store::connect(&trusting(&Authority::new())).await.err().unwrap().message.contains("certificate"));
    let shop = shop_at(&trusting(&authority), waived()).await;
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
    let encrypted =
        "select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'finalgate'";
    assert_eq!(node.sql(encrypted), "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_is_followed_through_one_address_and_a_standby_is_never_taken_for_the_primary() {
    let mut primary = Node::new();
    let (standby, address) = (primary.synchronous_standby(), Switchboard::to(&primary.url()).await);
    let shop = shop_at(&address.url, json!({"startWithin": "600s"})).await;
    let (gate, intent) = (Served::start(&deployment(&shop), ""), shop.approved(json!({"amount": 1})).await);
    let (worker, request) = (gate.client(&shop.tokens[1]), gate_request(&intent));
    let ((), lost) = tokio::join!(biased; address.cut(Cut::Reply), worker.ask_once(request.clone()));
    assert_eq!(lost.unwrap_err().reason, ErrorReason::Unavailable);

    primary.crash();
    address.point_at(&standby.url());
    for _ in 0..5 {
        assert_eq!(whoami(&worker).await, Err(ErrorReason::Unavailable));
    }
    assert_eq!((gate.probe("/readyz").await, gate.probe("/healthz").await), (503, 200));
    deployment(&shop).run("serve --listen 127.0.0.1:0").fails("is a standby");
    let health = async || {
        let mut health = tonic_health::pb::health_client::HealthClient::new(worker.transport());
        ok(health.check(tonic_health::pb::HealthCheckRequest::default()).await).status()
    };
    use tonic_health::pb::health_check_response::ServingStatus;
    until("gRPC's health check fails", async || health().await == ServingStatus::NotServing).await;

    standby.set("synchronous_standby_names", "");
    block_in_place(|| standby.promote());
    until("the gate is ready", async || health().await == ServingStatus::Serving).await;
    assert_eq!(worker.ask_once(gate_request(&intent)).await.unwrap().reasons(), [Reason::EffectInProgress]);
    let repeated = worker.ask_once(request).await.unwrap();
    assert!(repeated.dispatch.is_some() && !repeated.verdict().repeats_decision_id.is_empty());
    until("sealing goes on", async || gate.metrics().await.contains("finalgate_unsealed_entries 0")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_acknowledged_that_the_synchronous_standby_may_lack() {
    let node = Node::new();
    let shop = shop_at(&node.url(), waived()).await;
    let cancelled = async |request: std::pin::Pin<&mut dyn Future<Output = ErrorReason>>| {
        let cancel = "select count(pg_cancel_backend(pid)) from pg_stat_activity where wait_event = 'SyncRep'";
        let (reason, ()) =
            tokio::join!(request, until("a commit waits for the standby", async || node.sql(cancel) != "0"));
        reason
    };
    node.set("synchronous_standby_names", "absent");
    until("commits wait", async || node.sql("show synchronous_standby_names") == "absent").await;
    // The checkpointer is who tells the other processes.
    node.sql("checkpoint");
    let allow = async { refused(shop.worker.gate().final_gate(pay(&shop, 1)).await) };
    assert_eq!(cancelled(std::pin::pin!(allow)).await, ErrorReason::Unavailable);
    // The second finds the switch already thrown on the primary, and must wait for the standby all the same.
    for _ in 0..2 {
        let request: pb::DisableRequest = message!("scope": pb::SwitchScope::Tenant);
        let disable = async { refused(shop.admin.admin().disable(request).await) };
        assert_eq!(cancelled(std::pin::pin!(disable)).await, ErrorReason::Unavailable);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_recover_a_restored_database_gives_no_old_consent_or_dispatch_again() {
    const TABLES: [&str; 3] = ["tenants", "state", "log"];
    let shop = Shop::open(World::new().await, json!({"effectKey": "args.order"}), json!({})).await;
    let approved = shop.approved(json!({"amount": 1, "order": "approved"})).await;
    let queued = shop.approved(json!({"amount": 1, "order": "queued"})).await;
    shop.enqueue(&queued).await;
    let mut sql = shop.sql().await;
    let back_up = TABLES.map(|table| format!("create table old_{table} as table {table};")).concat();
    sql.execute(AssertSqlSafe(back_up)).await.unwrap();
    let restore = TABLES.map(|table| format!("truncate {table}; insert into {table} table old_{table};")).concat();

    // Without `recover`, a restore gives both again.
    for _ in 0..2 {
        shop.allowed(&approved).await;
        assert_eq!(shop.claim().await.dispatches.len(), 1);
        sql.execute(AssertSqlSafe(format!("set session_replication_role = replica; {restore}"))).await.unwrap();
    }
    let shell = Shell::new().with("DATABASE_URL", shop.database_url());
    shell.run("recover").exits(2);
    assert_eq!(shell.json("recover --yes"), json!({"tenants": [{"tenant": "test", "unknown": 1}]}));
    assert_eq!(shop.call(json!({"amount": 1, "order": "new"})).await.reasons(), [Reason::Disabled]);

    shop.restore(pb::SwitchScope::Tenant, "").await;
    assert_eq!(shop.gate(&approved).await.reasons(), [Reason::MappingChanged]);
    assert_eq!((shop.claim().await.dispatches.len(), shop.state(&queued).await), (0, IntentState::OutcomeUnknown));
    assert_eq!(shop.prepare(json!({"amount": 1, "order": "queued"})).await.reasons(), [Reason::EffectUnknown]);
    let finding: pb::ReconcileRequest =
        message!("intentId": queued.intent_id, "attempt": 1, "state": AttemptState::Failed, "note": "looked");
    ok(shop.admin.gate().reconcile(finding).await);
    shop.allowed(&shop.approved(json!({"amount": 1, "order": "queued"})).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rewriting_the_table_under_a_commit_sends_no_write_to_the_wrong_row() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let mut intents = Vec::new();
    for amount in 0..3 {
        intents.push(shop.approved(json!({"amount": amount})).await);
    }
    let (mut lock, mut gate, request) = (Lock::take(&shop).await, shop.worker.gate(), gate_request(&intents[1]));
    let call = tokio::spawn(async move { ok(gate.final_gate(request).await) });
    lock.until_waiting(1).await;
    shop.sql().await.execute("cluster state using state_key").await.unwrap();
    lock.release().await;
    assert_eq!(call.await.unwrap().outcome(), Outcome::Allow);
    for (intent, state) in intents.iter().zip([IntentState::Ready, IntentState::Executing, IntentState::Ready]) {
        assert_eq!(shop.state(intent).await, state);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_corrupt_row_at_the_head_of_a_queue_holds_up_no_other() {
    let shop = open_shop().await;
    let broken = shop.call(json!({"amount": 1})).await.intent_id;
    shop.call(json!({"amount": 2})).await;
    let corrupt = sqlx::query(r"update state set value = '\xff' where key = 'intent/' || $1").bind(&broken);
    corrupt.execute(&mut shop.sql().await).await.unwrap();
    shop.wait(3600).await;
    assert!(shop.service.sweep("test").await.unwrap_err().message.contains(&broken));
    assert_eq!(shop.unknown().await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn corrupt_intents_keep_no_others_arguments_past_their_retention() {
    let shop = Shop::open(World::new().await, waived(), json!({"settings": {"retainArguments": "100s"}})).await;
    // More than one sweep reads at a time.
    for amount in 0..201 {
        shop.prepare(json!({"amount": amount})).await;
    }
    shop.sql().await.execute(r"update state set value = '\xff' where key like 'intent/%'").await.unwrap();
    let sound = shop.prepare(json!({"amount": 1})).await;
    shop.wait(101).await;
    let swept = shop.service.sweep("test").await;
    assert_eq!(shop.view(&sound.intent_id).await.arguments, None, "{swept:?}");
    shop.wait(101).await;
    assert!(shop.service.sweep("test").await.unwrap_err().message.contains("is corrupt"));
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_goes_on_once_a_corrupt_row_that_it_depends_on_is_mended() {
    for key in ["tenant", "retention"] {
        let shop = Shop::open(World::new().await, waived(), json!({"settings": {"retainArguments": "100s"}})).await;
        let intent = shop.prepare(json!({"amount": 1})).await;
        // A denied request leaves a row that comes due behind the retention timer.
        shop.send(pb::FinalGateRequest { digest: "other".to_owned(), ..gate_request(&intent) }).await;
        shop.wait(25 * 3600).await;
        let mut sql = shop.sql().await;
        let mut set_value = async |value: &str| {
            let update = format!("update state set value = {value} where key = '{key}'");
            let both = format!("{update}; update tenants set version = version # 1, epoch = epoch # 1");
            sql.execute(sqlx::AssertSqlSafe(both)).await.unwrap();
        };
        set_value(r"'\xffffffffffffffffffffff' || value").await;
        let swept = shop.service.sweep("test").await;
        set_value("substr(value, 12)").await;
        shop.service.sweep("test").await.unwrap();
        assert_eq!(shop.view(&intent.intent_id).await.arguments, None, "{key}");
        assert!(swept.unwrap_err().message.contains(&format!("the row {key} is corrupt")));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_rotate_in_two_steps_with_no_receipt_lost_on_any_replica() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let (old, new) = (shop.keys.clone(), finalgate::service::generate_key());
    let steps = [old.clone(), format!("{old},{new}"), format!("{new},\r\n{old},\r\n")];
    // While a step rolls out, each replica meets the other's receipts.
    for [before, after] in steps.array_windows() {
        for (answering, gating) in [(before, after), (after, before)] {
            let intent = shop.prepare(json!({"amount": 1})).await;
            let (answering, gating) = (shop.replica(answering).await, shop.replica(gating).await);
            shop.confirm(&answering.reviewer, &intent).await;
            assert_eq!(ok(gating.worker.gate().final_gate(gate_request(&intent)).await).outcome(), Outcome::Allow);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_transaction_beside_the_load_changes_no_answer() {
    let budgets =
        json!({"budgets": [{"name": "hot", "measure": "MEASURE_CALLS", "limit": 150}], "settings": {"stopAfter": 0}});
    let shop = Shop::open(World::new().await, waived(), budgets).await;
    let mut reader = shop.sql().await;
    reader.execute("begin isolation level repeatable read; select from state").await.unwrap();
    for amount in 0..160 {
        assert_eq!(shop.call(json!({"amount": amount})).await.outcome() == Outcome::Allow, amount < 150);
    }
}
