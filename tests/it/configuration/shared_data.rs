//! Real tool lists and a real model's calls, from the folder that `FINALGATE_DATA` names.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::PathBuf,
};

use finalgate::{
    client::request_id,
    model::Error,
    pb::{self, ErrorReason, Outcome, Reason},
};
use serde_json::{Map, Value, json};

use super::{Desk, fixture, project};
use crate::support::{World, message};

fn data(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("FINALGATE_DATA").expect("FINALGATE_DATA is not set")).join(path)
}

async fn start_run(world: &World, key: &str) -> String {
    let request = pb::StartRunRequest { key: key.to_owned(), ..Default::default() };
    world.worker.gate().start_run(request).await.unwrap().into_inner().run_id
}

async fn prepare(world: &World, run_id: &str, tool: &Value, arguments: &str) -> Result<pb::PrepareResponse, Error> {
    let request: pb::PrepareRequest = message!("proposal": {"runId": run_id, "tool": tool, "arguments": arguments});
    Ok(world.worker.gate().prepare(request).await?.into_inner())
}

/// Takes a call as far as it can go, and says how it ended. An allow's intent and bytes go into `allowed`.
async fn drive(world: &World, call: &Value, allowed: &mut BTreeMap<String, String>) -> &'static str {
    let (run_id, typed) = (start_run(world, &call["run"].to_string()).await, call["arguments"].as_str().unwrap());
    let pb::PrepareResponse { intent_id, digest, decision } = match prepare(world, &run_id, &call["tool"], typed).await
    {
        Ok(prepared) => prepared,
        Err(error) => {
            assert_eq!((error.reason, &call["run"]), (ErrorReason::SchemaViolation, &json!(55)), "{error}");
            return "refused";
        }
    };
    let asked = decision.unwrap().outcome() == Outcome::Pending;
    let viewer = if asked { &world.reviewer } else { &world.worker };
    let view = viewer.gate().get_intent(pb::GetIntentRequest { intent_id: intent_id.clone() }).await;
    let view = view.unwrap().into_inner().intent.unwrap();
    assert_eq!(view.question.is_some(), asked);
    if asked {
        let answer: pb::AnswerRequest =
            message!("intentId": intent_id, "digest": view.digest, "choice": "CHOICE_CONFIRM");
        world.reviewer.review().answer(answer).await.unwrap();
    }

    let request: pb::FinalGateRequest = message!("requestId": request_id(), "intentId": intent_id, "digest": digest);
    let gated = world.worker.gate().final_gate(request).await.unwrap().into_inner();
    let Some(dispatch) = gated.dispatch else {
        let reasons: Vec<_> = gated.decision.unwrap().reasons.iter().map(pb::Obstacle::reason).collect();
        assert_eq!((reasons, asked), (vec![Reason::Forbidden], false));
        return "denied";
    };
    assert_eq!(Some(&dispatch.arguments), view.arguments.as_ref());
    assert_eq!(dispatch.arguments, serde_json_canonicalizer::pipe(typed).unwrap());
    let report: pb::ReportRequest = message!(
        "intentId": intent_id, "attempt": dispatch.attempt, "fence": dispatch.fence, "state": "ATTEMPT_STATE_SUCCEEDED"
    );
    world.worker.gate().report(report).await.unwrap();
    allowed.insert(intent_id, dispatch.arguments);
    if asked { "confirmed" } else { "allowed" }
}

/// Sends all of the airline's calls. Gives how many ended in each way, and the bytes of each intent that was allowed.
pub async fn airline(world: &World) -> (BTreeMap<&'static str, i32>, BTreeMap<String, String>) {
    let desk = Desk::of(world);
    desk.copy(&data("airline/tools.json"));
    desk.copy(&fixture("airline.toml"));
    desk.says("tools import tools.json", 0, &["Applied 14 changes"]).await;
    desk.run("apply airline.toml", 0).await;

    let (mut table, mut allowed) = (BTreeMap::new(), BTreeMap::new());
    for line in fs::read_to_string(data("airline/calls.jsonl")).unwrap().lines() {
        *table.entry(drive(world, &serde_json::from_str(line).unwrap(), &mut allowed).await).or_insert(0) += 1;
    }
    (table, allowed)
}

#[tokio::test]
#[ignore = "reads FINALGATE_DATA"]
async fn the_airlines_calls_give_its_table_with_one_outbox_row_for_each_allow() {
    let world = World::new().await;
    let (table, allowed) = airline(&world).await;
    assert_eq!(table, BTreeMap::from([("allowed", 914), ("confirmed", 243), ("denied", 6), ("refused", 1)]));

    let query = sqlx::query_as("select intent_id, convert_from(arguments, 'UTF8') from outbox");
    let mut outbox: Vec<(String, String)> = query.fetch_all(&mut world.sql().await).await.unwrap();
    outbox.sort();
    assert_eq!(outbox.len(), 914 + 243);
    assert_eq!(outbox, Vec::from_iter(allowed));
}

fn github_tools() -> Vec<Value> {
    let list: Value = serde_json::from_slice(&fs::read(data("github-mcp/tools.json")).unwrap()).unwrap();
    list["tools"].as_array().unwrap().clone()
}

#[tokio::test]
#[ignore = "reads FINALGATE_DATA"]
async fn githubs_tools_import_as_they_are_and_their_hints_count_only_when_trusted() {
    let world = World::new().await;
    let desk = Desk::of(&world);
    desk.copy(&data("github-mcp/tools.json"));
    let reads = async || desk.run("tools list", 0).await.matches(" read ").count();
    desk.says("tools import tools.json --connection github", 0, &["Applied 117 changes"]).await;
    desk.says("tools import tools.json --connection github", 0, &["Nothing to change"]).await;
    assert_eq!(reads().await, 0);

    let (listed, stored) =
        (github_tools(), world.admin.admin().get_configuration(pb::GetConfigurationRequest {}).await);
    let stored = stored.unwrap().into_inner().configuration.unwrap().tools;
    for tool in &listed {
        let stored = stored.iter().find(|it| tool["name"] == it.name).unwrap();
        assert_eq!(stored.input_schema, serde_json_canonicalizer::to_string(&tool["inputSchema"]).unwrap());
        assert_eq!(tool["description"], stored.description);
    }
    desk.run("tools import tools.json --connection github --trust-hints", 0).await;
    assert_eq!(reads().await, listed.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true).count());
}

/// A small value that fits `schema`.
fn sample(schema: &Value) -> Value {
    let schema =
        schema.get("oneOf").or(schema.get("anyOf")).filter(|_| schema["type"].is_null()).map_or(schema, |it| &it[0]);
    if let Some(first) = schema["enum"].get(0) {
        return first.clone();
    }
    match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        Some("object") => {
            let required = schema["required"].as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
            required.map(|name| (name.to_owned(), sample(&schema["properties"][name]))).collect::<Map<_, _>>().into()
        }
        Some("array") => json!([sample(&schema["items"])]),
        Some("number" | "integer") => json!(1),
        Some("boolean") => json!(true),
        _ => json!("x"),
    }
}

#[tokio::test]
#[ignore = "reads FINALGATE_DATA"]
async fn the_github_example_asks_only_for_merges_deletions_and_the_default_branch_of_the_real_tools() {
    let world = World::new().await;
    let desk = Desk::of(&world);
    desk.copy(&data("github-mcp/tools.json"));
    ["toml", "cedar"].iter().for_each(|kind| desk.copy(&project(&format!("examples/github/github.{kind}"))));
    assert!(fs::read_to_string(project("examples/github/github.cedar")).unwrap().lines().count() < 40);
    assert!(!desk.run("apply github.toml", 0).await.contains("warning"));
    let facts: pb::SetFactsRequest =
        message!("facts": [{"source": "github", "resource": "x/x", "attributes": r#"{"default_branch":"trunk"}"#}]);
    world.admin.gate().set_facts(facts).await.unwrap();

    // Each tool is called once, and once more for each of its methods and actions, and for the default branch.
    let (run_id, mut asked) = (start_run(&world, "").await, BTreeSet::new());
    for tool in github_tools() {
        let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        let mut calls = vec![(name.to_owned(), sample(schema))];
        for field in ["method", "action", "branch"].into_iter().filter(|field| schema["properties"][field].is_object())
        {
            let unlisted = vec![json!(if field == "branch" { "trunk" } else { "remove" })];
            for value in schema["properties"][field]["enum"].as_array().unwrap_or(&unlisted) {
                let mut arguments = sample(schema);
                arguments[field] = value.clone();
                calls.push((format!("{name} {}", value.as_str().unwrap()), arguments));
            }
        }
        for (label, arguments) in calls {
            let prepared = prepare(&world, &run_id, &tool["name"], &arguments.to_string()).await;
            let verdict = prepared.unwrap_or_else(|error| panic!("{label}: {error}")).decision.unwrap();
            assert_ne!(verdict.outcome(), Outcome::Deny, "{label}: {verdict:?}");
            asked.extend((verdict.outcome() == Outcome::Pending).then_some(label));
        }
    }
    let merges = ["merge_pull_request", "update_pull_request_branch"];
    let default_branch = ["create_or_update_file trunk", "push_files trunk", "delete_file trunk"];
    let deletions = [
        "actions_run_trigger delete_workflow_run_logs",
        "delete_file",
        "delete_pending_pull_request_review",
        "delete_repository",
        "discussion_comment_write delete",
        "issue_dependency_write remove",
        "label_write delete",
        "manage_notification_subscription delete",
        "manage_repository_notification_subscription delete",
        "projects_write delete_project_item",
        "projects_write delete_project_view",
        "pull_request_review_write delete_pending",
        "remove_sub_issue",
        "sub_issue_write remove",
    ];
    assert_eq!(asked, [&merges[..], &default_branch, &deletions].concat().into_iter().map(str::to_owned).collect());
}
