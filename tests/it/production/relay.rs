//! `serve --upstream`.

use futures_util::future::join_all;

use super::{pki::Authority, *};

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_with_no_keys_passes_every_kind_of_call_remembers_no_answer_and_fails_closed() {
    let (shop, authority, dir) = (open_shop().await, Authority::new(), tempfile::tempdir().unwrap());
    let gate = Served::start(&deployment(&shop), &authority.server_flags());
    let flags = format!("--upstream {} --listen unix:{}/relay.sock", gate.url, dir.path().display());
    let relay = Served::start(&Shell::new().with("FINALGATE_CA_FILE", authority.file()), &flags);
    let (worker, reviewer) = (relay.client(&shop.tokens[1]), relay.client(&shop.tokens[2]));
    assert_eq!(relay.probe("/readyz").await, 200);

    // Calls under different tokens share no batch, and so no authority.
    let ask = async |n: usize| {
        answer(if n.is_multiple_of(2) { &worker } else { &reviewer }.gate().final_gate(pay(&shop, n)).await)
    };
    for (n, result) in join_all((0..80).map(ask)).await.into_iter().enumerate() {
        let expected =
            if n.is_multiple_of(2) { Ok(format!(r#"{{"amount":{n}}}"#)) } else { Err(ErrorReason::GrantMissing) };
        assert_eq!(result.map(|it| it.dispatch.unwrap().arguments).map_err(|error| error.reason), expected);
    }
    assert_eq!(refused(relay.client("").gate().final_gate(pay(&shop, 1)).await), ErrorReason::Unauthenticated);
    assert_eq!(whoami(&reviewer).await.unwrap(), "reviewer");
    let mut watching = ok(relay.client(&shop.tokens[3]).audit().watch(pb::WatchRequest::default()).await);
    assert!(watching.message().await.unwrap().is_some());

    let request = pay(&shop, 100);
    assert_eq!(ok(worker.gate().final_gate(request.clone()).await).outcome(), Outcome::Allow);
    shop.disable(pb::SwitchScope::Tool, "pay").await;
    assert_eq!(ok(worker.gate().final_gate(request.clone()).await).reasons(), [Reason::Disabled]);

    drop(gate);
    until("the relay is not ready", async || relay.probe("/readyz").await == 503).await;
    for result in join_all((0..20).map(|_| ask(0))).await {
        assert_eq!(result.unwrap_err().reason, ErrorReason::Unavailable);
    }
    assert_eq!(whoami(&worker).await, Err(ErrorReason::Unavailable));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_takes_json_and_keeps_each_calls_trace() {
    let shop = open_shop().await;
    let relay = Served::start(&Shell::new(), &format!("--upstream {}", shop.url));
    let post = async |n: usize| {
        let request =
            outbound::client().unwrap().post(format!("{}/v1/FinalGate", relay.url)).bearer_auth(&shop.tokens[1]);
        let request = request.header("traceparent", format!("00-{n:032x}-00f067aa0ba902b7-01")).json(&pay(&shop, n));
        text(&request.send().await.unwrap().json::<Value>().await.unwrap()["decision"]["decisionId"])
    };
    let (ids, decisions) = (join_all((1..=30).map(post)).await, shop.decisions().await);
    for (id, n) in ids.iter().zip(1..) {
        assert_eq!(decisions.iter().find(|decision| decision.id == *id).unwrap().trace_id, format!("{n:032x}"));
    }
    assert!(fetch(&relay.url).await.contains("no pages"));
}

#[test]
fn a_relay_sends_no_token_across_the_network_in_the_clear() {
    Shell::new().run("serve --upstream http://gate.invalid:7420").fails("must start with https://");
    Shell::new().run("serve --upstream gate.invalid").fails("--upstream");
}
