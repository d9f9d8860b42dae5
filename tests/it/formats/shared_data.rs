//! Published vectors and real tool definitions, from the folder that `FINALGATE_DATA` names.

use std::{env, fs, path::PathBuf, sync::Arc};

use finalgate::{canonical::canonicalize, policy::Tool};
use serde_json::{Value, json};

use super::{allows, derived, forbid_when, judge, named, policy};

fn data(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("FINALGATE_DATA").expect("FINALGATE_DATA is not set")).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(data(path)).unwrap()
}

#[test]
#[ignore = "needs FINALGATE_DATA"]
fn the_rfc_8785_vectors_match() {
    let names: Vec<_> = fs::read_dir(data("rfc8785/input")).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(names.len(), 6);
    for name in names.iter().map(|name| name.display()) {
        let expected = read(&format!("rfc8785/output/{name}"));
        assert_eq!(canonicalize(&read(&format!("rfc8785/input/{name}"))).unwrap(), expected, "{name}");
        assert_eq!(canonicalize(&expected).unwrap(), expected, "{name}");
    }
}

#[test]
#[ignore = "needs FINALGATE_DATA"]
fn one_rule_validates_against_all_the_github_tools() {
    let list: Value = serde_json::from_str(&read("github-mcp/tools.json")).unwrap();
    let compile = |tool: &Value| named(tool["name"].as_str().unwrap(), tool["inputSchema"].clone(), json!({}));
    let tools: Vec<_> = list["tools"].as_array().unwrap().iter().map(|tool| Arc::new(compile(tool).unwrap())).collect();
    assert_eq!(tools.len(), 117);
    let policy = policy(&forbid_when(r#"context.args has branch && context.args.branch == "main""#)).unwrap();
    assert_eq!(policy.validate(&tools), Ok(Vec::new()));

    let create = tools.iter().find(|tool| tool.mapping.tool == "create_branch").unwrap();
    let on = |branch| judge(&policy, create, &json!({"owner": "o", "repo": "r", "branch": branch}).to_string(), &[]);
    assert!(allows(&on("fix")) && on("main").forbids == ["guard"]);
}

#[test]
#[ignore = "needs FINALGATE_DATA"]
fn the_airline_rules_deny_six_calls_and_the_schemas_refuse_one() {
    let count =
        |kind| derived("LONG", &format!("size(args.payment_methods.filter(p, p.payment_id.startsWith('{kind}')))"));
    let booking = json!({"derived": {
        "passengers": derived("LONG", "size(args.passengers)"),
        "certificates": count("certificate"), "cards": count("credit_card"), "gifts": count("gift_card"),
    }});
    let compile = |tool: &Value| {
        let name = tool["function"]["name"].as_str().unwrap();
        let contract = if name == "book_reservation" { booking.clone() } else { json!({}) };
        Arc::new(named(name, tool["function"]["parameters"].clone(), contract).unwrap())
    };
    let list: Vec<Value> = serde_json::from_str(&read("airline/tools.json")).unwrap();
    let tools: Vec<Arc<Tool>> = list.iter().map(compile).collect();
    let policy = policy(&forbid_when(
        r#"action == Action::"book_reservation" && (context.derived.passengers > 5
            || context.derived.certificates > 1 || context.derived.cards > 1 || context.derived.gifts > 3)"#,
    ))
    .unwrap();
    assert_eq!((tools.len(), policy.validate(&tools)), (14, Ok(Vec::new())));

    let (mut allowed, mut forbidden, mut refused) = (0, 0, Vec::new());
    for line in read("airline/calls.jsonl").lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let tool = tools.iter().find(|tool| call["tool"] == tool.mapping.tool).unwrap();
        let arguments = call["arguments"].as_str().unwrap();
        let Ok(draft) = tool.draft(arguments) else {
            refused.push(call["run"].clone());
            continue;
        };
        assert_eq!(tool.draft(&draft.arguments).unwrap(), draft);
        let judgement = judge(&policy, tool, arguments, &[]);
        allowed += u32::from(allows(&judgement));
        forbidden += judgement.forbids.len();
    }
    assert_eq!((allowed, forbidden, refused), (914 + 243, 6, vec![json!(55)]));
}
