use std::sync::Arc;

use finalgate::{
    model::Result,
    pb::{self, ErrorReason},
    policy::Policy,
};
use serde_json::json;

use super::{ALL, allows, forbid_when, guard, judge, named, policy, published, tool};

fn publish(text: &str) -> Result<Vec<String>> {
    let pay =
        tool(json!({"amount": {"type": "integer", "default": 1}, "any": {}, "branch": {"type": "string"}}), json!({}));
    let list = named("list", json!({"properties": {"page": {}}}), json!({})).unwrap();
    policy(text)?.validate(&[pay, Arc::new(list)])
}

#[track_caller]
fn assert_refused(text: &str, place: &str, cause: &str) {
    let error = publish(text).unwrap_err();
    assert_eq!((error.reason, error.field.as_str()), (ErrorReason::InvalidPolicy, "policy"), "{text}");
    assert!(error.message.contains(cause), "{text}: {error}");
    assert!(text[error.span.clone().unwrap()].starts_with(place), "{text}: {error:?}");
}

#[test]
fn an_unknown_misplaced_or_malformed_annotation_is_refused() {
    for (head, place, cause) in [
        (r#"@aks("manager") forbid"#, "@aks", "not known"),
        ("@ask permit", "@ask", "belongs on a forbid"),
        (r#"@quorum("2") forbid"#, "@quorum", "has @ask"),
        (r#"@freshness("1s") forbid"#, "@freshness", "belongs on a permit"),
        (r#"@freshness("6m") permit"#, "@freshness", "limit"),
        (r#"@freshness("1m") permit"#, "@freshness", "side effects"),
        (r#"@ask("m") @quorum("0") forbid"#, "@quorum", "from 1"),
        (r#"@ask @quorum("2") forbid"#, "@quorum", "needs a role"),
        ("@ask @independent forbid", "@independent", "needs a role"),
        (r#"@ask("m") @independent("false") forbid"#, "@independent", "no value"),
        (r#"@ask @expires("10") forbid"#, "@expires", "such as"),
        (r#"@ask @expires("31d") forbid"#, "@expires", "limit"),
        (r#"@ask("m") @scope("customer") forbid"#, "@ask", "derives no"),
        (r#"@ask("a") @ask("b") forbid"#, "@ask", "duplicate"),
        (r#"@id("rule 1") forbid"#, "@id", "two rules"),
    ] {
        assert_refused(&format!("{ALL}{head}(principal, action, resource);"), place, cause);
    }
}

#[test]
fn a_mistake_in_a_rule_is_refused_at_its_place() {
    for (condition, place, cause) in [
        ("1 +* 2", "*", "unexpected token"),
        ("context.args.amount > 1", "context.args.amount", r#"with the tool "list""#),
        (r#"action == Action::"pay" && context.args.amount like "1*""#, "context.args.amount", "String"),
        (r#"context.args has any && context.args.any == "x""#, "context.args.any", "derived value"),
        (r#"action == Action::"pai""#, "Action", "pay"),
        ("principal has rank", "principal", "not declared in principal_attributes"),
        ("resource has lokced && resource.lokced", "resource", "not declared in resource_attributes"),
        ("context has arguments", "context", "it has args"),
        ("context.facts == context.facts", "context.facts", "as a whole"),
        (r#"Principal::"bo" in Role::"admin""#, "Principal", "looked into"),
        ("(if true then principal else context.executor) has team", "(if", "looked into"),
        (r#"principal.hasTag("a")"#, "principal", "no tags"),
    ] {
        assert_refused(&forbid_when(condition), place, cause);
    }
    assert_refused("permit(principal == ?principal, action, resource);", "permit", "templates");
    assert_refused(r#"forbid(principal, action == Action::"money", resource);"#, "forbid", "action in");
}

#[test]
fn a_byte_order_mark_and_crlf_keep_an_error_at_its_place() {
    let saved = |text: &str| format!("\u{feff}// é\n{text}").replace('\n', "\r\n");
    assert_eq!(publish(&saved(ALL)), Ok(Vec::new()));
    assert_refused(&saved(&forbid_when("principal.rank")), "principal.rank", "not declared");
}

#[test]
fn one_rule_can_span_tools_with_different_arguments() {
    assert_eq!(publish(&forbid_when(r#"context.args has branch && context.args.branch == "main""#)), Ok(Vec::new()));
}

#[test]
fn a_rule_that_can_never_match_or_always_fails_is_warned_of() {
    for (condition, warning) in [("context.args has brnach", "impossible"), ("resource.locked", "has no fact")] {
        let warnings = publish(&forbid_when(condition)).unwrap();
        assert!(matches!(&*warnings, [only] if only.contains(warning) && only.contains("guard")), "{warnings:?}");
    }
    assert_eq!(publish(&forbid_when("resource has locked && resource.locked")), Ok(Vec::new()));
}

#[test]
fn a_rule_for_one_tool_gets_the_same_verdict_among_many() {
    let schema = json!({"required": ["page"], "properties": {"page": {"type": "integer"}}});
    let tools = Vec::from_iter((0..200).map(|n| Arc::new(named(&format!("t{n}"), schema.clone(), json!({})).unwrap())));
    for (condition, warnings) in [
        ("context.args.page > 1", Some(0)),
        (r#"action in Action::"money""#, Some(0)),
        (r#"action != Action::"t1""#, Some(0)),
        (r#"action == Action::"t1""#, Some(1)),
        ("context.args has pgae", Some(1)),
        (r#"action != Action::"nothing""#, None),
        (r#"context.args.page like "1""#, None),
    ] {
        let rule = format!(r#"forbid(principal, action == Action::"t0", resource) when {{ {condition} }};"#);
        for tools in [&tools[..2], &tools] {
            let verdict = policy(&rule).unwrap().validate(tools);
            assert_eq!(verdict.ok().as_ref().map(Vec::len), warnings, "{condition}, among {}", tools.len());
        }
    }
}

#[test]
fn rules_can_be_published_before_any_tool() {
    assert!(policy(&forbid_when("principal.level < 2")).unwrap().validate(&[]).is_ok());
}

#[test]
fn a_built_in_attribute_cannot_be_declared() {
    let principal_attributes = [("roles".into(), pb::ValueType::StringSet.into())].into();
    let error = Policy::compile(pb::Policy { principal_attributes, ..Default::default() }).unwrap_err();
    assert_eq!(error.field, "principal_attributes.roles");
}

/// Conditions that are true, nested in each way that the grammar has.
fn nested(depth: usize) -> [String; 7] {
    let around = |open: &str, core: &str, close: &str| format!("{}{core}{}", open.repeat(depth), close.repeat(depth));
    [
        around("(", "principal.level > 0", ")"),
        around("[", "1", "]") + ".isEmpty() == false",
        around("{a:", "1", "}") + " != " + &around("{a:", "2", "}"),
        around("if false then false else ", "true", ""),
        around("", "true", " && principal.level > 0"),
        around("", "1", " + 1") + " > 0",
        around("", "true", " } when { principal.level > 0"),
    ]
}

#[test]
fn nesting_is_refused_before_it_can_overflow_the_stack() {
    let pay = tool(json!({}), json!({}));
    for condition in nested(20_000) {
        assert!(policy(&forbid_when(&condition)).unwrap_err().message.contains("depth"));
    }
    for form in 0..7 {
        let mut conditions = (1..100).rev().map(|depth| nested(depth)[form].clone());
        let deepest = conditions.find(|condition| policy(&forbid_when(condition)).is_ok()).unwrap();
        assert_eq!(guard(&deepest, &pay, "{}", &[]), Ok(true), "{deepest}");
    }
}

#[test]
fn tools_and_fields_may_have_any_name() {
    let odd = Arc::new(named("a.b/\"c\" é", json!({"properties": {"if x": {"const": 1}}}), json!({})).unwrap());
    let text = r#"permit(principal, action == Action::"a.b/\"c\" é", resource)
        when { context.args has "if x" && context.args["if x"] == 1 };"#;
    assert!(allows(&judge(&published(text, &odd), &odd, r#"{"if x":1}"#, &[])));
}
