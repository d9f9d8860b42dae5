//! The gate slices and rewrites rules. Cedar's own authorizer, given the whole call, must agree with it.

use std::collections::BTreeSet;

use cedar_policy::{AuthorizationError, Authorizer, Context, Entities, PolicyId, PolicySet, Request};
use finalgate::{pb, policy::Seen};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{allows, ana, bot, judge, policy, tool};

const TESTS: [&str; 20] = [
    "context.args.n > 1",
    "context.args has n",
    "context.args.n * 4611686018427387904 > 0",
    "context has args.to.id",
    r#"context.args.to.id like "a*""#,
    r#"context.args.to == {id: "ana"}"#,
    "context.args.tags.contains(principal.id)",
    "context.args.tags.containsAny(principal.roles)",
    "resource.locked",
    "resource has owner",
    "resource.owner == principal.id",
    "principal has team",
    r#"principal.team == "a""#,
    "principal.level >= 3",
    r#"principal in [Role::"admin", Role::"support"]"#,
    r#"context.executor in Role::"support""#,
    r#"context.executor is Principal in Role::"agents""#,
    r#"action in Action::"money""#,
    r#"action == Action::"other""#,
    r#"context.purpose == "refunds""#,
];

fn condition(random: &mut StdRng, depth: u32) -> String {
    let form = if depth == 0 { 0 } else { random.random_range(0..5) };
    let mut part = || condition(random, depth - 1);
    match form {
        0 => (*TESTS.choose(random).unwrap()).into(),
        1 => format!("!({})", part()),
        2 => format!("({} && {})", part(), part()),
        3 => format!("({} || {})", part(), part()),
        _ => format!("(if {} then {} else {})", part(), part(), part()),
    }
}

fn rule(random: &mut StdRng) -> String {
    let mut any = |choices: &[&'static str]| *choices.choose(random).unwrap();
    let effect = any(&["permit", "permit", "forbid"]);
    let who = any(&["", "", r#"in Role::"support""#, r#"== Principal::"bo""#, "is Principal"]);
    let action = any(&["", r#"== Action::"pay""#, r#"in Action::"money""#, r#"in [Action::"other"]"#]);
    let resource = any(&["", "", r#"== Resource::"pay""#, r#"in Resource::"x""#]);
    let clause = any(&["when", "unless"]);
    format!(
        "{effect}(principal {who}, action {action}, resource {resource}) {clause} {{ {} }};\n",
        condition(random, 2)
    )
}

/// An object with most of the fields, each with one of its choices.
fn some_of(random: &mut StdRng, choices: &Value) -> Value {
    let fields = choices.as_object().unwrap().iter().filter_map(|(name, values)| {
        let value = values.as_array().unwrap().choose(random).unwrap().clone();
        random.random_bool(0.8).then_some((name, value))
    });
    fields.collect()
}

fn ask_cedar(rules: &PolicySet, arguments: &Value, attributes: &Value) -> cedar_policy::Response {
    let uid = |kind, id| json!({"type": kind, "id": id});
    let ana = json!({"id": "ana", "roles": ["support"], "level": 3});
    let entities = json!([
        {"uid": uid("Principal", "ana"), "attrs": ana, "parents": [uid("Role", "support")]},
        {"uid": uid("Principal", "bot"), "attrs": {}, "parents": [uid("Role", "agents")]},
        {"uid": uid("Action", "pay"), "attrs": {}, "parents": [uid("Action", "money")]},
        {"uid": uid("Resource", "pay"), "attrs": attributes, "parents": []},
    ]);
    let context = json!({"args": arguments, "purpose": "refunds", "executor": {"__entity": uid("Principal", "bot")}});
    let [who, action, resource] =
        [r#"Principal::"ana""#, r#"Action::"pay""#, r#"Resource::"pay""#].map(|uid| uid.parse().unwrap());
    let request = Request::new(who, action, resource, Context::from_json_value(context, None).unwrap(), None).unwrap();
    Authorizer::new().is_authorized(&request, rules, &Entities::from_json_value(entities, None).unwrap())
}

fn names<'a>(ids: impl Iterator<Item = &'a PolicyId>) -> BTreeSet<String> {
    ids.map(|id| format!("rule {}", id.to_string().trim_start_matches("policy").parse::<u32>().unwrap() + 1)).collect()
}

#[test]
fn random_policies_are_judged_as_cedar_judges_them() {
    let text = json!({"type": "string"});
    let properties =
        json!({"n": {"type": "integer"}, "to": {"properties": {"id": text}}, "tags": {"type": "array", "items": text}});
    let tool = tool(properties, json!({"facts": {"own": {}}}));
    let arguments =
        json!({"n": [0, 1, 2], "to": [{}, {"id": "ana"}, {"id": "bo"}], "tags": [[], ["ana"], ["support"]]});
    let attributes = json!({"locked": [true, false], "owner": ["ana", "bo"]});

    let mut random = StdRng::seed_from_u64(4);
    let (mut allowed, mut failed, mut ruled_out) = (0, 0, 0);
    for _ in 0..200 {
        let text: String = (0..4).map(|_| rule(&mut random)).collect();
        let (ours, theirs) = (policy(&text).unwrap(), text.parse().unwrap());
        let possible = ours.could_allow(&tool, &ana(), &bot(), "refunds");
        ruled_out += u32::from(!possible);
        for _ in 0..5 {
            let (arguments, attributes) = (some_of(&mut random, &arguments), some_of(&mut random, &attributes));
            let fact = pb::Fact { attributes: attributes.to_string(), ..Default::default() };
            let judged =
                judge(&ours, &tool, &arguments.to_string(), &[Seen { name: "own", fact: Some(&fact), fresh: true }]);
            let response = ask_cedar(&theirs, &arguments, &attributes);

            let case = format!("{text}{arguments} {attributes}");
            let deciding = if judged.forbids.is_empty() { &judged.permits } else { &judged.forbids };
            assert_eq!(names(response.diagnostics().reason()), deciding.iter().cloned().collect(), "{case}");
            let errors =
                response.diagnostics().errors().map(|AuthorizationError::PolicyEvaluationError(it)| it.policy_id());
            let our_errors = judged.errors.iter().map(|error| error.split(':').next().unwrap().to_owned());
            assert_eq!(names(errors), our_errors.collect(), "{case}");
            assert!(possible || !allows(&judged), "{case}");
            allowed += u32::from(allows(&judged));
            failed += u32::from(!judged.errors.is_empty());
        }
    }
    assert!(allowed > 100 && failed > 100 && ruled_out > 20, "{allowed} {failed} {ruled_out}");
}
