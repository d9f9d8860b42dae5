//! An admin's tasks.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::shell::{Intent, Server, gate, text};

#[test]
fn tokens_principals_and_delegations_are_managed_one_at_a_time() {
    let (_gate, shell) = gate();
    shell.ok(r#"principal set ana --role manager:cus_1 --attributes {"team":"eu"}"#);
    shell.run("principal show ana").says("manager:cus_1").says(r#"{"team":"eu"}"#).says("active");
    shell.ok("delegation set ana worker --tool note");
    shell.ok("run start --requester ana");
    for (stop, undo) in [
        ("principal suspend ana", "principal reinstate ana"),
        ("principal remove ana", "principal reinstate ana"),
        ("delegation revoke ana:worker", "delegation reinstate ana:worker"),
    ] {
        shell.ok(stop);
        shell.run("run start --requester ana").exits(1);
        shell.ok(undo);
        shell.ok("run start --requester ana");
    }

    let created = shell.json("token create ana --grant reviewer,source --source git --expires 1day");
    let (id, secret) = (text(&created["token"]["id"]), text(&created["secret"]));
    let ana = shell.with("FINALGATE_TOKEN", &secret);
    ana.ok("questions");
    assert!(!shell.run("token list").says(&id).says("source (git)").stdout.contains(&secret));
    shell.ok(&format!("token revoke {id}"));
    ana.run("questions").fails("UNAUTHENTICATED");
}

#[test]
fn a_directory_is_imported_in_chunks_and_in_the_order_of_its_lines() {
    let (_gate, shell) = gate();
    let user = |n| {
        let principal = json!({ "principal": { "id": format!("u{n}"), "attributes": { "n": n } } });
        let delegation = json!({ "delegation": { "grantor": format!("u{n}"), "grantee": "worker", "tools": ["*"] } });
        format!("{principal}\r\n{delegation}\r\n\r\n")
    };
    let users = format!("\u{feff}{}", (0..600).map(user).collect::<String>());
    assert_eq!(shell.feed("directory import - --json", &users).exits(0).json()["changed"], 1200);
    shell.feed("directory import -", &users).says("1200 lines imported, 0 changes");
    shell.ok("run start --requester u599");

    let ends_revoked = r#"{"reinstate_delegation":"u599:worker"}
        {"revoke_delegation":"u599:worker"}"#;
    shell.feed("directory import -", ends_revoked).exits(0);
    shell.run("run start --requester u599").exits(1);
}

#[test]
fn a_mistake_in_a_directory_file_is_named_by_its_line() {
    let (_gate, shell) = gate();
    let misspelt = r#"{"principal":{"id":"ana"}}
        {"delegation":{"grantor":"ana","grantee":"worker","tools":["*"],"resource":["a"]}}"#;
    shell.feed("directory import -", misspelt).fails("-:2:").fails("unknown field `resource`");
    shell.run("principal show ana").fails("NOT_FOUND");

    let refused = r#"{"principal":{"id":"ana"}}
        {"principal":{"id":"ana","roles":["x"]}}
        {"delegation":{"grantor":"ana","grantee":"worker","tools":[]}}"#;
    shell.feed("directory import -", refused).fails("-:3: tools").fails("before line 2 were imported");
}

#[test]
fn a_kill_switch_is_lifted_only_with_the_digest_of_what_was_shown() {
    let (_gate, shell) = gate();
    shell.run("disable tool note --note incident").exits(0).says("tool note");
    shell.prepare("note", "{}", 3);
    let digest = text(&shell.json("status")["digest"]);
    shell.run("restore tool note").says("tool note: incident").says("permit (").fails(&format!("--digest {digest}"));
    shell.prepare("note", "{}", 3);
    shell.ok(&format!("restore tool note --digest {digest}"));
    shell.prepare("note", "{}", 0);
    shell.ok("disable tenant");
    shell.prepare("send", "{}", 3);
}

#[test]
fn more_budget_is_requested_and_granted() {
    let (_gate, shell) = gate();
    let budget = json!({ "name": "calls", "measure": "MEASURE_CALLS", "limit": 1 });
    shell.call("finalgate.v1.AdminService.Apply", json!({ "manifest": { "budgets": [budget] } })).exits(0);
    shell.ok(&format!("gate {}", shell.prepare("note", "{}", 0)));
    let intent @ Intent { id, .. } = &shell.prepare("note", "{}", 3);
    for (answer, exit) in [("refuse", 3), ("grant", 0)] {
        shell.run(&format!("gate {intent}")).exits(3).says("finalgate budget request");
        let request = text(&shell.json(&format!("budget request {id} calls 1 --note urgent"))["increase"]["id"]);
        shell.run("budget list").says(&request).says("urgent");
        shell.ok(&format!("budget {answer} {request}"));
        shell.run(&format!("gate {intent}")).exits(exit);
    }
}

#[test]
fn call_refuses_json_that_is_not_the_request() {
    let (_gate, shell) = gate();
    shell.run(r#"call StartRun {"porpoise":"x"}"#).fails("porpoise");
    shell.run("call StartRun {}{}").fails("trailing");
    assert!(shell.run("call /finalgate.v1.GateService/StartRun").exits(0).json()["runId"].is_string());
}

#[test]
fn call_prints_a_stream_as_one_line_for_each_message() {
    let (_gate, shell) = gate();
    let intent = shell.prepare("note", "{}", 0);
    let mut watch = Server::spawn(shell.command("call Watch {\"from\":0}"));
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut messages = lines.take(20).map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap().to_string());
    assert!(messages.any(|message| message.contains(&intent.id)));
    let later = shell.prepare("note", "{}", 0);
    assert!(messages.any(|message| message.contains(&later.id)));
}
