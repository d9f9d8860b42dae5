//! What rules see of facts that are fresh, stale and missing.

use finalgate::{pb, policy::Seen};
use serde_json::json;

use super::{guard, tool};

fn fact(attributes: &str) -> pb::Fact {
    pb::Fact { resource: "pay".into(), revision: "r1".into(), attributes: attributes.into(), ..Default::default() }
}

fn seen<'a>(name: &'a str, fact: Option<&'a pb::Fact>, fresh: bool) -> Seen<'a> {
    Seen { name, fact, fresh }
}

#[test]
fn the_resource_carries_only_the_facts_about_itself() {
    let tool = tool(json!({}), json!({"facts": {"own": {}, "other": {"resource": "'x'"}}}));
    let (own, other) = (fact(r#"{"locked":true}"#), fact(r#"{"locked":false,"owner":"bo"}"#));
    let facts = [seen("other", Some(&other), true), seen("own", Some(&own), true)];
    let condition = r#"resource.locked && resource.revision == "r1" && !(resource has owner)
        && context.facts.own.fresh && context.facts.own.resource == "pay" && context.facts.other.owner == "bo""#;
    assert_eq!(guard(condition, &tool, "{}", &facts), Ok(true));
}

#[test]
fn no_way_of_asking_about_a_missing_or_stale_fact_skips_a_forbid() {
    let tool = tool(json!({}), json!({"facts": {"own": {}}}));
    let old = fact(r#"{"locked":false,"owner":"ana"}"#);
    for question in [
        "resource.locked",
        "resource has locked",
        "resource has locked && resource.locked",
        r#"resource.revision == "r1""#,
        "context.facts has own",
        "context.facts.own has locked",
        "context has facts.own.locked",
        "context.facts.own.fresh",
    ] {
        for (facts, cause) in [
            (vec![], "missing"),
            (vec![seen("own", None, true)], "missing"),
            (vec![seen("own", Some(&old), false)], "stale"),
        ] {
            for condition in [question.to_owned(), format!("!({question})")] {
                assert!(guard(&condition, &tool, "{}", &facts).unwrap_err().ends_with(cause), "{condition}");
            }
        }
    }
}

#[test]
fn a_stale_fact_shows_only_its_stale_attributes() {
    let tool = tool(json!({}), json!({"facts": {"own": {"staleAttributes": r#"{"locked":true}"#}}}));
    let old = fact(r#"{"locked":false,"owner":"ana"}"#);
    let stale = [seen("own", Some(&old), false)];
    assert_eq!(guard("resource.locked && !context.facts.own.fresh", &tool, "{}", &stale), Ok(true));
    for hidden in ["resource has owner", r#"resource.owner == "ana""#, r#"resource.revision == "r1""#] {
        assert!(guard(hidden, &tool, "{}", &stale).unwrap_err().ends_with("stale"), "{hidden}");
    }
    assert!(guard("resource.locked", &tool, "{}", &[seen("own", None, false)]).unwrap_err().ends_with("missing"));
}

#[test]
fn an_attribute_that_is_absent_null_or_of_the_wrong_type_denies() {
    let tool = tool(json!({}), json!({"facts": {"own": {}}}));
    for (attributes, cause) in [("", "absent"), (r#"{"locked":null}"#, "null"), (r#"{"locked":"no"}"#, "declared type")]
    {
        let error = guard("resource.locked", &tool, "{}", &[seen("own", Some(&fact(attributes)), true)]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn two_facts_that_disagree_about_the_resource_deny() {
    let tool = tool(json!({}), json!({"facts": {"a": {}, "b": {}}}));
    let (a, b) = (fact(r#"{"locked":false}"#), fact(r#"{"locked":true,"owner":"bo"}"#));
    let facts = [seen("a", Some(&a), true), seen("b", Some(&b), true)];
    assert!(guard("resource.locked", &tool, "{}", &facts).unwrap_err().contains("differs"));
    assert_eq!(guard(r#"resource.owner == "bo" && resource.revision == "r1""#, &tool, "{}", &facts), Ok(true));
}
