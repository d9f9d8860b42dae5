//! A call's life, from the terminals of a worker and a reviewer.

use serde_json::json;

use super::shell::{Intent, gate, text};

/// The command that a dispatch ends with, for another outcome.
fn report(dispatch: &str, outcome: &str) -> String {
    let line = dispatch.lines().find_map(|line| line.split_once("finalgate report")).unwrap().1;
    format!("report {}", line.replace("succeeded", outcome))
}

#[test]
fn exit_codes_follow_a_call_from_pending_to_done() {
    let (_gate, shell) = gate();
    let intent = shell.prepare("send", "\u{feff}{ \"to\": \"ana\",\r\n \"amount\": 5.0 }\r\n", 4);
    shell.run(&format!("gate {intent}")).exits(4).says("CONSENT_PENDING").says("wait for answer");
    shell.run("questions").says(&intent.id).says(r#"{"amount":5,"to":"ana"}"#);
    shell.run(&format!("show {}", intent.id)).says(&format!("finalgate approve {intent}")).says("risk");

    let other = shell.prepare("note", "{}", 0);
    shell.run(&format!("approve {} --digest {}", intent.id, other.digest)).fails("DIGEST_MISMATCH");
    let worker = shell.with("FINALGATE_TOKEN", &shell.0["FINALGATE_WORKER_TOKEN"]);
    worker.run(&format!("approve {intent}")).fails("GRANT_MISSING");
    shell.with("FINALGATE_TOKEN", "").run(&format!("approve {intent}")).fails("UNAUTHENTICATED");
    shell.run(&format!("approve {intent}")).exits(0).says("confirmed");
    shell.run("questions").says("No question waits");

    let dispatch = shell.run(&format!("gate {intent}")).exits(0).says(r#"{"amount":5,"to":"ana"}"#).stdout;
    shell.run(&report(&dispatch, "succeeded --result sent-42")).exits(0).says("succeeded");
    shell.run(&format!("gate {intent}")).exits(3).says("EFFECT_COMPLETED").says("sent-42");
    let again = json!({ "requestId": "again", "intentId": intent.id, "digest": intent.digest });
    assert_eq!(shell.call("FinalGate", again).exits(3).json()["decision"]["outcome"], "OUTCOME_DENY");

    shell.feed(&format!("prepare --run {} send -", shell.start_run()), r#"{"a":1,"a":2}"#).fails("INVALID_JSON");
}

#[test]
fn a_reviewer_can_decline_edit_revoke_or_do_it_by_hand() {
    let (_gate, shell) = gate();
    let declined = shell.prepare("send", "{}", 4);
    shell.ok(&format!("decline {declined} --note too-much"));
    shell.run(&format!("gate {declined}")).exits(3).says("CONSENT_DECLINED").says("too-much").says("new approval");

    let original = shell.prepare("send", r#"{"amount":500}"#, 4);
    let edited = Intent::of(&shell.feed(&format!("edit {original} - --json"), r#"{"amount":50}"#).exits(0).json());
    shell.run(&format!("gate {original}")).exits(3).says("SUPERSEDED").says(&edited.id);
    shell.ok(&format!("approve {edited} --valid-for 5m"));
    shell.ok(&format!("revoke {}", edited.id));
    shell.run(&format!("gate {edited}")).exits(3).says("CONSENT_REVOKED");

    let later = shell.prepare("send", "{}", 4);
    shell.run(&format!("approve {later} --not-before 1h")).exits(0).says("CONSENT_NOT_YET_VALID");
    shell.ok(&format!("done-by-hand {} --note phoned", later.id));
    shell.run(&format!("gate {later}")).exits(3).says("EFFECT_COMPLETED");
}

#[test]
fn nothing_that_an_agent_writes_can_steer_a_reviewers_terminal() {
    let (_gate, shell) = gate();
    let nasty = "a\u{1b}[2J\u{9b}2J\u{202e}\u{200b}\r\ndigest       forged";
    let run = text(&shell.call("StartRun", json!({ "purpose": nasty })).exits(0).json()["runId"]);
    let arguments = json!({ "to": nasty }).to_string();
    let intent = Intent::of(&shell.feed(&format!("prepare --json --run {run} send -"), &arguments).exits(4).json());

    let show = format!("show {}", intent.id);
    for output in [shell.ok("questions"), shell.ok(&show), shell.ok(&format!("{show} --json"))] {
        assert!(output.chars().all(|it| it == '\n' || it == '…' || (' '..='~').contains(&it)), "{output:?}");
        assert!(output.contains(r"\u202e") && !output.contains("\ndigest       forged"), "{output}");
    }
    assert_eq!(shell.json(&show)["intent"]["arguments"], arguments);
}

#[test]
fn an_adapter_claims_suspends_and_resumes_and_a_person_settles_what_is_unknown() {
    let (_gate, shell) = gate();
    let intent = shell.prepare("note", "{}", 0);
    shell.run(&format!("gate {intent} --enqueue")).exits(0).says("verifying permission");
    shell.run("connection default unhealthy").exits(0);
    shell.run("status").says("unhealthy    default");
    shell.run("connection default healthy").exits(0);

    let claimed = shell.run("claim default --wait 5s").exits(0).says("1 claimed").stdout;
    shell.ok(&report(&claimed, "suspended"));
    let resumed = shell.ok(&format!("resume {intent} --attempt 1"));
    shell.ok(&report(&resumed, "unknown"));
    shell.run("unknown").says(&intent.id);
    shell.run(&format!("gate {intent}")).exits(3).says("EFFECT_UNKNOWN").says("finalgate reconcile");
    shell.ok(&format!("reconcile {} --attempt 1 succeeded --note checked", intent.id));
    assert_eq!(shell.state(&intent), "INTENT_STATE_SUCCEEDED");
    shell.run("unknown").says("No outcome is unknown");

    shell.ok(&format!("erase {}", intent.id));
    shell.run(&format!("show {}", intent.id)).says("(erased)");
}

#[test]
fn a_fact_that_moves_breaks_its_pin_and_configuration_must_match() {
    let (_gate, shell) = gate();
    let contract = json!({ "facts": { "base": { "source": "git", "pin": "PIN_KIND_REVISION" } } });
    shell.call("AdminService/Apply", json!({ "manifest": { "contracts": { "send": contract } } })).exits(0);
    shell.run("fact set git send --revision r1 --order 1").says("Recorded");
    let intent = shell.with("KEY", "a=b").prepare("send --expect base=r1 --config KEY", "{}", 4);
    shell.run(&format!("gate {intent} --config KEY=other")).exits(3).says("CONFIGURATION_MISMATCH");
    shell.run(&format!("gate {intent} --config KEY=a=b")).exits(4);

    shell.ok("fact set git send --revision r3 --order 3 --observed-at now");
    shell.run("fact set git send --revision r2 --order 2").says("Ignored");
    shell.run(&format!("show {}", intent.id)).says("NO LONGER HOLDS: base");
    shell.run(&format!("gate {intent} --config KEY=a=b")).exits(3).says("REVISION_CHANGED (base)").says("rebase");
}

#[test]
fn a_run_is_handed_to_a_narrower_delegate_and_ends() {
    let (_gate, shell) = gate();
    let started = shell.json("run start --key job-1");
    let (run, parent) = (text(&started["runId"]), text(&started["run"]["delegation"]));
    assert_eq!(shell.json("run start --key job-1")["runId"], run);
    shell.run(&format!("run tools {run}")).says("send").says("note");

    shell.ok("principal set helper --kind agent");
    let helper = shell.with("FINALGATE_TOKEN", text(&shell.json("token create helper --grant worker")["secret"]));
    shell.ok(&format!("delegate {parent} helper --id narrow --tool note --expires 1h"));
    shell.run(&format!("run handoff {run} narrow")).exits(0).says("helper");
    assert!(!helper.run(&format!("run tools {run}")).says("note").stdout.contains("send"));
    helper.feed(&format!("prepare --run {run} send -"), "{}").exits(3).says("OUT_OF_SCOPE");
    helper.run(&format!("run end {run} --cancel")).exits(0).says("cancelled");
}
