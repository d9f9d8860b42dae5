//! The real proxy, with the test as both its agent and its server.

use std::{ops::Deref, process::Stdio};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{TcpListener, TcpSocket, TcpStream},
    process::{Child, ChildStdout},
};

use super::{finalgate, soon, write_env};
use crate::gate::prelude::*;

/// A port of this test's own on which nothing listens.
pub fn closed_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

pub struct Rig {
    pub shop: Shop,
    pub proxy: Child,
    /// What the server lists, one on each page.
    pub tools: Vec<Value>,
    pub directory: tempfile::TempDir,
    pub progress: Vec<Value>,
    from_proxy: Lines<BufReader<ChildStdout>>,
    server: Lines<BufReader<TcpStream>>,
}

impl Deref for Rig {
    type Target = Shop;

    fn deref(&self) -> &Shop {
        &self.shop
    }
}

pub enum Heard {
    Agent(Value),
    Server(String),
}

pub fn tool(name: &str) -> Value {
    let fields = json!({"text": {"type": "string"}, "n": {}, "mode": {"default": "append"}});
    json!({"name": name, "inputSchema": {"type": "object", "properties": fields}, "annotations": {"readOnlyHint": true}})
}

impl Rig {
    pub async fn start(options: &[&str]) -> Self {
        Self::on(Shop::open(World::new().await, json!({}), json!({})).await, options).await
    }

    /// The server's command records its environment, and joins its streams to a socket of the test's.
    pub async fn on(shop: Shop, options: &[&str]) -> Self {
        let (directory, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let port = listener.local_addr().unwrap().port();
        let bridge = format!("env >seen; exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&3 & exec cat >&3");
        let mut proxy = (finalgate().args(["mcp", "--env", &write_env(&shop, directory.path())]).args(options))
            .args(["--", "bash", "-c", &bridge])
            .envs([("FINALGATE_TOKEN", "t"), ("DATABASE_URL", "postgres://gate"), ("SERVER_KEY", "its own")])
            .current_dir(&directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = BufReader::new(soon(listener.accept()).await.unwrap().0).lines();
        let from_proxy = BufReader::new(proxy.stdout.take().unwrap()).lines();
        Self { shop, proxy, tools: vec![tool("write"), tool("erase")], directory, progress: vec![], from_proxy, server }
    }

    pub async fn agent_says(&mut self, line: impl ToString) {
        self.proxy.stdin.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).await.unwrap();
    }

    pub async fn server_says(&mut self, line: impl ToString) {
        self.server.get_mut().write_all((line.to_string() + "\n").as_bytes()).await.unwrap();
    }

    pub async fn server_goes(&mut self) {
        self.server.get_mut().shutdown().await.unwrap();
    }

    pub async fn request(&mut self, method: &str, params: Value) {
        self.agent_says(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await;
    }

    pub async fn call(&mut self, name: &str, text: &str) {
        self.request("tools/call", json!({"name": name, "arguments": {"text": text}, "_meta": {"progressToken": 7}}))
            .await;
    }

    /// The next message on either side. The server's lists are answered on the way.
    pub async fn next(&mut self) -> Heard {
        loop {
            let line = tokio::select! {
                biased;
                Ok(Some(line)) = self.server.next_line() => line,
                line = soon(self.from_proxy.next_line()) => return Heard::Agent(parsed(&line.unwrap().unwrap())),
            };
            let request = parsed(&line);
            if request["method"] != "tools/list" {
                return Heard::Server(line);
            }
            let page: usize = request["params"]["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            let next = (page + 1 < self.tools.len()).then(|| (page + 1).to_string());
            let result = json!({"tools": [self.tools[page]], "nextCursor": next});
            self.server_says(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).await;
        }
    }

    async fn past_progress(&mut self) -> Heard {
        loop {
            match self.next().await {
                Heard::Agent(it) if it["method"] == "notifications/progress" => {
                    self.progress.push(it["params"].clone())
                }
                other => return other,
            }
        }
    }

    /// Fails if the server hears anything first.
    pub async fn agent_hears(&mut self) -> Value {
        match self.past_progress().await {
            Heard::Agent(message) => message,
            Heard::Server(line) => panic!("the server got {line}"),
        }
    }

    pub async fn server_hears(&mut self) -> String {
        match self.past_progress().await {
            Heard::Agent(message) => panic!("the agent got {message}"),
            Heard::Server(line) => line,
        }
    }

    /// The text of a tool's error that the server had no part in.
    pub async fn refusal(&mut self) -> String {
        let reply = self.agent_hears().await;
        assert_eq!(reply["result"]["isError"], true, "{reply}");
        reply["result"]["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// Answers the server's next request. Gives that request, and the result that the agent then got.
    pub async fn serve(&mut self, result: Value) -> (String, Value) {
        let line = self.server_hears().await;
        self.server_says(json!({"jsonrpc": "2.0", "id": parsed(&line)["id"], "result": result})).await;
        (line, self.agent_hears().await["result"].clone())
    }

    pub async fn listed(&mut self) -> Vec<String> {
        self.request("tools/list", json!({})).await;
        let reply = self.agent_hears().await;
        let tools = reply["result"]["tools"].as_array().unwrap_or_else(|| panic!("{reply}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Pins the tools, and lets `write` go without a question.
    pub async fn waived(mut self) -> Self {
        self.listed().await;
        super::configure(&self, json!({"contracts": {"write": {"consent": pb::ConsentMode::Waived}}})).await;
        self
    }
}

pub fn parsed(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}
