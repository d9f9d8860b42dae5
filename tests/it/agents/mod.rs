//! The ways in for agents and workers.

mod client;
mod exec;
mod external_tools;
#[path = "../../../examples/fleet/fleet.rs"]
mod fleet;
mod mcp;
mod pins;
#[path = "../../../examples/fleet/provider.rs"]
mod provider;
mod providers;
mod rig;

use std::{fs, path::Path, time::Duration};

use tokio::process::Command;

use crate::gate::prelude::*;

/// The blocks of one language in a page of the docs.
fn snippets(page: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect()
}

/// Writes `directory/env` as `dev` would.
fn write_env(world: &World, directory: &Path) -> String {
    let text = format!(
        "FINALGATE_URL={}\nDATABASE_URL=postgres://gate\nFINALGATE_ADMIN_TOKEN={}\nFINALGATE_WORKER_TOKEN={}\n",
        world.url, world.tokens[0], world.tokens[1]
    );
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("env"), text).unwrap();
    directory.join("env").to_str().unwrap().to_owned()
}

/// The binary, with none of this process's settings.
fn finalgate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_finalgate"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).kill_on_drop(true);
    command
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it never happened")
}

async fn questions(shop: &Shop) -> Vec<pb::IntentView> {
    ok(shop.reviewer.review().list_questions(pb::ListQuestionsRequest::default()).await).intents
}

/// Waits until exactly one question is open.
async fn question(shop: &Shop) -> pb::IntentView {
    soon(async {
        loop {
            if let [only] = questions(shop).await.as_slice() {
                return only.clone();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

async fn review(shop: &Shop, intent: &pb::IntentView, choice: Choice) {
    let request: pb::AnswerRequest =
        message!("intentId": intent.intent_id, "digest": intent.digest, "choice": choice, "note": "says the reviewer");
    ok(shop.reviewer.review().answer(request).await);
}

/// Adds to the configuration, as a nameless manifest.
async fn configure(shop: &Shop, manifest: serde_json::Value) {
    let request: pb::ApplyRequest = message!("manifest": manifest);
    ok(shop.admin.admin().apply(request).await);
}

/// How each attempt ended, in the log.
async fn endings(shop: &Shop) -> Vec<(AttemptState, String)> {
    let ending = |entry: pb::LogEntry| match entry.event {
        Some(pb::log_entry::Event::Attempt(it)) => Some((it.state(), it.note)),
        _ => None,
    };
    shop.log().await.into_iter().filter_map(ending).collect()
}
