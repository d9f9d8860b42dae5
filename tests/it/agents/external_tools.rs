//! The proxy between the official Python client and real servers. They need `mcp-server-filesystem` on the PATH, and
//! in FINALGATE_MCP_PYTHON a Python that has `mcp`.

use std::{env, fs, path::Path, process::Stdio};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::{configure, finalgate, question, review, rig::parsed, snippets, soon, write_env};
use crate::gate::prelude::*;

const BINARY: &str = env!("CARGO_BIN_EXE_finalgate");

fn official() -> Command {
    let mut python = Command::new(env::var_os("FINALGATE_MCP_PYTHON").expect("FINALGATE_MCP_PYTHON is not set"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/agents/official.py"));
    python.stdout(Stdio::piped()).kill_on_drop(true);
    python
}

/// What the agent printed. The reviewer gives `choices` in turn.
async fn agent(shop: &Shop, mode: &str, server: &Value, steps: Value, choices: &[Choice]) -> String {
    let agent = official().args([mode, &server.to_string(), &steps.to_string()]).spawn().unwrap();
    let mut ended = std::pin::pin!(soon(agent.wait_with_output()));
    for choice in choices {
        tokio::select! {
            asked = question(shop) => review(shop, &asked, *choice).await,
            early = &mut ended => panic!("{early:?}"),
        }
    }
    let output = ended.await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs Python's mcp and the filesystem server"]
async fn the_configuration_in_the_docs_gates_the_official_filesystem_server() {
    let (shop, root) = (Shop::open(World::new().await, json!({}), json!({})).await, tempfile::tempdir().unwrap());
    let [before, after] = <[String; 2]>::try_from(snippets("mcp.md", "json")).unwrap();
    assert_eq!(before.lines().zip(after.lines()).filter(|(old, new)| old != new).count(), 1);
    write_env(&shop, &root.path().join("gate"));
    let notes = root.path().join("notes");
    fs::create_dir(&notes).unwrap();
    let mut server = parsed(&after.replace("/home/me", root.path().to_str().unwrap()))["mcpServers"]["files"].take();
    assert_eq!(std::mem::replace(&mut server["command"], json!(BINARY)), "finalgate");

    let write = |name| json!(["write_file", {"path": notes.join(name), "content": "héllo\n"}]);
    let said =
        agent(&shop, "auto", &server, json!([write("yes"), write("no")]), &[Choice::Confirm, Choice::Decline]).await;
    for part in
        ["move_file", "progress: Waiting", "result: Successfully wrote", "error: finalgate did not run", "DECLINED"]
    {
        assert!(said.contains(part), "no {part:?} in {said}");
    }
    assert_eq!((fs::read_to_string(notes.join("yes")).unwrap(), notes.join("no").exists()), ("héllo\n".into(), false));

    apply(&shop, root.path(), &snippets("mcp.md", "toml")[0]).await;
    let said = agent(&shop, "legacy", &server, json!([["read_text_file", {"path": notes.join("yes")}]]), &[]).await;
    assert!(said.contains("result: héllo") && !said.contains("move_file"), "{said}");
}

async fn apply(shop: &Shop, directory: &Path, manifest: &str) {
    // A nameless policy has no owner, so the manifest can replace it.
    configure(shop, json!({"policy": PERMIT_ALL})).await;
    fs::write(directory.join("files.toml"), manifest).unwrap();
    let mut apply = finalgate();
    apply.envs([("FINALGATE_URL", &shop.url), ("FINALGATE_TOKEN", &shop.tokens[0])]);
    let output = apply.arg("apply").arg(directory.join("files.toml")).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "needs Python's mcp"]
async fn a_streamable_http_server_is_gated_with_and_without_the_handshake() {
    let (shop, root) = (Shop::open(World::new().await, json!({}), json!({})).await, tempfile::tempdir().unwrap());
    let mut http = official().arg("serve").spawn().unwrap();
    let url = soon(BufReader::new(http.stdout.as_mut().unwrap()).lines().next_line()).await.unwrap().unwrap();
    let arguments = ["mcp", "--env", &write_env(&shop, root.path()), "--header", "x-key=KEY", "--", &url];
    let server = json!({"command": BINARY, "args": arguments, "env": {"KEY": "k1", "NO_PROXY": "127.0.0.1"}});

    let mut said = String::new();
    for mode in ["legacy", "auto", "2026-07-28"] {
        let steps = json!([["add_note", {"text": mode}], ["add_note", {"text": "declined"}], ["notes://all", null]]);
        said = agent(&shop, mode, &server, steps, &[Choice::Confirm, Choice::Decline]).await;
    }
    assert!(said.ends_with("resource: legacy with k1, auto with k1, 2026-07-28 with k1\n"), "{said}");
}
