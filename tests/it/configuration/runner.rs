//! `finalgate test` fails when it should, and says why.

use std::fs;

use super::{Desk, project};

const REFUND: &str = r#"do = "gate", tool = "refund", arguments = { order = "A1", amount = 5 }"#;

fn quickstart() -> Desk {
    let desk = Desk::offline();
    ["toml", "cedar"].iter().for_each(|kind| desk.copy(&project(&format!("examples/quickstart/quickstart.{kind}"))));
    desk
}

fn file(steps: &str) -> String {
    format!("manifest = 'quickstart.toml'\n[[scenario]]\nname = 'a <b> & \"c\"'\nsteps = [\n{steps}\n]\n")
}

#[tokio::test]
async fn every_kind_of_expectation_can_fail_and_shows_both_sides() {
    let desk = quickstart();
    for (expect, expected, seen) in [
        ("outcome = 'deny'", "outcome: deny", "outcome: allow"),
        ("reasons = ['forbidden']", r#"reasons: ["forbidden"]"#, "reasons: []"),
        ("subjects = ['cap']", r#"subjects: ["cap"]"#, "subjects: []"),
        ("next_action = 'rebase'", "next_action: rebase", "next_action: "),
        ("state = 'denied'", "state: denied", "state: executing"),
        ("asks = ['requester']", r#"asks: ["requester"]"#, "asks: []"),
        ("invoked = 0", "invoked: 0", "invoked: 1"),
        ("arguments = {}", "arguments: {}", r#"arguments: {"amount":5,"order":"A1"}"#),
        ("error = 'not_found'", "error: not_found", "error: (none)"),
        ("result = 'none'", "result: none", "result: (none)"),
        ("tools = []", "tools: []", "tools: (none)"),
        ("cancel = false", "cancel: false", "cancel: (none)"),
    ] {
        desk.write("a.test.toml", &file(&format!("{{ {REFUND}, expect.{expect} }}")));
        let words = ["a.test.toml:5:", &format!("- {expected}"), &format!("+ {seen}"), "0 passed, 1 failed"];
        desk.says("test .", 1, &words).await;
    }
}

#[tokio::test]
async fn a_failure_names_the_rules_and_budgets_behind_the_decision() {
    let desk = quickstart();
    desk.write("a.test.toml", &file(&format!("{{ {}, expect = 'allow' }}", REFUND.replace('5', "1500"))));
    desk.says(
        "test .",
        1,
        &["(forbidden by refund-ceiling)", "(needs 1500 of daily_refunds, which has used 0 of 2000)"],
    )
    .await;
}

#[tokio::test]
async fn an_error_fails_a_step_that_does_not_expect_it() {
    let desk = quickstart();
    desk.write("a.test.toml", &file("{ do = 'gate', tool = 'refund', expect.invoked = 0 }"));
    desk.says("test a.test.toml", 1, &["+ error: schema_violation", "required"]).await;
}

#[tokio::test]
async fn a_scenario_inherits_neither_the_state_nor_the_time_of_the_one_before() {
    let desk = quickstart();
    let until_june = r#"permit(principal, action, resource) when { context.now < datetime("2025-06-01") };"#;
    desk.write("quickstart.cedar", until_june);
    let steps = format!(
        "{{ {REFUND}, expect = 'allow' }}, {{ do = 'disable', scope = 'tenant' }}, {{ do = 'wait', for = '200d' }}"
    );
    desk.write("a.test.toml", &format!("{}[[scenario]]\nname = 'again'\nsteps = [{steps}]", file(&steps)));
    let late = file(&format!("{{ {REFUND}, expect.reasons = ['no_permit'] }}"));
    desk.write("b.test.toml", &format!("start = 2025-07-01T00:00:00Z\n{late}"));
    desk.says("test .", 0, &["3 passed"]).await;
}

#[tokio::test]
async fn testing_nothing_is_a_failure() {
    let desk = quickstart();
    desk.says("test .", 1, &["no file under . is named *.test.toml"]).await;
    desk.says("test missing", 1, &["can't read missing"]).await;
    desk.says("test quickstart.toml", 1, &["naming its `manifest`"]).await;
    for (text, words) in [
        ("manifest = 'quickstart.toml'".to_owned(), "no [[scenario]]"),
        (file(""), "tests nothing"),
        (file(&format!("{{ {REFUND} }}")), "tests nothing"),
        (file(&format!("{{ {REFUND}, expect = {{}} }}")), "expects nothing"),
        (file(&format!("{{ {REFUND}, expects = 'deny' }}")), "did you mean `expect`?"),
        (file(&format!("{{ {REFUND}, expect.reason = [] }}")), "did you mean `reasons`?"),
        (file("{ do = 'aprove', expect = 'allow' }"), "did you mean `approve`?"),
        (file("{ do = 'gate', call = 'x', expect.invoked = 0 }"), "no earlier step"),
        (file("{ do = 'apply', remove = ['budgets.x'], expect.invoked = 0 }"), "nothing at this path"),
    ] {
        desk.write("a.test.toml", &text);
        desk.says("test .", 1, &["a.test.toml:", words]).await;
    }
}

#[tokio::test]
async fn a_mistake_in_the_manifest_is_shown_in_the_manifest() {
    let desk = quickstart();
    desk.write("a.test.toml", &file(&format!("{{ {REFUND}, expect = 'allow' }}")));
    desk.write("quickstart.cedar", "\npermit(principal, action == Action::\"refnd\", resource);");
    desk.says("test .", 1, &["quickstart.cedar:2:", "refnd"]).await;
}

#[tokio::test]
async fn junit_lists_each_scenario_with_its_text_escaped_and_is_never_left_stale() {
    let desk = quickstart();
    let report = || fs::read_to_string(desk.folder.path().join("out.xml")).unwrap();
    desk.write("a.test.toml", &file(&format!("{{ {REFUND}, expect = 'allow' }}")));
    desk.says("test . --junit out.xml", 0, &["1 passed, 0 failed"]).await;
    assert!(report().contains(r#"name="a &lt;b&gt; &amp; &quot;c&quot;""#) && !report().contains("<failure"));

    desk.write("b.test.toml", &file(&format!("{{ {REFUND}, expect = 'deny' }}")));
    desk.run("test . --junit out.xml", 1).await;
    assert!(report().contains(r#"<testsuites tests="2" failures="1">"#) && report().contains("+ outcome: allow"));

    desk.write("b.test.toml", "=");
    desk.run("test . --junit out.xml", 1).await;
    assert!(report().contains(r#"<testsuites tests="1" failures="1">"#));
}

#[tokio::test]
async fn the_manifest_and_the_scenario_in_the_docs_work() {
    let first_block = |page: &str| {
        let text = fs::read_to_string(project(page)).unwrap();
        text.split("```toml\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
    };
    let desk = quickstart();
    desk.write("a.test.toml", &first_block("docs/scenarios.md"));
    desk.write("shop.toml", &first_block("docs/manifests.md"));
    desk.write("shop.cedar", "permit(principal, action, resource);");
    let asks = file("{ do = 'gate', tool = 'refund', arguments.order = 'A1', expect.asks = ['manager'] }");
    desk.write("b.test.toml", &asks.replace("quickstart", "shop"));
    desk.says("test .", 0, &["2 passed"]).await;
}
