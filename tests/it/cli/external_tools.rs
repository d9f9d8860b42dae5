//! Other people's clients, which must be installed.

use serde_json::{Value, json};

use super::shell::{Ran, gate};

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_drives_a_call_from_prepare_to_report_by_reflection_alone() {
    let (_gate, shell) = gate();
    let address = shell.0["FINALGATE_URL"].trim_start_matches("http://");
    let grpcurl =
        |arguments: &[&str]| Ran::from(shell.program("grpcurl").arg("-plaintext").args(arguments).output().unwrap());
    let call = |role: &str, method: &str, request: Value| {
        let header = format!("authorization: Bearer {}", shell.0[&format!("FINALGATE_{role}_TOKEN")]);
        grpcurl(&["-H", &header, "-d", &request.to_string(), address, &format!("finalgate.v1.{method}")])
            .exits(0)
            .json()
    };
    grpcurl(&[address, "list"]).exits(0).says("finalgate.v1.GateService");
    grpcurl(&[address, "grpc.health.v1.Health/Check"]).exits(0).says("SERVING");

    let run = call("WORKER", "GateService/StartRun", json!({}));
    let proposal = json!({ "runId": run["runId"], "tool": "send", "arguments": r#"{"to": "ana"}"# });
    let prepared = call("WORKER", "GateService/Prepare", json!({ "proposal": proposal }));
    assert_eq!(prepared["decision"]["outcome"], "OUTCOME_PENDING");
    let (intent, digest) = (&prepared["intentId"], &prepared["digest"]);
    call(
        "REVIEWER",
        "ReviewService/Answer",
        json!({ "intentId": intent, "digest": digest, "choice": "CHOICE_CONFIRM" }),
    );

    let allowed =
        call("WORKER", "GateService/FinalGate", json!({ "requestId": "1", "intentId": intent, "digest": digest }));
    let dispatch = &allowed["dispatch"];
    assert_eq!(dispatch["arguments"], r#"{"to":"ana"}"#);
    let (attempt, fence) = (&dispatch["attempt"], &dispatch["fence"]);
    let report = json!({ "intentId": intent, "attempt": attempt, "fence": fence, "state": "ATTEMPT_STATE_SUCCEEDED" });
    assert_eq!(call("WORKER", "GateService/Report", report)["state"], "INTENT_STATE_SUCCEEDED");
}
