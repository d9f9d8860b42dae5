//! OPA over HTTP/1.1, with the workload's rules.

use std::{
    env,
    fs::{self, File},
    net::SocketAddr,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request,
    body::Bytes,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;

use crate::{
    common::{
        load::{Load, Timing, drive},
        process::{Process, free_address},
        workload::{self, Call, LIMIT, TOOLS},
    },
    peers::{self, Peer, Way},
};

type Connection = SendRequest<Full<Bytes>>;

#[derive(serde::Deserialize)]
struct Answer {
    result: bool,
}

/// The program that `OPA` names, or else `opa` on the path.
pub fn find() -> Option<PathBuf> {
    let on_path = || env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join("opa")).find(|file| file.is_file());
    env::var_os("OPA").map(PathBuf::from).or_else(on_path)
}

pub async fn start(program: &Path, dir: &Path, logging: bool) -> Result<Peer> {
    // Each rule starts with an equality on the tool, which OPA indexes.
    let rules = |n| {
        let (tool, team) = (workload::tool(n), workload::team(n));
        format!(
            r#"
permit if {{
    input.tool == "{tool}"
    "{team}" in input.principal.roles
    input.amount <= {LIMIT}
    input.resource.region == input.principal.region
}}
forbid if {{
    input.tool == "{tool}"
    input.resource.locked
}}"#
        )
    };
    let head = "package gate\ndefault allow := false\nallow if { permit; not forbid }";
    let policy = dir.join("gate.rego");
    fs::write(&policy, head.to_owned() + &String::from_iter((0..TOOLS).map(rules)))?;

    let (address, log) = (free_address()?, dir.join("opa-decisions.log"));
    let mut command = Command::new(program);
    command.env_clear().args(["run", "--server", "--skip-version-check", "--log-level=error"]);
    command.arg(format!("--addr={address}")).arg(policy);
    if logging {
        command.arg("--set=decision_logs.console=true").stderr(File::create(&log)?);
    }
    let mut process = Process::spawn(&mut command)?;
    process.wait_for(address).await?;

    let forbidden = Call::forbidden().map(input);
    drive([connect(address).await?], forbidden, None, async |http, input| check(http, input, false).await).await?;
    let name = if logging { peers::OPA_LOGGING } else { peers::OPA };
    Ok(Peer { name, process, log: logging.then_some(log), way: Way::Opa(address) })
}

pub async fn decide(address: SocketAddr, calls: Range<usize>, load: Load) -> Result<(Vec<()>, Timing)> {
    let mut lanes = Vec::new();
    for _ in 0..load.in_flight {
        lanes.push(connect(address).await?);
    }
    let inputs: Vec<_> = calls.map(Call::nth).map(input).collect();
    drive(lanes, inputs, load.rate, async |http, input| check(http, input, true).await).await
}

async fn connect(address: SocketAddr) -> Result<Connection> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn input(Call { principal, tool, resource, amount }: Call) -> Bytes {
    use workload::{is_locked, region, team, user};
    let input = json!({
        "tool": workload::tool(tool),
        "amount": amount,
        "principal": {"id": user(principal), "roles": [team(principal)], "region": region(principal)},
        "resource": {"id": workload::resource(resource), "region": region(resource), "locked": is_locked(resource)},
    });
    json!({"input": input}).to_string().into()
}

async fn check(http: &mut Connection, input: Bytes, expected: bool) -> Result<()> {
    http.ready().await?;
    let request = Request::post("/v1/data/gate/allow").header("host", "localhost").body(Full::new(input))?;
    let body = http.send_request(request).await?.collect().await?.to_bytes();
    ensure!(serde_json::from_slice(&body).is_ok_and(|it: Answer| it.result == expected), "OPA answered {body:?}");
    Ok(())
}
