//! Cerbos over gRPC, with the workload's rules.

use std::{
    collections::HashMap,
    env, fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use pbjson_types::Value;
use serde_json::json;
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};
use tonic_prost::ProstCodec;

use crate::{
    common::{
        load::{self, Load, Timing, drive},
        process::{Process, free_address, output},
        workload::{self, Call, LIMIT, PRINCIPALS, TOOLS},
    },
    peers::{self, BATCHED_IN_FLIGHT, Peer, Way},
};

const VERSION: &str = "0.51.0";
/// The most resources that Cerbos takes in one request by default.
const BATCH: usize = 50;
const ALLOW: i32 = 1;
const DENY: i32 = 2;

#[derive(prost::Message)]
struct CheckResourcesRequest {
    #[prost(message, optional, tag = "3")]
    principal: Option<Principal>,
    #[prost(message, repeated, tag = "4")]
    resources: Vec<ResourceEntry>,
}

#[derive(prost::Message)]
struct Principal {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "3")]
    roles: Vec<String>,
    #[prost(map = "string, message", tag = "4")]
    attr: HashMap<String, Value>,
}

#[derive(prost::Message)]
struct ResourceEntry {
    #[prost(string, repeated, tag = "1")]
    actions: Vec<String>,
    #[prost(message, optional, tag = "2")]
    resource: Option<Resource>,
}

#[derive(prost::Message)]
struct Resource {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    id: String,
    #[prost(map = "string, message", tag = "4")]
    attr: HashMap<String, Value>,
}

#[derive(prost::Message)]
struct CheckResourcesResponse {
    #[prost(message, repeated, tag = "2")]
    results: Vec<ResultEntry>,
}

#[derive(prost::Message)]
struct ResultEntry {
    #[prost(map = "string, int32", tag = "2")]
    actions: HashMap<String, i32>,
}

/// Installs its makers' npm package under the target directory, and gives the program.
pub fn install() -> Result<PathBuf> {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cerbos-{VERSION}"));
    let name = format!("cerbos-linux-{}", if env::consts::ARCH == "aarch64" { "arm64" } else { "x64" });
    let program = dir.join("node_modules/@cerbos").join(&name).join(&name);
    if !program.exists() {
        let package = format!("cerbos@{VERSION}");
        output(Command::new("npm").args(["install", "--ignore-scripts", &package, "--prefix"]).arg(&dir))?;
    }
    Ok(program)
}

pub async fn start(program: &Path, dir: &Path, audit: bool) -> Result<Peer> {
    let policies = dir.join("policies");
    fs::create_dir_all(&policies)?;
    for n in 0..TOOLS {
        let rule = |effect, role: &str, condition: &str| json!({"actions": ["call"], "effect": effect, "roles": [role], "condition": {"match": {"expr": condition}}});
        let within = format!("R.attr.amount <= {LIMIT} && R.attr.region == P.attr.region");
        let rules = [rule("EFFECT_ALLOW", &workload::team(n), &within), rule("EFFECT_DENY", "*", "R.attr.locked")];
        let policy = json!({
            "apiVersion": "api.cerbos.dev/v1",
            "resourcePolicy": {"version": "default", "resource": workload::tool(n), "rules": rules},
        });
        fs::write(policies.join(format!("{n}.json")), policy.to_string())?;
    }
    let (address, log) = (free_address()?, dir.join("cerbos-audit.log"));
    let configuration = json!({
        "server": {"grpcListenAddr": address, "httpListenAddr": free_address()?},
        "storage": {"driver": "disk", "disk": {"directory": policies, "watchForChanges": false}},
        "telemetry": {"disabled": true},
        "audit": {
            "enabled": audit, "accessLogsEnabled": false, "decisionLogsEnabled": true,
            "backend": "file", "file": {"path": log},
        },
    });
    let file = dir.join(format!("cerbos-{audit}.yaml"));
    fs::write(&file, configuration.to_string())?;
    let mut command = Command::new(program);
    command.env_clear().env("HOME", dir).env("CERBOS_NO_TELEMETRY", "1");
    let mut process = Process::spawn(command.args(["server", "--log-level=error", "--config"]).arg(file))?;
    process.wait_for(address).await?;

    let channels = load::channels(&[address]).await?;
    let lane = || channels.iter().take(1).cloned().map(Grpc::new);
    drive(lane(), Call::forbidden().map(|call| request(&[call])), None, async |grpc, request| {
        check(grpc, request, DENY).await
    })
    .await?;
    let name = if audit { peers::CERBOS_LOGGING } else { peers::CERBOS };
    Ok(Peer { name, process, log: audit.then_some(log), way: Way::Cerbos(channels) })
}

pub async fn decide(channels: &[Channel], calls: Range<usize>, load: Load) -> Result<(Vec<()>, Timing)> {
    send(channels, calls.map(|n| request(&[Call::nth(n)])).collect(), load).await
}

/// The timing counts decisions.
pub async fn decide_batched(channels: &[Channel], calls: Range<usize>) -> Result<(Vec<()>, Timing)> {
    // A request has one principal.
    let batch = |n| request(&Vec::from_iter((0..BATCH).map(|turn| Call::nth(n + turn * PRINCIPALS))));
    let requests = calls.clone().take(calls.len() / BATCH).map(batch).collect();
    let (_, timing) = send(channels, requests, Load::closed(BATCHED_IN_FLIGHT / BATCH)).await?;
    Ok((Vec::new(), Timing { calls: timing.calls * BATCH, ..timing }))
}

async fn send(channels: &[Channel], requests: Vec<CheckResourcesRequest>, load: Load) -> Result<(Vec<()>, Timing)> {
    let lanes = channels.iter().cycle().take(load.in_flight).cloned().map(Grpc::new);
    drive(lanes, requests, load.rate, async |grpc, request| check(grpc, request, ALLOW).await).await
}

fn request(calls: &[Call]) -> CheckResourcesRequest {
    let region = |n| ("region".to_owned(), Value::from(workload::region(n)));
    let principal = |call: &Call| Principal {
        id: workload::user(call.principal),
        roles: vec![workload::team(call.principal)],
        attr: [region(call.principal)].into(),
    };
    let entry = |call: &Call| {
        let (amount, locked) = (Value::from(call.amount as f64), Value::from(workload::is_locked(call.resource)));
        let resource = Resource {
            kind: workload::tool(call.tool),
            id: workload::resource(call.resource),
            attr: [region(call.resource), ("amount".into(), amount), ("locked".into(), locked)].into(),
        };
        ResourceEntry { actions: vec!["call".into()], resource: Some(resource) }
    };
    CheckResourcesRequest { principal: calls.first().map(principal), resources: calls.iter().map(entry).collect() }
}

async fn check(grpc: &mut Grpc<Channel>, request: CheckResourcesRequest, expected: i32) -> Result<()> {
    grpc.ready().await?;
    let (asked, path) =
        (request.resources.len(), PathAndQuery::from_static("/cerbos.svc.v1.CerbosService/CheckResources"));
    let response: CheckResourcesResponse =
        grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner();
    let as_expected = response.results.iter().filter(|result| result.actions.get("call") == Some(&expected));
    ensure!(as_expected.count() == asked, "Cerbos answered {response:?}");
    Ok(())
}
