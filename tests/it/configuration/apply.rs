//! What `apply`, `tools import` and `policy publish` may touch, on Postgres.

use finalgate::pb;

use super::{Desk, project};
use crate::support::{World, message};

const TEAM: &str = r#"
policy = "permit(principal, action, resource);"
principals.ann.roles = ["lead"]
delegations.to-worker = { grantor = "ann", grantee = "worker", tools = ["*"] }
tools.send.input_schema.type = "object"
budgets.cap = { measure = "calls", limit = 5 }
"#;

async fn with_team() -> (World, Desk) {
    let world = World::new().await;
    let desk = Desk::of(&world);
    desk.write("team.toml", TEAM);
    desk.run("apply team.toml", 0).await;
    (world, desk)
}

/// Every stored row, and the length of the log.
async fn stored(world: &World) -> (Vec<(String, Vec<u8>)>, usize) {
    let rows = sqlx::query_as("select key, value from state order by key").fetch_all(&mut world.sql().await).await;
    (rows.unwrap(), world.log().await.len())
}

async fn ann_can_start_a_run(world: &World) -> bool {
    let request: pb::StartRunRequest = message!("requester": "ann");
    world.worker.gate().start_run(request).await.is_ok()
}

#[tokio::test]
async fn a_dry_run_shows_what_apply_then_does_and_stores_nothing() {
    let (world, desk) = with_team().await;
    let before = stored(&world).await;
    desk.says("apply team.toml", 0, &["Nothing to change"]).await;
    desk.write("team.toml", &(TEAM.replace("limit = 5", "limit = 2").replace("send", "post") + "principals.bo = {}"));
    let changes = "+ principal bo: roles: none\n+ tool post: write on default, always asks\n- tool send\n\
                   ~ budget cap: limit 5 → 2\n";
    desk.says("apply team.toml --dry-run", 0, &[changes, "Nothing was applied"]).await;
    assert_eq!(stored(&world).await, before);
    desk.says("apply team.toml", 0, &[changes, "Applied 4 changes"]).await;
    assert_ne!(stored(&world).await, before);
}

#[tokio::test]
async fn one_mistake_is_shown_at_its_line_and_nothing_is_applied() {
    let (world, desk) = with_team().await;
    let before = stored(&world).await;
    for mistake in [
        "delegations.broken = { grantor = 'nobody', grantee = 'worker', tools = ['*'] }",
        "delegations.broken = { grantor = 'ann', grantee = 'worker', tools = ['*'], parent = 'nothing' }",
        "principals.cy.attributes = '[1]'",
        "budgets.other = { measure = 'calls', limit = 1, per = ['customer'] }",
        "tools.send.resource = 'args.'",
    ] {
        let valid = TEAM.replace("limit = 5", "limit = 9").replace("lead", "chief");
        desk.write("team.toml", &format!("{valid}principals.bo = {{}}\n{mistake}"));
        desk.says("apply team.toml", 1, &["team.toml:8:", mistake]).await;
        assert_eq!(stored(&world).await, before, "{mistake}");
    }
}

#[tokio::test]
async fn a_manifest_removes_what_it_made_and_touches_nothing_else() {
    let (world, desk) = with_team().await;
    let directory: pb::UpdateDirectoryRequest = message!("principals": [{"id": "dee"}]);
    world.admin.admin().update_directory(directory).await.unwrap();
    desk.write("list.json", r#"[{"name": "imported"}]"#);
    desk.run("tools import list.json --connection mail", 0).await;

    for (item, owner) in [
        ("principals.ann = {}", "team"),
        ("tools.send.consent = 'waived'", "team"),
        ("principals.dee = {}", "directory"),
    ] {
        desk.write("other.toml", item);
        desk.says("apply other.toml", 1, &["other.toml:1:", owner]).await;
    }
    desk.write("list.json", r#"[{"name": "send"}]"#);
    desk.says("tools import list.json", 1, &["list.json:1:", "\"team\""]).await;
    desk.write("other.toml", "tools.imported.effect = 'read'");
    desk.says("apply other.toml", 0, &["~ tool imported: effect read"]).await;

    desk.write("team.toml", "name = 'team'");
    let removed = ["- principal ann", "- delegation to-worker", "- tool send", "- budget cap", "Applied 4 changes"];
    desk.says("apply team.toml", 0, &removed).await;
    assert!(!ann_can_start_a_run(&world).await);
    let listed = desk.run("tools list", 0).await;
    let row: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().take(5).collect();
    assert_eq!((row, listed.lines().count()), (vec!["imported", "read", "by", "policy", "mail"], 2));
}

#[tokio::test]
async fn apply_undoes_a_revocation_or_suspension_only_when_told_to() {
    let (world, desk) = with_team().await;
    let withdrawals: [(pb::UpdateDirectoryRequest, _); 3] = [
        (message!("revoke": ["to-worker"]), "! delegation to-worker"),
        (message!("statuses": [{"principal": "ann", "status": "PRINCIPAL_STATUS_SUSPENDED"}]), "! principal ann"),
        (message!("statuses": [{"principal": "ann", "status": "PRINCIPAL_STATUS_REMOVED"}]), "! principal ann"),
    ];
    desk.write("team.toml", &format!("{TEAM}principals.ann.status = 'active'"));
    for (withdrawal, kept) in withdrawals {
        world.admin.admin().update_directory(withdrawal).await.unwrap();
        desk.says("apply team.toml", 0, &[kept]).await;
        desk.run("apply team.toml --reinstate --dry-run", 0).await;
        assert!(!ann_can_start_a_run(&world).await, "{kept}");
        desk.run("apply team.toml --reinstate", 0).await;
        assert!(ann_can_start_a_run(&world).await, "{kept}");
    }
}

#[tokio::test]
async fn no_apply_lifts_a_kill_switch_even_by_removing_the_tool_and_adding_it_again() {
    let (world, desk) = with_team().await;
    let switch: pb::DisableRequest = message!("scope": "SWITCH_SCOPE_TOOL", "name": "send");
    world.admin.admin().disable(switch).await.unwrap();
    for manifest in [&TEAM.replace("send", "post"), TEAM] {
        desk.write("team.toml", manifest);
        desk.run("apply team.toml --reinstate", 0).await;
    }
    desk.says("tools list", 0, &["send (disabled)"]).await;
}

#[tokio::test]
async fn manifests_applied_at_once_all_take_effect() {
    let (_world, desk) = with_team().await;
    for name in ["a", "b", "c"] {
        desk.write(&format!("{name}.toml"), &format!("tools.tool_{name}.input_schema.type = 'object'"));
    }
    tokio::join!(desk.run("apply a.toml", 0), desk.run("apply b.toml", 0), desk.run("apply c.toml", 0));
    desk.says("tools list", 0, &["tool_a", "tool_b", "tool_c", "send"]).await;
}

#[tokio::test]
async fn a_published_policy_is_checked_against_the_tools() {
    let (world, desk) = with_team().await;
    let before = stored(&world).await;
    desk.write(
        "p.cedar",
        "permit(principal, action, resource);\n\n@aks(\"lead\")\nforbid(principal, action, resource);",
    );
    desk.says("policy publish p.cedar", 1, &["p.cedar:3:", "aks"]).await;
    assert_eq!(stored(&world).await, before);
    desk.write("p.cedar", "permit(principal, action == Action::\"send\", resource);");
    let difference =
        ["\n-permit(principal, action, resource);\n+permit(principal, action == Action::\"send\", resource);\n"];
    desk.says("policy publish p.cedar --dry-run", 0, &difference).await;
    desk.says("policy publish p.cedar", 0, &["~ policy", "warning: this replaces the policy of the manifest"]).await;
    desk.write("team.toml", "name = 'team'");
    desk.says("apply team.toml", 1, &["would break the policy in force"]).await;
}

#[tokio::test]
async fn apply_with_tests_applies_only_a_manifest_that_they_cover_and_pass() {
    let world = World::new().await;
    let desk = Desk::of(&world);
    for kind in ["toml", "test.toml"] {
        desk.copy(&project(&format!("examples/quickstart/quickstart.{kind}")));
    }
    desk.write("quickstart.cedar", "permit(principal, action, resource);");
    desk.write("team.toml", TEAM);
    let before = stored(&world).await;
    desk.says("apply quickstart.toml --test .", 1, &["FAIL", "nothing was applied"]).await;
    desk.copy(&project("examples/quickstart/quickstart.cedar"));
    desk.says("apply team.toml --test .", 1, &["no scenario under . tests team.toml"]).await;
    assert_eq!(stored(&world).await, before);
    desk.says("apply quickstart.toml --test .", 0, &["0 failed", "+ tool refund"]).await;
}
