use serde_json::{Value, json};

use super::{Plan, plan};
use crate::{
    model::{Error, Span},
    pb,
};

const SCHEMA: &str = r#"{"type":"object","properties":{"order":{"type":"string"},"amount":{"type":"number"}}}"#;
const PERMIT: &str = "permit(principal, action, resource);";

fn tool(name: &str) -> Value {
    json!({"name": name, "input_schema": SCHEMA})
}

/// Applies manifests, written as proto JSON, one after another.
fn apply(manifests: &[Value]) -> Result<Plan, Error> {
    let start = plan(&pb::Configuration::default(), &pb::Manifest::default());
    (manifests.iter()).fold(start, |last, it| plan(&last?.configuration, &serde_json::from_value(it.clone()).unwrap()))
}

fn refusal(manifests: &[Value]) -> Error {
    apply(manifests).err().unwrap_or_else(|| panic!("accepted: {manifests:?}"))
}

fn changes(plan: &Plan) -> Vec<String> {
    plan.changes.iter().map(|it| format!("{:?} {} {}", it.action(), it.kind, it.name).trim().to_owned()).collect()
}

#[test]
fn a_named_manifest_removes_only_what_it_made() {
    let budget = json!({"name": "cap", "measure": "MEASURE_CALLS", "limit": 1});
    let plan = apply(&[
        json!({"tools": [tool("imported")]}),
        json!({"name": "b", "tools": [tool("theirs")]}),
        json!({"name": "a", "tools": [tool("old"), tool("kept")], "budgets": [budget], "principals": [{"id": "p"}],
               "settings": {"stop_after": 3}, "policy": PERMIT}),
        json!({"name": "a", "tools": [tool("kept")], "delegations": [{"grantor": "x", "grantee": "y"}]}),
    ])
    .unwrap();
    assert_eq!(changes(&plan), ["Remove tool old", "Remove budget cap", "Remove settings"]);
    assert_eq!(Vec::from_iter(plan.configuration.revisions.keys()), ["imported", "kept", "theirs"]);
    let owners = json!({"delegation/x:y": "a", "tool/kept": "a", "tool/theirs": "b"});
    assert!(plan.configuration.owners.iter().all(|(item, owner)| owners[item] == *owner));
    assert_eq!(plan.configuration.owners.len(), 3);
    assert_eq!(plan.policy.source.text, PERMIT);
}

#[test]
fn what_one_manifest_made_no_other_can_change() {
    let items = [
        ("tools", json!([tool("t")]), "tools[0]"),
        ("contracts", json!({"imported": {}}), "contracts.imported"),
        ("groups", json!([{"name": "g", "tools": ["*"]}]), "groups[0]"),
        ("budgets", json!([{"name": "b", "measure": "MEASURE_CALLS"}]), "budgets[0]"),
        ("principals", json!([{"id": "p"}]), "principals[0]"),
        ("delegations", json!([{"id": "d"}]), "delegations[0]"),
        ("resource_attributes", json!({"x": "VALUE_TYPE_BOOL"}), "resource_attributes.x"),
        ("settings", json!({"stop_after": 1}), "settings.stop_after"),
    ];
    for ((key, item, field), other) in items.iter().flat_map(|item| [(item, "second"), (item, "")]) {
        let imported = json!({"tools": [tool("imported")]});
        let error = refusal(&[imported, json!({"name": "first", *key: item}), json!({"name": other, *key: item})]);
        assert!(error.field == *field && error.message.contains("\"first\""), "{error}");
    }
}

#[test]
fn the_policy_passes_between_a_manifest_and_publishing_but_not_between_manifests() {
    let by = |name: &str, comment: &str| json!({"name": name, "policy": format!("// {comment}\n{PERMIT}")});
    let published = apply(&[by("a", "1"), by("", "2")]).unwrap();
    assert!(published.warnings.iter().any(|it| it.contains("replaces the policy of the manifest \"a\"")));
    assert!(apply(&[by("a", "1"), by("", "2"), by("b", "3")]).unwrap().policy.source.text.starts_with("// 3"));
    assert_eq!(refusal(&[by("a", "1"), by("b", "2")]).field, "policy");
}

#[test]
fn a_revision_moves_with_the_meaning_and_not_with_the_wording() {
    let revision = |tool: Value, contract: Value| {
        let plan = apply(&[json!({"tools": [tool], "contracts": {"t": contract}})]).unwrap();
        plan.configuration.revisions["t"].clone()
    };
    let first = revision(tool("t"), json!({"credentials": ["a", "b"]}));
    let respelt = serde_json::to_string_pretty(&serde_json::from_str::<Value>(SCHEMA).unwrap()).unwrap();
    let reworded = json!({"name": "t", "description": "new", "input_schema": respelt, "hints": ["read_only"]});
    assert_eq!(revision(reworded, json!({"credentials": ["b", "a", "b"]})), first);
    assert_ne!(revision(tool("t"), json!({"credentials": ["a", "b"], "adapter_version": "2"})), first);
    assert_ne!(revision(json!({"name": "t"}), json!({"credentials": ["a", "b"]})), first);
}

#[test]
fn only_a_trusted_and_consistent_hint_makes_a_read() {
    let reads = |hints: Value, trusted: bool| {
        let plan = apply(&[json!({"tools": [{"name": "t", "hints": hints, "trust_hints": trusted}],
                                  "groups": [{"name": "reads", "hints": ["read_only"]}]})]);
        let tool = plan.unwrap().tools.remove(0);
        (tool.contract().is_read(), tool.mapping.groups.len())
    };
    assert_eq!(reads(json!(["read_only"]), true), (true, 1));
    assert_eq!(reads(json!(["read_only"]), false), (false, 0));
    assert_eq!(reads(json!(["read_only", "destructive"]), true), (false, 0));
}

#[test]
fn later_layers_replace_values_and_join_lists_whichever_manifest_came_first() {
    let group = |name: &str, contract: Value| json!({"name": name, "tools": ["t*"], "contract": contract});
    let a = json!({"name": "a", "tools": [tool("t")],
        "groups": [group("z", json!({"destination": "1", "lease": "5s", "credentials": ["x"], "ask": {"role": "r", "quorum": 2}})),
                   group("y", json!({"destination": "2", "adapter_version": "2"}))],
        "contracts": {"t": {"lease": "0.5s", "credentials": ["w"], "ask": {"role": "s"}}}});
    let b = json!({"name": "b", "groups": [group("x", json!({"adapter_version": "3"}))]});
    let plan = apply(&[a.clone(), b.clone()]).unwrap();
    assert_eq!(plan.configuration, apply(&[b, a]).unwrap().configuration);
    let contract = plan.tools[0].contract();
    assert_eq!((contract.destination(), contract.adapter_version()), ("2", "3"));
    assert_eq!(contract.lease, Some(Span::micros(500_000)));
    assert_eq!(contract.credentials, ["w", "x"]);
    assert_eq!(contract.ask, Some(pb::AskRule { role: "s".into(), quorum: 2, ..Default::default() }));
}

#[test]
fn a_mistake_is_refused_at_its_path() {
    let contract = |it: Value| json!({"contracts": {"t": it}});
    let group = |it: Value| json!({"groups": [{"name": "g", "tools": ["*"], "contract": it}]});
    let budget = |mut it: Value| {
        it["name"] = "b".into();
        it.as_object_mut().unwrap().entry("measure").or_insert("MEASURE_CALLS".into());
        json!({"budgets": [it]})
    };
    let broken = json!({"total": {"expression": "1 +", "type": "VALUE_TYPE_LONG"}});
    let mut shadowed = group(json!({"derived": broken, "decimals": ["zzz"]}));
    shadowed["contracts"] =
        json!({"t": {"derived": {"n": {"expression": "1", "type": "VALUE_TYPE_LONG"}}, "decimals": ["amount"]}});
    let mistakes = [
        (json!({"tools": [tool("t"), tool("t")]}), "tools[1]"),
        (json!({"tools": [{"name": "t*"}]}), "tools[0].name"),
        (json!({"tools": [{"name": "t", "input_schema": r#"{"type":"objekt"}"#}]}), "tools[0].input_schema"),
        (json!({"tools": [{"name": "t", "connection": "a/b"}]}), "tools[0].connection"),
        (json!({"contracts": {"u": {}}}), "contracts.u"),
        (json!({"groups": [{"name": "t", "tools": ["*"]}]}), "groups[0].name"),
        (json!({"groups": [{"name": "g"}]}), "groups[0]"),
        (json!({"groups": [{"name": "g", "hints": ["readonly"]}]}), "groups[0].hints[0]"),
        (contract(json!({"derived": broken})), "contracts.t.derived.total.expression"),
        (group(json!({"derived": broken})), "groups[0].contract.derived.total.expression"),
        (shadowed, "groups[0].contract.decimals[0]"),
        (contract(json!({"lease": "0s"})), "contracts.t.lease"),
        (contract(json!({"ask": {"role": "r", "expires": "2592001s"}})), "contracts.t.ask.expires"),
        (contract(json!({"ask": {"quorum": 2}})), "contracts.t.ask.quorum"),
        (contract(json!({"ask": {"independent": true}})), "contracts.t.ask.independent"),
        (group(json!({"ask": {"role": "r", "scope": "customer"}})), "groups[0].contract.ask.scope"),
        (contract(json!({"effect": "EFFECT_CLASS_READ", "effect_key": "args.order"})), "contracts.t.effect_key"),
        (contract(json!({"facts": {"f": {"source": "a/b"}}})), "contracts.t.facts.f.source"),
        (contract(json!({"facts": {"f": {"source": "s", "expect": "args.order"}}})), "contracts.t.facts.f.expect"),
        (budget(json!({"limit": -1})), "budgets[0].limit"),
        (budget(json!({"per": ["run", "customer"]})), "budgets[0].per[1]"),
        (budget(json!({"measure": "MEASURE_COST", "unit": "cents"})), "budgets[0].unit"),
        (budget(json!({"window": "60s", "calendar": "CALENDAR_DAY"})), "budgets[0].calendar"),
        (budget(json!({"calendar": "CALENDAR_DAY", "time_zone": "Europe/Atlantis"})), "budgets[0].time_zone"),
        (budget(json!({"measure": "MEASURE_CONCURRENCY", "window": "60s"})), "budgets[0].window"),
        (json!({"policy": r#"permit(principal, action == Action::"u", resource);"#}), "policy"),
        (json!({"principals": Vec::from_iter((0..5001).map(|id| json!({"id": id.to_string()})))}), ""),
        (json!({"policy": "x".repeat(4 << 20)}), ""),
    ];
    for (mut manifest, field) in mistakes {
        manifest.as_object_mut().unwrap().entry("tools").or_insert(json!([tool("t")]));
        let error = refusal(&[manifest]);
        assert_eq!(error.field, field, "{error}");
    }
}

#[test]
fn a_change_that_breaks_something_applied_before_names_it() {
    let rule = "\npermit(principal, action == Action::\"t\", resource);";
    for (earlier, named) in [
        (json!({"name": "b", "contracts": {"t": {}}}), "the contract of \"t\""),
        (json!({"policy": rule}), "the policy in force at its line 2"),
    ] {
        let error = refusal(&[json!({"name": "a", "tools": [tool("t")]}), earlier, json!({"name": "a"})]);
        assert!(error.field.is_empty() && error.span.is_none() && error.message.contains(named), "{error}");
    }
}

#[test]
fn a_guard_that_guards_nothing_is_warned_of() {
    let warnings = |mut manifest: Value| {
        manifest["tools"] = json!([tool("refund")]);
        manifest["policy"] = PERMIT.into();
        apply(&[manifest]).unwrap().warnings
    };
    let group = |name: &str, consent: &str| json!({"name": name, "tools": ["*"], "contract": {"consent": consent}});
    assert_eq!(warnings(json!({})), [""; 0]);
    for (manifest, warning) in [
        (json!({"budgets": [{"name": "b", "measure": "MEASURE_CALLS", "tools": ["refnd"]}]}), "matches no tool"),
        (json!({"groups": [{"name": "g", "tools": ["refund", "delete_*"]}]}), "\"delete_*\" matches no tool"),
        (json!({"groups": [{"name": "g", "hints": ["destructive"]}]}), "hints are trusted"),
        (json!({"groups": [group("a", "CONSENT_MODE_ALWAYS"), group("b", "CONSENT_MODE_WAIVED")]}), "loosens"),
        (json!({"contracts": {"refund": {"effect": "EFFECT_CLASS_READ", "ask": {"role": "r"}}}}), "a read asks only"),
    ] {
        let warnings = warnings(manifest);
        assert!(warnings.len() == 1 && warnings[0].contains(warning), "{warnings:?}");
    }
}

#[test]
fn a_change_that_restarts_a_budget_is_warned_of() {
    let manifest = |limit: u32, per: &str| {
        json!({"policy": PERMIT, "tools": [tool("t")],
               "budgets": [{"name": "b", "measure": "MEASURE_CALLS", "limit": limit, "per": [per]}]})
    };
    assert_eq!(apply(&[manifest(5, "run"), manifest(3, "run")]).unwrap().warnings, [""; 0]);
    assert!(apply(&[manifest(5, "run"), manifest(5, "tool")]).unwrap().warnings[0].contains("from zero"));
}

#[test]
fn a_change_says_what_differs_and_applying_again_changes_nothing() {
    let manifest = |limit: u32, consent: &str| {
        json!({"name": "a", "tools": [tool("t")], "contracts": {"t": {"consent": consent}}, "policy": PERMIT,
               "budgets": [{"name": "b", "measure": "MEASURE_CALLS", "limit": limit}]})
    };
    let first = manifest(5, "CONSENT_MODE_ALWAYS");
    assert_eq!(apply(&[first.clone(), first.clone()]).unwrap().changes, []);
    let plan = apply(&[first, manifest(0, "CONSENT_MODE_WAIVED")]).unwrap();
    assert_eq!(Vec::from_iter(plan.changes.iter().map(|it| &it.detail)), ["consent always → waived", "limit 5 → 0"]);
}
