//! The command line and HTTP, on small and large inputs. See docs/performance.md.

mod common;

use std::{fs, iter, time::Instant};

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use common::{
    dev::Dev,
    load::median,
    process::{output, printed, text},
};
use finalgate::{client::request_id, notify::outbound};
use serde_json::{Value, json};

const RUNS: usize = 5;
const TOOLS: [usize; 3] = [10, 200, 2000];
const ROWS: [usize; 3] = [2, 1500, 17_000];
const SCENARIOS: usize = 10;
const TOOL: &str = r#"
input_schema = { type = "object", required = ["amount"], properties.amount.type = "integer", properties.rows.type = "array" }
"#;

/// The milliseconds of each step, in the order in which the steps first ran.
#[derive(Default)]
struct Column {
    heading: String,
    steps: Vec<(String, Vec<f64>)>,
}

impl Column {
    fn note(&mut self, step: String, start: Instant) {
        let millis = start.elapsed().as_secs_f64() * 1e3;
        match self.steps.iter_mut().find(|(name, _)| *name == step) {
            Some((_, times)) => times.push(millis),
            None => self.steps.push((step, vec![millis])),
        }
    }

    /// Runs `finalgate`, which must exit with `code`, and gives the JSON that it printed.
    fn command(&mut self, dev: &Dev, step: &str, arguments: &[&str], code: i32) -> Result<Value> {
        let mut command = dev.finalgate(&Vec::from_iter(step.split(' ')));
        let start = Instant::now();
        let ran = command.args(arguments).arg("--json").output()?;
        self.note(format!("`{step}`"), start);
        ensure!(ran.status.code() == Some(code), "`{step}` failed: {}", String::from_utf8_lossy(&ran.stderr));
        Ok(serde_json::from_slice(&ran.stdout)?)
    }

    async fn post(&mut self, dev: &Dev, http: &reqwest::Client, method: &str, body: Value) -> Result<Value> {
        let request = http.post(format!("{}/v1/{method}", dev.variable("URL")?)).json(&body);
        let request =
            request.bearer_auth(dev.variable(if method == "Answer" { "REVIEWER_TOKEN" } else { "WORKER_TOKEN" })?);
        let start = Instant::now();
        let response = request.send().await?.error_for_status()?.bytes().await?;
        self.note(format!("{method} over HTTP"), start);
        Ok(serde_json::from_slice(&response)?)
    }
}

fn print(title: &str, columns: &[Column]) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(iter::once(title).chain(columns.iter().map(|column| &*column.heading)));
    for (row, (step, _)) in columns.iter().take(1).flat_map(|column| &column.steps).enumerate() {
        let medians = columns.iter().filter_map(|column| column.steps.get(row)).map(|(_, times)| median(times.clone()));
        table.add_row(iter::once(step.clone()).chain(medians.map(|millis| format!("{millis:.1}"))));
    }
    println!("\n{table}");
}

/// Applies a manifest with a rule for each tool, and starts a run.
fn open(dev: &Dev, tools: usize) -> Result<String> {
    let manifest = String::from_iter((0..tools).map(|n| format!("[tools.tool_{n}]{TOOL}")));
    fs::write(dev.workspace.path().join("shop.toml"), format!("policy_file = \"shop.cedar\"\n{manifest}"))?;
    write_policy(dev, tools, 1000)?;
    output(&mut dev.finalgate(&["apply", "shop.toml"]))?;
    printed(&mut dev.finalgate(&["run", "start"]), "runId")
}

fn write_policy(dev: &Dev, tools: usize, most: usize) -> Result<()> {
    let rule = |n| {
        format!(
            "permit (principal, action == Action::\"tool_{n}\", resource) when {{ context.args.amount <= {most} }};\n"
        )
    };
    Ok(fs::write(dev.workspace.path().join("shop.cedar"), String::from_iter((0..tools).map(rule)))?)
}

fn by_tools(tools: usize) -> Result<Column> {
    let dev = Dev::start()?;
    let (run, mut column) = (open(&dev, tools)?, Column::default());
    let scenario = |n| {
        let prepare = format!(r#"{{ do = "prepare", tool = "tool_{n}", arguments = {{ amount = 1 }} }}"#);
        let steps = format!(r#"{prepare}, {{ do = "approve" }}, {{ do = "gate", expect = "allow" }}"#);
        format!("[[scenario]]\nname = \"call {n}\"\nsteps = [{steps}]\n")
    };
    let scenarios = String::from_iter((0..SCENARIOS).map(scenario));
    fs::write(dev.workspace.path().join("shop.test.toml"), format!("manifest = \"shop.toml\"\n{scenarios}"))?;
    for most in 1..=RUNS {
        write_policy(&dev, tools, most)?;
        column.command(&dev, "policy publish", &["shop.cedar"], 0)?;
        column.command(&dev, "tools list", &[], 0)?;
        column.command(&dev, "run tools", &[&run], 0)?;
        column.command(&dev, "test", &["shop.test.toml"], 0)?;
    }
    Ok(Column { heading: tools.to_string(), ..column })
}

async fn by_size(dev: &Dev, run: &str, rows: usize) -> Result<Column> {
    let rows = Value::from_iter((0..rows).map(|n| json!({"id": n, "sku": format!("item-{n:06}"), "count": n % 9})));
    let (mut column, http) = (Column::default(), outbound::client()?);
    for amount in 0..RUNS {
        let arguments = json!({"amount": amount, "rows": rows}).to_string();
        column.heading = format!("{} B", arguments.len());
        fs::write(dev.workspace.path().join("arguments.json"), &arguments)?;
        let prepared = column.command(dev, "prepare", &["--run", run, "tool_0", "arguments.json"], 4)?;
        let intent = [text(&prepared, "intentId")?, "--digest", text(&prepared, "digest")?];
        column.command(dev, "approve", &intent, 0)?;
        column.command(dev, "gate", &intent, 0)?;

        let proposal = json!({"proposal": {"runId": run, "tool": "tool_1", "arguments": arguments}});
        let prepared = column.post(dev, &http, "Prepare", proposal).await?;
        let (id, digest) = (text(&prepared, "intentId")?, text(&prepared, "digest")?);
        let answer = json!({"intentId": id, "digest": digest, "choice": "CHOICE_CONFIRM"});
        column.post(dev, &http, "Answer", answer).await?;
        let request = json!({"requestId": request_id(), "intentId": id, "digest": digest});
        let passed = column.post(dev, &http, "FinalGate", request).await?;
        ensure!(passed.get("dispatch").is_some(), "the call was not allowed");
    }
    Ok(column)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    println!("Milliseconds, as medians of {RUNS} runs.");
    print("tools", &TOOLS.into_iter().map(by_tools).collect::<Result<Vec<_>>>()?);
    let (dev, mut columns) = (Dev::start()?, Vec::new());
    let run = open(&dev, 2)?;
    for rows in ROWS {
        columns.push(by_size(&dev, &run, rows).await?);
    }
    print("arguments", &columns);
    Ok(())
}
