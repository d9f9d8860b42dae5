//! What each way in adds to a call, beside the two RPCs that it must make. See docs/rust-client.md.

mod common;

use std::{
    env,
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use common::{
    dev::Dev,
    load::median,
    process::{Process, output},
};
use finalgate::{
    Client,
    client::{Answer, Report, Unresolved, request_id},
    pb,
};
use serde::Deserialize;
use serde_json::json;

const SCHEMA: &str = r#"{"type":"object","properties":{"text":{"type":"string"}}}"#;
const RESULT: &str = r#"{"content":[{"type":"text","text":"done"}]}"#;

#[derive(Parser)]
struct Options {
    /// Calls of each kind with small arguments. Large ones and commands get a twentieth of this
    #[arg(long, default_value_t = 2000)]
    calls: usize,
    /// Be the MCP server
    #[arg(long, hide = true)]
    serve: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

/// An MCP server whose one tool does nothing.
fn serve() -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        id: serde_json::Value,
        method: String,
    }
    for line in std::io::stdin().lines() {
        let Request { id, method } = serde_json::from_str(&line?)?;
        let tools = format!(r#"{{"tools":[{{"name":"note","inputSchema":{SCHEMA}}}]}}"#);
        println!(r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#, if method == "tools/list" { &tools } else { RESULT });
    }
    Ok(())
}

struct Agent(ChildStdin, BufReader<ChildStdout>, #[expect(dead_code, reason = "killed on drop")] Process);

impl Agent {
    fn of(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self(input, BufReader::new(output), Process(child)))
    }

    fn call(&mut self, line: &str) -> Result<()> {
        let mut reply = String::new();
        self.0.write_all(line.as_bytes())?;
        self.1.read_line(&mut reply)?;
        ensure!(reply.contains(RESULT), "the call was not run: {reply}");
        Ok(())
    }
}

/// FinalGate and Report, through the generated stubs.
async fn two_rpcs(client: &Client, proposal: &pb::Proposal) -> Result<()> {
    let request = pb::FinalGateRequest { request_id: request_id(), ..proposal.clone().into() };
    let dispatch = client.gate().final_gate(request).await?.into_inner().dispatch.context("not allowed")?;
    let pb::Dispatch { intent_id, attempt, fence, .. } = dispatch;
    client.gate().report(Report { intent_id, attempt, fence, ..Report::succeeded(RESULT) }).await?;
    Ok(())
}

async fn rust_client(client: &Client, proposal: &pb::Proposal) -> Result<()> {
    let Answer::Allowed(lease) = client.final_gate(proposal.clone()).await? else { bail!("not allowed") };
    let done = lease.execute(&Unresolved, |_| async { Ok(Report::succeeded(RESULT)) }).await;
    ensure!(done.recorded?.state() == pb::IntentState::Succeeded);
    Ok(())
}

/// The median milliseconds of each of `N` ways. They take turns, so a slow moment of the machine hits all alike.
async fn medians<const N: usize>(calls: usize, mut way: impl AsyncFnMut(usize) -> Result<()>) -> Result<[f64; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    for round in 0..calls + calls / 10 {
        for turn in 0..N {
            let (which, start) = ((round + turn) % N, Instant::now());
            way(which).await?;
            if let Some(times) = times.get_mut(which).filter(|_| round >= calls / 10) {
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
        }
    }
    Ok(times.map(median))
}

async fn measure(calls: usize, dev: &Dev) -> Result<()> {
    let (admin, client) = (dev.client("ADMIN")?, dev.client("WORKER")?);
    let note = pb::ToolDefinition::listed("note".to_owned(), None, Some(serde_json::from_str(SCHEMA)?), None);
    let tools = [note, finalgate::exec::definition()?];
    let waived = json!({"consent": pb::ConsentMode::Waived});
    let manifest = json!({"manifest": {"tools": tools, "contracts": {"note": waived, "exec": waived}}});
    admin.admin().apply(serde_json::from_value::<pb::ApplyRequest>(manifest)?).await?;
    let run = client.start_run(Default::default()).await?;

    let finalgate = |way: &str| {
        let mut command = dev.finalgate(&[way, "--env"]);
        command.arg(&dev.env_file).arg("--");
        command
    };
    let mut direct = Agent::of(Command::new(env::current_exe()?).arg("--serve"))?;
    let mut proxied = Agent::of(finalgate("mcp").arg(env::current_exe()?).arg("--serve"))?;
    println!(
        "| way in | arguments | without the gate | with it | added | the two RPCs | added / RPCs |\n|---|---|---|---|---|---|---|"
    );
    for (size, bytes, calls, commands) in
        [("200 B", 200, calls, calls / 20), ("500 KiB", 500 << 10, calls / 20, calls / 20)]
    {
        let row = |way: &str, bare: f64, gated: f64, rpcs: f64| {
            let added = gated - bare;
            println!(
                "| {way} | {size} | {bare:.2} ms | {gated:.2} ms | {added:.2} ms | {rpcs:.2} ms | {:.2} |",
                added / rpcs
            );
        };
        let text = "x".repeat(bytes - r#"{"text":""}"#.len());
        let proposal = pb::Proposal::new(&run, "note", json!({"text": text}));
        let params = json!({"name": "note", "arguments": {"text": text}});
        let line = format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
        let [rpcs, rust, bare, gated] = medians(calls, async |way| match way {
            0 => two_rpcs(&client, &proposal).await,
            1 => rust_client(&client, &proposal).await,
            2 => direct.call(&line),
            _ => proxied.call(&line),
        })
        .await?;
        row("Rust client", 0.0, rust, rpcs);
        row("MCP proxy", bare, gated, rpcs);

        // Linux takes at most 128 KiB in one argument.
        let words: Vec<_> =
            text.as_bytes().chunks(100 << 10).map(|it| String::from_utf8_lossy(it).into_owned()).collect();
        let [rpcs, bare, gated] = medians(commands, async |way| match way {
            0 => two_rpcs(&client, &proposal).await,
            1 => output(Command::new("/usr/bin/true").args(&words)).map(drop),
            _ => output(finalgate("exec").arg("true").args(&words)).map(drop),
        })
        .await?;
        row("exec", bare, gated, rpcs);
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.serve {
        return serve();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(measure(options.calls.max(20), &Dev::start()?))
}
