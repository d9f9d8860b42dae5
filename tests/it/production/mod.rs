//! What it takes to run a gate for real: transport, identities, the relay, telemetry, overload and the database.

mod access;
mod batches;
mod database;
mod external_tools;
mod overload;
mod pki;
mod relay;
mod telemetry;
mod transport;
mod workloads;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::Stdio,
    time::Duration,
};

use finalgate::{Client, client::request_id, notify::outbound};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{
    cli::shell::{Server, Shell, text},
    gate::prelude::*,
};

/// A `serve` process.
struct Served {
    server: Server,
    url: String,
    monitor: String,
    log: NamedTempFile,
}

/// What `serve` needs to be another gate of this world.
fn deployment(world: &World) -> Shell {
    Shell::new().with("DATABASE_URL", world.database_url()).with("FINALGATE_KEYS", &world.keys)
}

impl Served {
    fn start(shell: &Shell, flags: &str) -> Self {
        let (log, listen) =
            (NamedTempFile::new().unwrap(), if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" });
        let mut command = shell.command(&format!("serve --json --metrics 127.0.0.1:0 {listen} {flags}"));
        let mut server = Server(command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap());
        let lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let printed = String::from_iter(lines.take_while(|line| line != "}")) + "}";
        let printed: Value =
            serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{}", fs::read_to_string(&log).unwrap()));
        Self { server, url: text(&printed["url"]), monitor: text(&printed["metrics"]), log }
    }

    fn client(&self, token: &str) -> Client {
        Client::new(&self.url, token).unwrap()
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    async fn probe(&self, path: &str) -> u16 {
        outbound::client().unwrap().get(format!("{}{path}", self.monitor)).send().await.unwrap().status().as_u16()
    }

    async fn metrics(&self) -> String {
        fetch(&format!("{}/metrics", self.monitor)).await
    }

    /// The value on the line that starts so, or 0.
    async fn metric(&self, series: &str) -> f64 {
        let metrics = self.metrics().await;
        let value =
            metrics.lines().find_map(|line| line.strip_prefix("finalgate_")?.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0.0, |value| value.parse().unwrap())
    }
}

async fn fetch(url: &str) -> String {
    outbound::client().unwrap().get(url).send().await.unwrap().text().await.unwrap()
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), wait)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// A shop whose tool asks for no consent.
async fn open_shop() -> Shop {
    Shop::open(World::new().await, waived(), json!({})).await
}

/// A one-step call of `pay`.
fn pay(shop: &Shop, amount: usize) -> pb::FinalGateRequest {
    message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": amount})))
}

/// The principal that the gate takes the client for.
async fn whoami(client: &Client) -> Result<String, ErrorReason> {
    let response = client.review().get_caller(pb::GetCallerRequest {}).await;
    answer(response).map(|it| it.token.unwrap().principal).map_err(|error| error.reason)
}
