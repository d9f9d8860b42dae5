//! An MCP proxy: an agent on the standard streams, one server behind, and the gate before every call.

mod calls;
mod outcome;
mod server;
mod tools;
mod wire;

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use rmcp::model::ErrorCode;
use serde_json::Value;
use server::Server;
pub use server::Target;
use tokio::{
    sync::{OnceCell, mpsc},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use wire::{Link, Message, Object, Raw, parse};

use crate::{Client, pb};

/// How long each step of a shutdown may take.
const PARTING: Duration = Duration::from_secs(3);

pub struct Options {
    pub connection: String,
    /// Put before each tool's name at the gate. The agent sees the server's own names.
    pub prefix: String,
    /// How long a call waits for consent before the model is told to come back.
    pub wait: Duration,
    /// Take a tool's error to mean that it had no effect.
    pub trust_errors: bool,
    /// A run to join. Otherwise the proxy starts `start` when it first needs a run, and finishes it at the end.
    pub run_id: Option<String>,
    pub start: pb::StartRunRequest,
    /// Names the server, so that consent for a call to it is consent for no other.
    pub configuration: BTreeMap<String, String>,
    /// Takes what an operator should read.
    pub warn: fn(&str),
}

struct Proxy {
    client: Client,
    options: Options,
    agent: mpsc::Sender<Message>,
    server: Server,
    run: OnceCell<String>,
    pinned: tools::Pinned,
    open: calls::OpenCalls,
    /// The agent has gone, so no call is to wait for consent any longer.
    closing: CancellationToken,
}

/// Relays until the agent closes its stream or `stop` completes. It is an error if the server goes first.
pub async fn serve(client: Client, target: Target, options: Options, stop: impl Future<Output = ()>) -> Result<()> {
    let (server, child) = target.open()?;
    let (input, output) = rmcp::transport::stdio_pipes();
    let mut agent = Link::lines(input, output);
    let proxy = Arc::new(Proxy {
        client,
        run: OnceCell::new_with(options.run_id.clone()),
        options,
        agent: agent.send,
        server: Server::new(server.send),
        pinned: Default::default(),
        open: Default::default(),
        closing: CancellationToken::new(),
    });
    let mut from_server = tokio::spawn(Arc::clone(&proxy).relay_server(server.receive));

    let (mut requests, mut stop) = (Requests::default(), pin!(stop));
    let server_lives = loop {
        tokio::select! {
            message = agent.receive.recv() => match message {
                Some(Ok(message)) => requests.take(&proxy, message).await,
                Some(Err(why)) => proxy.tell(Message::error(ErrorCode::PARSE_ERROR, why)).await,
                None => break true,
            },
            Some(Ok(id)) = requests.tasks.join_next() => requests.forget(&id),
            () = &mut stop => break true,
            _ = &mut from_server => break false,
        }
    };

    proxy.closing.cancel();
    requests.finish().await;
    if let Some(run_id) = proxy.run.get().filter(|_| proxy.options.run_id.is_none()) {
        let _ = timeout(PARTING, proxy.client.finish_run(run_id)).await;
    }
    from_server.abort();
    drop((proxy, requests));
    let closed = async {
        let _ = tokio::join!(agent.closed, server.closed);
        child?.wait().await.ok()
    };
    let status = timeout(PARTING, closed).await.ok().flatten();
    ensure!(server_lives, "the MCP server has gone{}", status.map(|it| format!(" ({it})")).unwrap_or_default());
    Ok(())
}

/// The agent's requests that the proxy answers itself.
#[derive(Default)]
struct Requests {
    /// Each gives its request's id.
    tasks: JoinSet<String>,
    by_id: HashMap<String, CancellationToken>,
}

impl Requests {
    async fn take(&mut self, proxy: &Arc<Proxy>, mut message: Message) {
        // A server that is lax about spelling must not be a way around the gate.
        let method = message.method.as_deref().unwrap_or_default().trim().to_lowercase();
        if method == "notifications/cancelled"
            && let Ok(params) = parse::<Object>(message.params.as_ref())
            && let Some(request) = params.get("requestId").and_then(|id| self.by_id.get(&spelt(id)))
        {
            return request.cancel();
        }
        if !matches!(&*method, "tools/list" | "tools/call" | "resources/read") {
            return drop(proxy.server.send.send(message).await);
        }
        let Some(id) = message.id.take() else {
            return (proxy.options.warn)(&format!("dropped a {method} with no id"));
        };
        let (proxy, cancel, key) = (Arc::clone(proxy), CancellationToken::new(), spelt(&id));
        self.by_id.insert(key.clone(), cancel.clone());
        self.tasks.spawn(async move {
            let reply = match (&*method, parse::<calls::Params>(message.params.take().as_ref())) {
                (_, Err(error)) => Message::error(ErrorCode::INVALID_PARAMS, error.to_string()),
                ("tools/list", Ok(params)) => proxy.list_tools(&params).await,
                ("tools/call", Ok(params)) => proxy.call(calls::Kind::Tool, params, &cancel).await,
                (_, Ok(params)) => proxy.call(calls::Kind::Resource, params, &cancel).await,
            };
            if !cancel.is_cancelled() {
                proxy.tell(Message { id: Some(id), ..reply }).await;
            }
            cancel.cancel();
            key
        });
    }

    /// The agent may have had the reply, and given the id to another request, which must still be cancellable.
    fn forget(&mut self, id: &str) {
        if self.by_id.get(id).is_some_and(CancellationToken::is_cancelled) {
            self.by_id.remove(id);
        }
    }

    /// Lets the calls under way end, then cancels the rest, so that each is reported.
    async fn finish(&mut self) {
        for _ in 0..2 {
            let _ = timeout(PARTING, async { while self.tasks.join_next().await.is_some() {} }).await;
            self.by_id.values().for_each(CancellationToken::cancel);
        }
    }
}

/// One spelling for each id.
fn spelt(id: &Raw) -> String {
    parse::<Value>(Some(id)).unwrap_or_default().to_string()
}

impl Proxy {
    async fn tell(&self, message: Message) {
        let _ = self.agent.send(message).await;
    }

    async fn relay_server(self: Arc<Self>, mut messages: mpsc::Receiver<Result<Message, String>>) {
        while let Some(message) = messages.recv().await {
            match message.map(|message| self.server.sort(message)) {
                Ok(Some(message)) => {
                    if message.method.as_deref() == Some("notifications/tools/list_changed") {
                        self.pinned.forget();
                    }
                    self.tell(message).await;
                }
                Ok(None) => {}
                Err(why) => (self.options.warn)(&format!("from the server: {why}")),
            }
        }
        self.server.gone();
    }

    async fn run_id(&self) -> Result<&str> {
        Ok(self.run.get_or_try_init(|| self.client.start_run(self.options.start.clone())).await?)
    }
}
