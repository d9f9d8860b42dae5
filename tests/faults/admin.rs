//! The tenant, and its admin, who takes each user's authority away while workers still act for them.

use std::{ops::Range, time::Duration};

use finalgate::pb;
use serde_json::{Value, from_value, json};

use crate::{
    history::{Event, Subject, now},
    stage::Events,
    worker::Gates,
};

/// A new user comes in this often, in microseconds.
const TICK: u64 = 500_000;
const AT_ONCE: u64 = 8;

/// Those whom workers act for now. The second is being revoked, and the first has been.
pub fn users(started: u64) -> Range<u64> {
    let first = (now() - started) / TICK;
    first..first + AT_ONCE
}

/// Each user has one run, in every worker.
pub async fn run_of(worker: &Gates, user: u64) -> Option<String> {
    let name = format!("user_{user}");
    let request = pb::StartRunRequest { requester: name.clone(), key: name, ..Default::default() };
    Some(worker.send(async |gate| gate.gate().start_run(request.clone()).await).await?.0.into_inner().run_id)
}

/// Gives the worker's, the reviewer's and an auditor's tokens, and a directory's.
pub async fn configure(admin: &Gates, budget: usize) -> [String; 4] {
    let tool = |name| json!({"name": name, "inputSchema": r#"{"type":"object"}"#});
    let contract = |more: Value| {
        let mut contract = json!({"effectKey": "string(args.number)", "startWithin": "2s", "longestCall": "2s", "queueTimeout": "20s"});
        contract.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        contract
    };
    let ask = json!({"role": "approver"});
    let manifest = json!({
        "name": "faults",
        "principals": [{"id": "agent", "kind": "PRINCIPAL_KIND_AGENT"}, {"id": "approver", "roles": ["approver"]}],
        "tools": (["Pay", "Ship", "Ping"].map(tool)),
        "contracts": {
            "Pay": contract(json!({"ask": ask, "idempotencyKeys": true, "idempotencyWindow": "86400s"})),
            "Ship": contract(json!({"ask": ask})),
            "Ping": contract(json!({"consent": "CONSENT_MODE_WAIVED"})),
        },
        "budgets": [{"name": "each", "measure": "MEASURE_ATTEMPTS", "limit": budget, "per": ["principal"], "tools": ["Ping"]}],
        "policy": "permit (principal, action, resource);",
        "settings": {"stopAfter": 0},
    });
    let request: pb::ApplyRequest = from_value(json!({"manifest": manifest})).unwrap();
    admin.send(async |gate| gate.admin().apply(request.clone()).await).await.expect("the manifest is refused");
    let token = async |token: Value| {
        let request: pb::CreateTokenRequest = from_value(json!({"token": token})).unwrap();
        admin.send(async |gate| gate.admin().create_token(request.clone()).await).await.unwrap().0.into_inner().secret
    };
    [
        token(json!({"principal": "agent", "grants": ["GRANT_WORKER", "GRANT_ADAPTER"], "connections": ["*"]})).await,
        token(json!({"principal": "approver", "grants": ["GRANT_REVIEWER"]})).await,
        token(json!({"principal": "admin", "grants": ["GRANT_AUDITOR"]})).await,
        token(json!({"principal": "admin", "grants": ["GRANT_ADMIN", "GRANT_DIRECTORY"]})).await,
    ]
}

/// No revocation is ever undone, so a request that arrives late can't excuse an allow.
pub async fn revoke_for_ever(admin: Gates, worker: Gates, started: u64, events: Events) {
    let update = async |request: Value| {
        let request: pb::UpdateDirectoryRequest = from_value(request).unwrap();
        admin.send(async |gate| gate.admin().update_directory(request.clone()).await).await.map(drop)
    };
    let (mut made, mut last) = (0, None);
    loop {
        let current = users(started);
        let names = Vec::from_iter((made.max(current.start)..current.end + AT_ONCE).map(|user| format!("user_{user}")));
        let principals = Vec::from_iter(names.iter().map(|id| json!({"id": id})));
        let delegations =
            Vec::from_iter(names.iter().map(|id| json!({"grantor": id, "grantee": "agent", "tools": ["*"]})));
        if !names.is_empty() {
            update(json!({"principals": principals, "delegations": delegations})).await;
        }
        made = current.end + AT_ONCE;

        let user = current.start + 1;
        if last.replace(user) != Some(user) {
            let done = match user % 3 {
                0 => update(json!({"revoke": [format!("user_{user}:agent")]})).await,
                1 => update(json!({"statuses": [{"principal": format!("user_{user}"), "status": "PRINCIPAL_STATUS_SUSPENDED"}]})).await,
                _ => {
                    let run_id = run_of(&worker, user).await.unwrap_or_default();
                    let request = pb::EndRunRequest { run_id, cancel: true, ..Default::default() };
                    admin.send(async |gate| gate.gate().end_run(request.clone()).await).await.map(drop)
                }
            };
            done.into_iter().for_each(|()| events.push(Event::Revoked { subject: Subject::User(user), from: now() }));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
