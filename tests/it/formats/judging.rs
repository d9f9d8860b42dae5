use std::sync::Arc;

use finalgate::{model::Span, pb, policy::Tool};
use serde_json::json;

use super::{ALL, allows, ana, bot, derived, forbid_when, guard, judge, named, policy, published, tool};

fn pay() -> Arc<Tool> {
    let properties = json!({
        "amount": {"type": "number", "default": 1},
        "price": {"type": "number", "default": 1},
        "note": {"type": ["string", "null"]},
        "mixed": {"type": ["string", "number"]},
        "x": {"type": "object"},
        "customer": {"type": "string"},
    });
    let contract = json!({
        "decimals": ["price"], "destination": "bank", "resource": "'account/1'",
        "derived": {"customer": derived("STRING", "args.customer")},
    });
    tool(properties, contract)
}

#[test]
fn an_empty_policy_permits_nothing() {
    assert_eq!(judge(&published("// nothing yet\n", &pay()), &pay(), "{}", &[]), pb::Judgement::default());
}

#[test]
fn a_rule_sees_the_whole_call() {
    for condition in [
        r#"principal == Principal::"ana" && principal in Role::"support" && !(principal in Role::"agents")"#,
        r#"principal.id == "ana" && principal.kind == "person" && principal.roles == ["support"] && principal.level == 3"#,
        r#"context.executor in Role::"agents" && context.executor.kind == "agent" && context.executor != principal"#,
        r#"action == Action::"pay" && action in Action::"money""#,
        r#"resource == Resource::"account/1" && resource.id like "account/*""#,
        r#"context.purpose == "refunds" && context.destination == "bank" && context.derived.customer == "c""#,
        r#"context.now == datetime("2027-01-01T12:00:00Z")"#,
        r#"context.args.amount == 100 && context.args.price == decimal("19.99")"#,
        r#"context has args.customer && !(context.args has note) && !(principal has team)"#,
    ] {
        let arguments = r#"{"amount":1e2,"price":19.99,"customer":"c"}"#;
        assert_eq!(guard(condition, &pay(), arguments, &[]), Ok(true), "{condition}");
    }
}

#[test]
fn a_value_that_cedar_cannot_hold_denies_only_if_a_rule_reaches_it() {
    for (condition, arguments, cause) in [
        ("context.args.amount > 100", r#"{"amount":100.5}"#, "`decimals`"),
        ("context.args.amount > 100", r#"{"amount":1e30}"#, "context.args.amount is not a whole number"),
        (r#"context.args.price.greaterThan(decimal("9.0"))"#, r#"{"price":9.00001}"#, "four places"),
        ("context.args has note", r#"{"note":null}"#, "context.args.note is null"),
        ("!(context.args has note)", r#"{"note":null}"#, "context.args.note is null"),
        ("context.args has mixed && context.args.mixed == context.args.mixed", r#"{"mixed":1}"#, "no single type"),
        ("context.args has x.y && context.args.x.y == 1", r#"{"x":{"y":1}}"#, "no single type"),
        (r#"context.derived.customer == "c""#, "{}", "could not be computed"),
        ("!(context.derived has customer)", "{}", "could not be computed"),
        (r#"principal.team == "a""#, "{}", "principal.team is absent"),
    ] {
        let error = guard(condition, &pay(), arguments, &[]).unwrap_err();
        assert!(error.starts_with("guard: ") && error.contains(cause), "{condition}: {error}");
        assert_eq!(guard(&format!("principal.level > 3 && ({condition})"), &pay(), arguments, &[]), Ok(false));
    }
}

#[test]
fn an_error_in_any_rule_denies_and_quotes_no_value() {
    for head in ["forbid", "permit", "@ask forbid"] {
        let text = format!("{ALL}{head}(principal, action, resource) when {{ context.args.amount * 4444444444 > 0 }};");
        let judgement = judge(&published(&text, &pay()), &pay(), r#"{"amount":7777777777}"#, &[]);
        assert_eq!(judgement.errors, ["rule 2: its arithmetic overflowed"]);
    }
}

#[test]
fn data_that_looks_like_cedar_stays_data() {
    let entity = json!({"properties": {"type": {"type": "string"}, "id": {"type": "string"}}});
    let tool = tool(json!({"note": {}, "x": {"properties": {"__entity": entity}}}), json!({}));
    let arguments = r#"{"note":null,"x":{"__entity":{"type":"Principal","id":"ana"}}}"#;
    let condition = r#"context.args has x.__entity.id && context.args.x.__entity.id == "ana""#;
    assert_eq!(guard(condition, &tool, arguments, &[]), Ok(true));
    let unvalidated = policy(&forbid_when("context.args.x == principal")).unwrap();
    assert!(allows(&judge(&unvalidated, &tool, arguments, &[])));
}

#[test]
fn a_question_never_stands_in_for_a_permit() {
    let judgement = judge(&published("@ask forbid(principal, action, resource);", &pay()), &pay(), "{}", &[]);
    assert!(!allows(&judgement) && judgement.forbids.is_empty());
    assert_eq!(judgement.requirements, [pb::Requirement { quorum: 1, ..Default::default() }]);
}

#[test]
fn each_ask_that_matches_adds_its_requirement_in_the_order_written() {
    let text = format!(
        r#"{ALL}
        @id("z") @ask("manager") @scope("customer") @quorum("2") @independent @expires("10m")
        forbid(principal, action, resource) when {{ context.args.amount > 100 }};
        @id("a") @ask("owner") @scope("resource") forbid(principal, action, resource);"#
    );
    let policy = published(&text, &pay());
    let judgement = judge(&policy, &pay(), r#"{"amount":101,"customer":"cus_42"}"#, &[]);
    let manager = pb::Requirement {
        role: "manager:cus_42".into(),
        quorum: 2,
        independent: true,
        expires: Some(Span::seconds(600)),
    };
    let owner = pb::Requirement { role: "owner:account/1".into(), quorum: 1, ..Default::default() };
    assert!(allows(&judgement));
    assert_eq!((judgement.asks, judgement.requirements), (vec!["z".into(), "a".into()], vec![manager, owner]));

    let unscoped = judge(&policy, &pay(), r#"{"amount":101,"customer":""}"#, &[]);
    assert_eq!(unscoped.errors, ["z: its scope customer has no value"]);
    assert_eq!(unscoped.requirements.len(), 1);
}

#[test]
fn a_tool_is_judged_only_by_the_rules_that_cover_it() {
    let read = Arc::new(named("read", json!({}), json!({"effect": "EFFECT_CLASS_READ"})).unwrap());
    let policy = policy(
        r#"@freshness("10s") permit(principal, action == Action::"read", resource);
        @freshness("1m") permit(principal, action in [Action::"read"], resource) when { principal.level > 5 };
        permit(principal, action in Action::"money", resource);
        forbid(principal, action == Action::"pay", resource) when { context.now.toTime() < duration("13h") };"#,
    )
    .unwrap();
    assert_eq!(policy.validate(&[pay(), read.clone()]), Ok(Vec::new()));
    let (reading, paying) = (judge(&policy, &read, "{}", &[]), judge(&policy, &pay(), "{}", &[]));
    assert!(reading.permits == ["rule 1", "rule 3"] && allows(&reading));
    assert!(paying.permits == ["rule 3"] && paying.forbids == ["rule 4"]);
    assert_eq!((reading.freshness, policy.freshness(&read)), (Some(Span::seconds(10)), Some(Span::seconds(60))));
    assert_eq!((paying.freshness, policy.freshness(&pay())), (None, None));
    assert!(policy.reads_time(&pay()) && !policy.reads_time(&read));
}

#[test]
fn a_tool_is_ruled_out_only_if_no_call_could_be_allowed() {
    let permit_when = |condition| format!("permit(principal, action, resource) when {{ {condition} }};");
    for (text, expected) in [
        (String::new(), false),
        (permit_when("context.args.amount < 5 && !resource.locked"), true),
        (permit_when(r#"context.args.amount < 5 && principal in Role::"admin""#), false),
        (permit_when(r#"context.purpose == "sales" || context.executor.kind == "service""#), false),
        (permit_when(r#"principal.team == "a""#), false),
        (r#"permit(principal in Role::"support", action, resource == Resource::"a");"#.into(), true),
        (forbid_when("context.args.amount > 5"), true),
        (forbid_when("context.args.amount > 5 || principal.level < 4"), false),
        (format!("{ALL}@ask forbid(principal, action, resource);"), true),
    ] {
        assert_eq!(published(&text, &pay()).could_allow(&pay(), &ana(), &bot(), "refunds"), expected, "{text}");
    }
}
