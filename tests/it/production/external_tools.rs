//! Other people's collectors and validators, which must be installed.

use std::{collections::BTreeSet, net::TcpListener, process::Command};

use super::{
    telemetry::{TRACE, after_a_days_work, traceparent},
    *,
};
use crate::cli::shell::Ran;

fn in_deploy(program: &str, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(line.split(' ')).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"));
    command
}

/// A terminal of a test's own.
struct Terminal(tempfile::TempDir);

impl Terminal {
    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        let output =
            tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket")).args(arguments).output();
        String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
    }

    async fn until_it_shows(&self, text: &str) -> String {
        until(&format!("the collector shows {text}"), async || self.tmux(&["capture-pane", "-p"]).contains(text)).await;
        self.tmux(&["capture-pane", "-p"])
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The collector takes a closed terminal as a request to reload, and would stay.
        self.tmux(&["run-shell", "kill -KILL #{pane_pid}"]);
        self.tmux(&["kill-server"]);
    }
}

/// otel-tui is the OpenTelemetry Collector with a screen for an exporter.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs otel-tui and tmux"]
async fn a_collector_gets_a_span_that_continues_the_callers_trace_and_names_its_decision() {
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let ([grpc, http], terminal) =
        (ports.map(|it| it.local_addr().unwrap().port()), Terminal(tempfile::tempdir().unwrap()));
    let collector = format!("exec otel-tui --host 127.0.0.1 --grpc {grpc} --http {http} --disable-internal-metrics");
    terminal.tmux(&["new-session", "-d", "-x", "250", "-y", "150", &collector]);
    until("the collector listens", async || std::net::TcpStream::connect(("127.0.0.1", grpc)).is_ok()).await;

    let shop = open_shop().await;
    let exporting = deployment(&shop).with("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{grpc}"));
    let gate = Served::start(&exporting.with("OTEL_BSP_SCHEDULE_DELAY", "100"), "");
    gate.client(&shop.tokens[1]).in_trace(&traceparent()).ask_once(pay(&shop, 1)).await.unwrap();
    let decision = shop.decisions().await.remove(0);
    assert_eq!(decision.trace_id, TRACE);

    terminal.until_it_shows("FinalGate").await;
    terminal.tmux(&["send-keys", "Enter"]);
    let screen = terminal.until_it_shows(&format!("decision: {}", decision.id)).await;
    for text in [TRACE, "parent span id: 00f067aa0ba902b7", "outcome: OUTCOME_ALLOW"] {
        assert!(screen.contains(text), "no {text:?} in:\n{screen}");
    }
}

fn queries(dashboard: &Value) -> Vec<String> {
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| text(&target["expr"])).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_alerts_and_the_dashboard_and_they_use_only_real_metrics() {
    Ran::from(in_deploy("promtool", "test rules monitoring/alerts.test.yml").output().unwrap()).exits(0);
    let queries = queries(&serde_json::from_str(include_str!("../../../deploy/monitoring/dashboard.json")).unwrap());
    let rules = queries.iter().map(|query| json!({"record": "panel", "expr": query.replace("$__rate_interval", "5m")}));
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": Vec::from_iter(rules.zip(0..).map(|(rule, n)| json!({"name": format!("g{n}"), "rules": [rule]})))}).to_string()).unwrap();
    Ran::from(in_deploy("promtool", "check rules --lint=none").arg(file.path()).output().unwrap()).exits(0);

    let (_shop, gate) = after_a_days_work().await;
    let names = |text: &str| {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        BTreeSet::from_iter(words.filter(|word| word.starts_with("finalgate_")).map(str::to_owned))
    };
    let used = names(&(queries.join(" ") + include_str!("../../../deploy/monitoring/alerts.yml")));
    assert!(used.len() > 10);
    assert_eq!(Vec::from_iter(used.difference(&names(&gate.metrics().await))), [""; 0]);
}

#[test]
#[ignore = "needs kustomize and docker-compose"]
fn the_deployments_build_and_set_only_variables_that_exist() {
    let secrets = ["FINALGATE_KEYS", "OWNER_PASSWORD", "GATE_PASSWORD"].map(|name| (name, "secret"));
    let outputs = [
        in_deploy("kustomize", "build kubernetes/gate").output(),
        in_deploy("kustomize", "build kubernetes/sidecar").output(),
        in_deploy("docker-compose", "--file compose/compose.yml config").envs(secrets).output(),
    ];
    let known = Shell::new().ok("serve --help") + include_str!("../../../docs/operations.md");
    for output in outputs {
        let built = Ran::from(output.unwrap()).exits(0).says("FINALGATE_").stdout;
        let variables =
            built.split(|it: char| !it.is_ascii_uppercase() && it != '_').filter(|it| it.starts_with("FINALGATE_"));
        variables.for_each(|name| assert!(known.contains(name), "{name}"));
    }
}
