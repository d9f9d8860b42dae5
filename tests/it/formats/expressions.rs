use finalgate::{pb, policy::scope_value};
use serde_json::{Value, json};

use super::{derived, tool};

fn evaluate(contract: Value, arguments: &Value) -> pb::Evaluated {
    tool(json!({}), contract).draft(&arguments.to_string()).unwrap().evaluated
}

/// A derived value, or nothing if its expression failed.
fn derive(kind: &str, expression: &str, arguments: &Value) -> Option<Value> {
    let evaluated = evaluate(json!({"derived": {"x": derived(kind, expression)}}), arguments);
    if evaluated.failed == ["derived.x"] {
        return None;
    }
    Some(serde_json::from_str::<Value>(&evaluated.derived).unwrap()["x"].take())
}

#[test]
fn a_contract_gives_the_resource_the_effect_key_and_the_facts_of_a_call() {
    let contract = json!({
        "resource": "'order/' + args.order",
        "effectKey": "args.number",
        "facts": {"own": {"expect": "args.base"}, "customer": {"resource": "args.customer.lowerAscii()"}},
    });
    let evaluated = evaluate(contract, &json!({"order": "7", "number": 12.0, "base": "abc", "customer": "CUS_1"}));
    let expected = json!({
        "resource": "order/7", "effectKey": "12", "factResources": {"customer": "cus_1"}, "factRevisions": {"own": "abc"},
    });
    assert_eq!(evaluated, serde_json::from_value(expected).unwrap());
    assert_eq!(evaluate(json!({}), &json!({})).resource, "pay");
}

#[test]
fn a_key_that_is_not_one_short_line_fails() {
    let contract = json!({"resource": "args.v", "effectKey": "args.v", "facts": {"f": {"resource": "args.v", "expect": "args.v"}}});
    for value in [json!(""), json!("a\nb"), json!("x".repeat(1025)), json!(1.5), json!(null), json!(true), json!(1e30)]
    {
        let evaluated = evaluate(contract.clone(), &json!({"v": value}));
        assert_eq!(evaluated.failed, ["resource", "effect_key", "facts.f.resource", "facts.f.expect"], "{value}");
        assert_eq!((evaluated.resource.as_str(), evaluated.fact_resources.len()), ("", 0));
    }
}

#[test]
fn money_converts_exactly() {
    for (expression, arguments, cents) in [
        ("units(args.v, 2)", json!(19.99), 1999),
        ("units(args.v, 2)", json!("19.90"), 1990),
        ("units(args.v, 2)", json!(20), 2000),
        ("units(sum(args.v), 2)", json!([0.1, 0.2, 1]), 130),
        ("sum(args.v.map(i, units(i.price, 2) * i.count))", json!([{"price": 0.07, "count": 3}]), 21),
        ("sum(args.v)", json!([]), 0),
    ] {
        assert_eq!(evaluate(json!({"costs": {"cents": expression}}), &json!({"v": arguments})).costs["cents"], cents);
    }
}

#[test]
fn a_cost_that_is_negative_overflows_or_is_not_whole_is_invalid() {
    for (expression, value) in [
        ("args.v", json!(-1)),
        ("args.v", json!(0.5)),
        ("args.v", json!("5")),
        ("args.v", json!(1e19)),
        ("args.v * 100.0", json!(19.99)),
        ("args.v * args.v", json!(4_000_000_000u64)),
        ("units(args.v, 2)", json!(0.001)),
        ("units(args.v, 2)", json!(1e17)),
        ("units(1, args.v)", json!(1_000_000_000_000u64)),
        ("sum(args.v)", json!([9e18, 9e18])),
        ("sum(args.v)", json!([1, null])),
        ("args.missing", json!(1)),
    ] {
        let evaluated = evaluate(json!({"costs": {"cents": expression}}), &json!({"v": value}));
        assert!(evaluated.invalid_costs == ["cents"] && evaluated.costs.is_empty(), "{expression} of {value}");
    }
}

#[test]
fn a_derived_value_has_its_declared_type_or_fails() {
    let arguments = json!({"tags": ["a", "bb"], "price": 1.5, "text": "x".repeat(70_000)});
    for (kind, expression, expected) in [
        ("LONG", "size(args.tags.filter(t, t.startsWith('b')))", Some(json!(1))),
        ("BOOL", "has(args.absent) || type(args.price) == double", Some(json!(true))),
        ("STRING", "args.?absent.orValue('none')", Some(json!("none"))),
        ("DECIMAL", "args.price", Some(json!("1.5000"))),
        ("STRING_SET", "args.tags", Some(json!(["a", "bb"]))),
        ("LONG_SET", "args.tags.map(t, size(t))", Some(json!([1, 2]))),
        ("LONG", "args.price", None),
        ("LONG", "9007199254740993", None),
        ("DECIMAL", "0.00001", None),
        ("STRING", "1", None),
        ("STRING", "args.text", None),
        ("LONG_SET", "args.tags", None),
    ] {
        assert_eq!(derive(kind, expression, &arguments), expected, "{expression}");
    }
}

#[test]
fn a_loop_over_an_object_goes_in_the_order_of_its_keys() {
    let keys: Vec<_> = (10..60).map(|n| format!("k{n}")).collect();
    let arguments = json!({"m": keys.iter().rev().map(|key| (key, 0)).collect::<Value>()});
    assert_eq!(derive("STRING", "args.m.map(k, k).join(',')", &arguments), Some(keys.join(",").into()));
    assert_eq!(derive("STRING", "{'b': 1, 'c': 1, 'a': 1}.filter(k, true).join()", &arguments), Some("abc".into()));
}

#[test]
fn loops_are_bounded_and_an_expression_cannot_absorb_the_failure() {
    let arguments = json!({"list": vec![1; 2000], "text": "x".repeat(500_000)});
    assert_eq!(derive("LONG", "sum(args.list.map(n, n * 2))", &arguments), Some(4000.into()));
    assert_eq!(derive("BOOL", "args.list.all(a, args.list.all(b, a == b)) || true", &arguments), None);
    assert_eq!(derive("LONG", "size(args.list.map(n, args.text))", &arguments), None);
    assert_eq!(derive("BOOL", "args.list.all(n, n == 1)", &json!({"list": vec![1; 100_001]})), None);
}

#[test]
fn an_expression_shared_by_a_group_may_test_for_a_field_that_a_tool_lacks() {
    for expression in ["has(args.branch) ? args.branch : 'none'", "'branch' in args ? args.branch : 'none'"] {
        let tool = tool(json!({"repo": {}}), json!({"resource": expression}));
        assert_eq!(tool.draft("{}").unwrap().evaluated.resource, "none");
    }
}

#[test]
fn a_scope_is_the_resource_or_a_derived_line_or_number() {
    let derived = json!({"id": "cus_1", "n": -4, "empty": "", "lines": "a\nb", "flag": true}).to_string();
    let evaluated = pb::Evaluated { resource: "order/7".into(), derived, ..Default::default() };
    let values = ["resource", "id", "n"].map(|name| scope_value(&evaluated, name).unwrap());
    assert_eq!(values, ["order/7", "cus_1", "-4"]);
    for name in ["empty", "lines", "flag", "absent"] {
        assert_eq!(scope_value(&evaluated, name), None, "{name}");
    }
    assert_eq!(scope_value(&pb::Evaluated::default(), "resource"), None);
}

#[test]
fn the_deepest_expression_that_is_accepted_also_runs() {
    for (open, close) in [("(", ")"), ("[", "][0]"), ("sum([", "])"), ("", " * 1"), ("[1].map(x, ", ")[0]")] {
        let mut nested = (1..100).rev().map(|depth| format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        let deepest = nested.find(|it| super::compile(json!({}), json!({"resource": it})).is_ok()).unwrap();
        assert_eq!(derive("LONG", &deepest, &json!({})), Some(1.into()), "{deepest}");
    }
}
