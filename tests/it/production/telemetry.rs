//! Logs, metrics and trace ids.

use finalgate::model::Span;

use super::*;

pub const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

pub fn traceparent() -> String {
    format!("00-{TRACE}-00f067aa0ba902b7-01")
}

#[tokio::test]
async fn a_decision_keeps_the_callers_trace_id_and_ignores_a_malformed_one() {
    let shop = open_shop().await;
    for header in [traceparent(), "00-nonsense".to_owned(), format!("00-{:032}-00f067aa0ba902b7-01", 0)] {
        shop.worker.clone().in_trace(&header).ask_once(pay(&shop, 1)).await.unwrap();
    }
    assert_eq!(Vec::from_iter(shop.decisions().await.into_iter().map(|it| it.trace_id)), [TRACE, "", ""]);
}

/// A gate that has allowed, and denied for concurrency and for waiting, and has a call waiting and one unknown.
pub async fn after_a_days_work() -> (Shop, Served) {
    let shop =
        Shop::open(World::new().await, json!({"queueTimeout": "3600s", "longestCall": "3600s"}), json!({})).await;
    let gate = Served::start(&deployment(&shop), "");
    let worker = gate.client(&shop.tokens[1]);
    let raced = shop.approved(json!({"amount": 1})).await;
    let dispatch = worker.ask_once(gate_request(&raced)).await.unwrap().dispatch.unwrap();
    worker.ask_once(gate_request(&raced)).await.unwrap();
    ok(worker.gate().report(report_request(&dispatch, AttemptState::Unknown)).await);
    shop.enqueue(&shop.approved(json!({"amount": 2})).await).await;

    let late = shop.prepare(json!({"amount": 3})).await;
    let brief = pb::AnswerRequest { valid_for: Some(Span::micros(1000)), ..answer_request(&late, Choice::Confirm) };
    ok(shop.reviewer.review().answer(brief).await);
    tokio::time::sleep(Duration::from_millis(5)).await;
    worker.ask_once(gate_request(&late)).await.unwrap();
    worker.ask_once(pb::FinalGateRequest::default()).await.unwrap_err();
    (shop, gate)
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_what_committed_and_tell_concurrency_from_waiting() {
    let (_shop, gate) = after_a_days_work().await;
    for (series, expected) in [
        (r#"decisions_total{stage="GATE",outcome="ALLOW"}"#, 1),
        (r#"decisions_total{stage="GATE",outcome="DENY"}"#, 2),
        (r#"denials_total{stage="GATE",reason="EFFECT_IN_PROGRESS",cause="concurrency"}"#, 1),
        (r#"denials_total{stage="GATE",reason="CONSENT_EXPIRED",cause="waiting"}"#, 1),
        (r#"call_age_seconds_count{cause="waiting"}"#, 1),
        (r#"attempts_total{state="UNKNOWN",cause="other"}"#, 1),
        (r#"request_seconds_count{method="FinalGate"}"#, 4),
        (r#"errors_total{method="FinalGate",reason="INVALID_FIELD"}"#, 1),
        ("batch_size_count", 4),
        ("outbox_rows", 1),
        ("unknown_attempts", 1),
    ] {
        assert_eq!(gate.metric(series).await, f64::from(expected), "{series} in\n{}", gate.metrics().await);
    }
    assert!(gate.metric("outbox_age_seconds").await > 0.0);
    assert!(!gate.metrics().await.contains("test"));
    let lines = Vec::from_iter(gate.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!((&lines[0]["message"], &lines[0]["level"]), (&json!("listening"), &json!("INFO")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collision_and_a_log_that_is_not_sealed_both_show() {
    let shop = open_shop().await;
    let mut lock = Lock::take(&shop).await;
    let (other, request) = (shop.replica(&shop.keys).await, pay(&shop, 1));
    let race = async {
        lock.until_waiting(2).await;
        lock.release().await;
    };
    let _ = tokio::join!(shop.worker.ask_once(request.clone()), other.worker.ask_once(request), race);
    let texts = [shop.service.exposition().await.unwrap(), other.service.exposition().await.unwrap()];
    assert_eq!(texts.iter().filter(|text| text.contains("finalgate_conflicts_total 1\n")).count(), 1);
    assert!(texts[0].contains(&format!("finalgate_unsealed_entries {}.0\n", shop.log().await.len())), "{}", texts[0]);
    assert!(!texts[0].contains("finalgate_sealing_lag_seconds 0.0\n"));
}
