use std::{fs, path::Path};

use serde_json::json;

use super::{Manifest, Mistake};
use crate::{pb, rules::configuration::plan};

const TOOL: &str = "[tools.t]\ninput_schema = { type = 'object', properties.n.type = 'integer' }\n";

/// Reads `m.toml` beside `others`, and has the gate's rules check it.
fn checked(toml: &str, others: &[(&str, &str)]) -> Result<pb::Manifest, Mistake> {
    let folder = tempfile::tempdir().unwrap();
    others
        .iter()
        .chain([&("m.toml", toml)])
        .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let manifest = Manifest::read(&folder.path().join("m.toml"))?;
    plan(&pb::Configuration::default(), &manifest.message).map_err(|error| manifest.explain(&error))?;
    Ok(manifest.message)
}

#[track_caller]
fn assert_mistake(mistake: &Mistake, file_and_line: &str, words: &str) {
    let shown = mistake.to_string();
    assert!(shown.lines().next().unwrap().contains(&format!("/{file_and_line}:")) && shown.contains(words), "{shown}");
}

#[test]
fn each_section_becomes_its_message() {
    let manifest = checked(
        r#"
        policy = "permit(principal, action, resource);"
        principal_attributes.level = "long"
        settings = { stop_after = 0, retain_arguments = "1d 12h" }
        principals.ann = { kind = "agent", roles = ["a"], attributes.level = 3 }
        delegations.d = { grantor = "ann", grantee = "bot", tools = ["*"], expires_at = 2030-01-01T01:00:00+01:00 }
        groups.z = { tools = ["t"], lease = "1.5s" }
        groups.a = { tools = ["t"], facts.f = { source = "s", max_age = "10m", stale_attributes = '{"a":null}' } }
        tools.t = { input_schema = '{"type":"object"}', effect = "read", adapter_only = false }
        budgets.b = { measure = "status_queries", limit = 1_000, calendar = "month" }
        "#,
        &[],
    );
    let expected = json!({
        "name": "m", "policy": "permit(principal, action, resource);",
        "principalAttributes": {"level": "VALUE_TYPE_LONG"}, "settings": {"stopAfter": 0, "retainArguments": "129600s"},
        "principals": [{"id": "ann", "kind": "PRINCIPAL_KIND_AGENT", "roles": ["a"], "attributes": "{\"level\":3}"}],
        "delegations": [{"id": "d", "grantor": "ann", "grantee": "bot", "tools": ["*"], "expiresAt": "2030-01-01T00:00:00Z"}],
        "groups": [{"name": "z", "tools": ["t"], "contract": {"lease": "1.5s"}},
                   {"name": "a", "tools": ["t"],
                    "contract": {"facts": {"f": {"source": "s", "maxAge": "600s", "staleAttributes": "{\"a\":null}"}}}}],
        "tools": [{"name": "t", "inputSchema": "{\"type\":\"object\"}"}],
        "contracts": {"t": {"effect": "EFFECT_CLASS_READ", "adapterOnly": false}},
        "budgets": [{"name": "b", "measure": "MEASURE_STATUS_QUERIES", "limit": 1000, "calendar": "CALENDAR_MONTH"}],
    });
    assert_eq!(manifest.unwrap(), serde_json::from_value(expected).unwrap());
}

#[test]
fn a_mistake_is_shown_at_its_line_whoever_finds_it() {
    for (lines, line, words) in [
        ("consnet = 'waived'", 3, "did you mean `consent`?"),
        ("consent = 'never'", 3, "expected one of always, waived"),
        ("consent = 'unspecified'", 3, "unknown value"),
        ("lease = 10", 3, "a length of time"),
        ("lease = '1 month'", 3, "a length of time"),
        ("lease = '10M'", 3, "a length of time"),
        ("lease = '-1s'", 3, "longer than zero"),
        ("adapter_only = 'yes'", 3, "true or false"),
        ("max_output = -1", 3, "out of range"),
        ("effect = 'read'\neffect = 'write'", 4, "duplicate"),
        (
            "derived.'a b' = { type = 'long', expression = '1' }\n[tools.t.derived.'a.c']\ntype = 'long'\nexpression = '+'",
            6,
            "CEL",
        ),
        ("[groups.g]\ntools = ['t']\ndecimals = [\n'n',\n'missing',\n]", 7, "for the tool \"t\""),
        ("[budgets.b]\nmeasure = 'calls'", 3, "`limit` is required"),
        ("[budgets.b]\nmeasure = 'calls'\nlimit = 1\n[budgets.a]\nmeasure = 'calls'\nlimit = -1", 8, "from 0"),
        ("[tools.u]\nconsent = 'waived'", 3, "there is no tool"),
        ("[tools.u.input_schema]\ntype = 'object'\neffect_key = 'args.n'", 5, "inside a schema"),
        ("[tools.u.input_schema.properties.destination]\ntype = 'string'\nask.role = 'r'", 5, "inside a schema"),
        (&format!("a = {}1{}", format!("{{{}a = ", "a.".repeat(70)).repeat(70), "}".repeat(70)), 3, "nested more than"),
        ("[principals.p]\nowner = 'x'", 4, "unknown key"),
        ("[delegations.d]\nexpires_at = 2030-01-01T00:00:00", 4, "offset from UTC"),
        ("[delegations.d]\nexpires_at = '+1h'", 4, "offset from UTC"),
        ("[[import]]\nfile = 'gone.json'", 4, "can't read"),
    ] {
        assert_mistake(&checked(&format!("{TOOL}{lines}"), &[]).unwrap_err(), &format!("m.toml:{line}"), words);
    }
}

#[test]
fn a_mistake_in_a_policy_is_shown_at_its_line_inline_or_in_its_file() {
    let rules = "// é\npermit(principal, action, resource)\nwhen { context.args.m == 1 };\n";
    let inline = checked(&format!("policy = '''\n{rules}'''\n{TOOL}"), &[]).unwrap_err();
    assert_mistake(&inline, "m.toml:4", "when { context.args.m == 1 };");
    let windows = format!("\u{feff}{}", rules.replace('\n', "\r\n"));
    let apart = checked(&format!("policy_file = 'p.cedar'\n{TOOL}"), &[("p.cedar", &windows)]).unwrap_err();
    assert_mistake(&apart, "p.cedar:3", "when { context.args.m == 1 };");
}

#[test]
fn a_file_saved_on_windows_says_the_same() {
    let toml = format!("policy = '''\npermit(principal,\naction, resource);'''\n{TOOL}");
    assert_eq!(checked(&format!("\u{feff}{}", toml.replace('\n', "\r\n")), &[]).unwrap(), checked(&toml, &[]).unwrap());
}

#[test]
fn an_empty_file_removes_nothing() {
    assert_mistake(&checked("# half saved\n", &[]).unwrap_err(), "m.toml:1", "is empty");
}

#[test]
fn a_files_text_cannot_command_the_terminal() {
    for toml in ["\"\\u001b[2J\" = 1", "a = 1 # \u{1b}[2J", "a = '\u{202e}\u{9b}'"] {
        let shown = checked(toml, &[]).unwrap_err().to_string();
        assert!(!shown.contains(['\u{1b}', '\u{202e}', '\u{9b}']), "{shown:?}");
    }
}

fn imported(json: &str) -> Result<Vec<pb::ToolDefinition>, Mistake> {
    checked("[[import]]\nfile = 't.json'", &[("t.json", json)]).map(|manifest| manifest.tools)
}

#[test]
fn every_shape_of_tool_list_gives_the_same_tools() {
    let schema = json!({"type": "object"});
    let (mcp, function) = (json!({"name": "t", "inputSchema": schema}), json!({"name": "t", "parameters": schema}));
    let tools = imported(&json!({"tools": [mcp]}).to_string()).unwrap();
    assert_eq!(tools[0].input_schema, schema.to_string());
    assert_eq!(tools[0].hints, ["destructive", "open_world"]);
    for list in [
        json!([mcp]),
        json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [mcp]}}),
        json!([{"type": "function", "function": function}]),
        json!({"functions": [function]}),
    ] {
        assert_eq!(imported(&format!("\n {list}\n")).unwrap(), tools);
    }
}

#[test]
fn a_mistake_in_a_tool_list_is_shown_at_its_line() {
    for (second, words) in [
        (r#"{"name": "b",}"#, "key must be a string"),
        (r#"{"name": 7}"#, "expected a string"),
        (r#"{"type": "web_search"}"#, "no `name`"),
        (r#"{"name": "a"}"#, "listed twice"),
        (r#"{"name": "b", "parameters": {"type": "object", "type": "string"}}"#, "input_schema"),
    ] {
        assert_mistake(&imported(&format!("[\n{{\"name\": \"a\"}},\n{second}\n]")).unwrap_err(), "t.json:3", words);
    }
}

#[test]
fn the_examples_apply_with_no_warning() {
    for name in ["quickstart", "refunds", "github", "deploys"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}/{name}.toml"));
        let manifest = Manifest::read(&path).unwrap();
        let plan = plan(&pb::Configuration::default(), &manifest.message);
        assert_eq!(plan.unwrap_or_else(|error| panic!("{}", manifest.explain(&error))).warnings, [""; 0]);
    }
}
