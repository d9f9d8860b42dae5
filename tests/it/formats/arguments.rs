use finalgate::{pb::ErrorReason, policy::Draft};
use serde_json::{Value, json};

use super::{compile, derived, tool};

/// The canonical arguments, or the path of the field that was refused.
fn drafted(schema: &Value, arguments: &str) -> Result<String, String> {
    let tool = compile(schema.clone(), json!({})).unwrap();
    let draft = tool.draft(arguments).map_err(|error| error.field)?;
    let complete = Draft { has_defaults: false, ..draft.clone() };
    assert_eq!(tool.draft(&draft.arguments).unwrap(), complete, "drafting again changes nothing");
    Ok(draft.arguments)
}

#[test]
fn defaults_are_filled_in_at_every_level_before_validation() {
    let schema = json!({
        "required": ["mode"],
        "properties": {
            "mode": {"default": "safe"},
            "note": {"type": "string", "default": null},
            "options": {"$ref": "#/$defs/options", "default": {}},
            "more": {"items": {"anyOf": [{"$ref": "#/$defs/options"}, {"type": "null"}]}},
        },
        "$defs": {"options": {"type": "object", "properties": {"force": {"default": false}}}},
    });
    assert_eq!(
        drafted(&schema, r#"{"more":[{},null,{"force":true}]}"#).unwrap(),
        r#"{"mode":"safe","more":[{"force":false},null,{"force":true}],"options":{"force":false}}"#
    );
}

#[test]
fn the_default_of_one_alternative_is_not_given_to_another() {
    let schema = json!({"anyOf": [{"properties": {"a": {"default": 1}}}, {"properties": {"b": {}}}]});
    assert_eq!(drafted(&schema, r#"{"b":2}"#).unwrap(), r#"{"b":2}"#);
}

#[test]
fn defaults_cannot_grow_a_call_past_its_limits() {
    let endless = json!({"properties": {"a": {"$ref": "#", "default": {}}, "b": {"$ref": "#", "default": {}}}});
    let wide = json!({"properties": {"rows": {"items": {"properties": {"text": {"default": "x".repeat(100_000)}}}}}});
    for (schema, arguments) in [(endless, json!({})), (wide, json!({"rows": vec![json!({}); 50_000]}))] {
        let error = compile(schema, json!({})).unwrap().draft(&arguments.to_string()).unwrap_err();
        assert_eq!(error.reason, ErrorReason::LimitExceeded);
    }
}

#[test]
fn a_field_that_the_schema_does_not_list_is_refused_wherever_it_is() {
    let item = json!({"type": "object", "properties": {"id": {}}});
    let schema = json!({
        "allOf": [{"properties": {"list": {"items": {"$ref": "#/$defs/item"}}}}],
        "properties": {
            "pair": {"prefixItems": [{}, item]},
            "either": {"oneOf": [{"type": "string"}, item]},
            "map": {"additionalProperties": item},
            "tree": {"$ref": "#"},
        },
        "$defs": {"item": item},
    });
    for (arguments, field) in [
        (r#"{"admin":true}"#, "admin"),
        (r#"{"list":[{"id":1},{"id":2,"x":0}]}"#, "list[1].x"),
        (r#"{"pair":[{"free":1},{"x":0}]}"#, "pair[1].x"),
        (r#"{"either":{"x":0}}"#, "either.x"),
        (r#"{"map":{"any":{"x":0}}}"#, "map.any.x"),
        (r#"{"tree":{"tree":{"x":0}}}"#, "tree.tree.x"),
    ] {
        assert_eq!(drafted(&schema, arguments), Err(field.into()));
    }
}

#[test]
fn unlisted_fields_pass_where_the_schema_or_the_contract_opts_in() {
    let listed = json!({"a": {}});
    for schema in [
        json!({}),
        json!({"type": "object", "properties": {}}),
        json!({"properties": listed, "additionalProperties": true}),
        json!({"properties": listed, "patternProperties": {"^x": {}}}),
        json!({"anyOf": [{"properties": listed}, {"type": "object"}]}),
    ] {
        assert!(drafted(&schema, r#"{"x":1}"#).is_ok(), "{schema}");
    }
    assert!(tool(listed, json!({"allowUnknownFields": true})).draft(r#"{"x":1}"#).is_ok());
}

#[test]
fn a_violation_names_its_field_and_quotes_no_value() {
    let row = json!({"required": ["price"], "properties": {"price": {"type": "number"}}});
    let tool = tool(json!({"items": {"items": row}}), json!({}));
    for arguments in [r#"{"items":[{"price":1},{"price":"hunter2"}]}"#, r#"{"items":[{"price":1},{}]}"#] {
        let error = tool.draft(arguments).unwrap_err();
        assert_eq!((error.reason, error.field.as_str()), (ErrorReason::SchemaViolation, "items[1].price"));
        assert!(!error.message.contains("hunter2"), "{error}");
    }
    assert_eq!(tool.draft("[]").unwrap_err().message, "must be a JSON object");
}

#[test]
fn a_path_with_more_than_one_reading_is_refused() {
    let files = json!({"files": {"type": "array", "items": {"properties": {"path": {"type": "string"}}}}});
    let tool = tool(files, json!({"paths": ["files[].path"]}));
    let draft = |path: &str| tool.draft(&json!({"files": [{}, {"path": path}]}).to_string());
    for path in ["a", "/", ".", "/etc/hosts", ".github/ci.yml", "my notes/100%.txt", "a..b/ü", "a~"] {
        assert!(draft(path).is_ok(), "{path}");
    }
    for path in [
        "",
        "..",
        "a/../b",
        "./a",
        "a/.",
        "a//b",
        "//a",
        "a/",
        "a\\b",
        "~/a",
        "a\0",
        "a\u{202e}b",
        "%2e%2e/a",
        "a%2Fb",
        "a./b",
        "a /b",
    ] {
        assert_eq!(draft(path).unwrap_err().field, "files[1].path", "{path:?}");
    }
}

#[test]
fn a_mistake_in_a_contract_is_refused_with_its_field() {
    let schema =
        json!({"properties": {"n": {"type": "number"}, "tags": {"type": "array", "items": {"type": "string"}}}});
    let total = |expression: &str| json!({"derived": {"total": derived("LONG", expression)}});
    let at = "contract.derived.total.expression";
    for (contract, field, cause) in [
        (total("1 +"), at, "line 1 column"),
        (total(""), at, "is empty"),
        (total("n"), at, "write `args.n`"),
        (total("args.m"), at, "args.m"),
        (total("summ(args.tags)"), at, "no function `summ`"),
        (total("args.tags.map(t, u)"), at, "`u` is not defined"),
        (total("args.tags.join(args.tags[0])"), at, "in quotes"),
        (total(&format!("{}1{}", "(".repeat(2000), ")".repeat(2000))), at, "not valid CEL"),
        (total(&format!("1{}", "+1".repeat(2000))), at, ""),
        (total(&format!("args{}", ".n".repeat(2000))), at, ""),
        (json!({"derived": {"total": {"expression": "1"}}}), "contract.derived.total.type", "required"),
        (json!({"derived": {"resource": derived("LONG", "1")}}), "contract.derived.resource", "scopes"),
        (json!({"resource": "repo"}), "contract.resource", "'repo' for text"),
        (json!({"costs": {"usd": "("}}), "contract.costs.usd", "CEL"),
        (json!({"facts": {"f": {"expect": "args.m"}}}), "contract.facts.f.expect", "args.m"),
        (json!({"facts": {"f": {"staleAttributes": "[]"}}}), "contract.facts.f.stale_attributes", "object"),
        (json!({"decimals": ["n", "m"]}), "contract.decimals[1]", "no field"),
        (json!({"paths": ["tags"]}), "contract.paths[0]", "items[]"),
        (json!({"paths": ["n"]}), "contract.paths[0]", "number"),
    ] {
        let error = compile(schema.clone(), contract).unwrap_err();
        assert_eq!((error.reason, error.field.as_str()), (ErrorReason::InvalidConfiguration, field), "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_schema_that_is_wrong_or_refers_outside_itself_is_refused() {
    for schema in [
        json!([]),
        json!({"type": "string"}),
        json!({"properties": {"a": {"type": "text"}}}),
        json!({"properties": {"a": {"pattern": "("}}}),
        json!({"properties": {"a": {"$ref": "other.json"}}}),
        json!({"properties": {"a": {"$ref": "#/$defs/missing"}}}),
    ] {
        assert_eq!(compile(schema.clone(), json!({})).unwrap_err().field, "input_schema", "{schema}");
    }
}

#[test]
fn a_small_schema_that_describes_a_vast_tree_still_compiles() {
    let level =
        |n: usize| -> Value { (0..10).map(|f| (format!("f{f}"), json!({"$ref": format!("#/$defs/{n}")}))).collect() };
    let levels: Value = (0..20).map(|n| (n.to_string(), json!({"properties": level((n + 1) % 20)}))).collect();
    let schema = json!({"properties": level(0), "$defs": levels});
    assert_eq!(drafted(&schema, r#"{"f1":{"f2":{"x":1}}}"#), Err("f1.f2.x".into()));
}

#[test]
fn a_recursive_schema_takes_arguments_of_the_greatest_depth() {
    let schema = json!({"properties": {"a": {"oneOf": [{"$ref": "#", "type": "object"}, {"type": "integer"}]}}});
    let nested = |core| format!("{}{core}{}", r#"{"a":"#.repeat(64), "}".repeat(64));
    assert_eq!(drafted(&schema, &nested("1")), Ok(nested("1")));
    assert!(drafted(&schema, &nested("true")).is_err());
}
