//! How long the inbox takes to render with few and with many waiting questions, and how soon an open page has a new one.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::{
    gate::Gate,
    life,
    load::{IN_FLIGHT, Load, median},
    tenant::token,
    workload,
};
use finalgate::{notify::outbound, pb};

const SIZES: [usize; 2] = [100, 10_000];
/// The questions that are the specialist's. They expire last, and all the others are the approver's.
const FEW: usize = 5;
const RENDERS: usize = 200;
const ARRIVALS: usize = 30;

/// A signed-in reviewer.
struct Reader {
    http: reqwest::Client,
    url: String,
    cookie: String,
}

impl Reader {
    async fn new(gate: &Gate, principal: &str) -> Result<Self> {
        let client = gate.admin.with_token(&token(&gate.admin, principal, &[pb::Grant::Reviewer]).await?)?;
        let session = client.review().create_session(pb::CreateSessionRequest {}).await?.into_inner().secret;
        let (url, cookie) = (format!("http://{}", gate.address), format!("finalgate-session={session}"));
        Ok(Self { http: outbound::client()?, url, cookie })
    }

    async fn get(&self, path: &str) -> Result<reqwest::Response> {
        let request = self.http.get(format!("{}{path}", self.url)).timeout(Duration::from_secs(120));
        Ok(request.header("cookie", &self.cookie).send().await?)
    }

    /// How many questions the inbox shows.
    async fn rows(&self) -> Result<usize> {
        Ok(self.get("/").await?.text().await?.matches("data-row").count())
    }
}

async fn gate_with(questions: usize) -> Result<Gate> {
    let gate = Gate::start().await?;
    life::prepare(gate.plan(questions - FEW), Load::closed(IN_FLIGHT)).await?;
    let mut manifest = workload::Shape::BASE.manifest()?;
    let contracts = manifest.contracts.values_mut().chain(manifest.groups.iter_mut().flat_map(|it| &mut it.contract));
    contracts.flat_map(|contract| &mut contract.ask).for_each(|ask| ask.role = "specialist".into());
    let roles = vec!["specialist".into()];
    manifest.principals.push(pb::Principal { id: "specialist".into(), roles, ..Default::default() });
    gate.admin.admin().apply(pb::ApplyRequest { manifest: Some(manifest), ..Default::default() }).await?;
    life::prepare(gate.plan(FEW), Load::closed(IN_FLIGHT)).await?;
    Ok(gate)
}

fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

/// The two gates take turns, so that whatever else the machine does slows both.
async fn renders(gates: [&Gate; 2], principal: &str, rows: usize) -> Result<[f64; 2]> {
    let [small, large] = gates;
    let mut sides =
        [(Reader::new(small, principal).await?, Vec::new()), (Reader::new(large, principal).await?, Vec::new())];
    for _ in 0..RENDERS {
        for (reader, times) in &mut sides {
            let start = Instant::now();
            ensure!(reader.rows().await? == rows, "the inbox of {principal} doesn't show {rows} questions");
            times.push(millis(start));
        }
    }
    Ok(sides.map(|(_, times)| median(times)))
}

/// Does what the page's script does. Each question is asked as soon as the last has shown, which is the worst moment.
async fn arrivals(gate: &Gate) -> Result<Vec<f64>> {
    let reader = Reader::new(gate, "specialist").await?;
    let (mut changes, mut times) = (reader.get("/changes").await?, Vec::new());
    changes.chunk().await?;
    for index in 0..ARRIVALS {
        let start = Instant::now();
        life::prepare(gate.plan(1), Load::closed(IN_FLIGHT)).await?;
        loop {
            changes.chunk().await?.context("the stream of changes ended")?;
            if reader.rows().await? > FEW + index {
                break;
            }
        }
        times.push(millis(start));
    }
    Ok(times)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [few, many] = SIZES;
    let (small, large) = (gate_with(few).await?, gate_with(many).await?);
    println!("| the inbox of a reviewer who may answer | {few} waiting | {many} waiting | ratio |\n|---|---|---|---|");
    for (principal, share, rows) in [("approver", "all but 5", 50), ("specialist", "only the last 5", FEW)] {
        let [short, long] = renders([&small, &large], principal, rows).await?;
        println!("| {share} | {short:.1} ms | {long:.1} ms | {:.2} |", long / short);
    }
    let times = arrivals(&large).await?;
    let worst = times.iter().copied().fold(0.0, f64::max);
    println!("\nFrom Prepare to an open page: median {:.0} ms, worst {worst:.0} ms of {ARRIVALS}", median(times));
    Ok(())
}
