//! The server behind the proxy, and the requests that the proxy makes of it.

use std::{
    collections::HashMap,
    process::Stdio,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use rmcp::{
    model::{ClientJsonRpcMessage, ErrorCode},
    transport::{
        StreamableHttpClientTransport, Transport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde::Serialize;
use serde_json::json;
use tokio::{
    process::{Child, Command},
    sync::{mpsc, oneshot},
};

use super::wire::{Link, Message, parse, raw};
use crate::client::request_id;

/// Where the server is.
pub enum Target {
    /// A command that speaks MCP on its standard streams.
    Stdio(Box<Command>),
    Http {
        url: String,
        headers: reqwest::header::HeaderMap,
    },
}

impl Target {
    pub(super) fn open(self) -> Result<(Link, Option<Child>)> {
        match self {
            Self::Stdio(mut command) => {
                let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
                let mut child = started.with_context(|| format!("can't start {:?}", command.as_std().get_program()))?;
                let (output, input) = child.stdout.take().zip(child.stdin.take()).context("the server has no pipes")?;
                Ok((Link::lines(output, input), Some(child)))
            }
            Self::Http { url, headers } => {
                crate::tls::install_provider();
                // A redirect would take an approved call, and the headers, to a server that nobody named.
                let http =
                    reqwest::Client::builder().default_headers(headers).redirect(reqwest::redirect::Policy::none());
                let config = StreamableHttpClientTransportConfig::with_uri(url).max_concurrent_requests(256);
                let transport = StreamableHttpClientTransport::with_client(http.build()?, config);
                Ok((Link::new(|outgoing, incoming| over_http(transport, outgoing, incoming)), None))
            }
        }
    }
}

async fn over_http(
    mut transport: StreamableHttpClientTransport<reqwest::Client>,
    mut outgoing: mpsc::Receiver<Message>,
    incoming: mpsc::Sender<Result<Message, String>>,
) {
    loop {
        tokio::select! {
            message = outgoing.recv() => {
                let Some(message) = message else { break };
                let typed = parse::<ClientJsonRpcMessage>(Some(&raw(&message)));
                let mut posted = Box::pin({
                    let posted = typed.map(|typed| transport.send(typed));
                    async move { anyhow::Ok(posted?.await?) }
                });
                // The first poll puts the message in the transport's queue, which keeps messages in their order.
                let early = tokio::select! { biased; result = &mut posted => Some(result), () = async {} => None };
                let (id, incoming) = (message.id.filter(|_| message.method.is_some()), incoming.clone());
                tokio::spawn(async move {
                    if let Err(error) = match early { Some(result) => result, None => posted.await } {
                        let text = format!("finalgate got no answer from the MCP server: {}", error.root_cause());
                        let failure = Message::error(ErrorCode::INTERNAL_ERROR, text.clone());
                        let _ = incoming.send(id.map(|id| Message { id: Some(id), ..failure }).ok_or(text)).await;
                    }
                });
            }
            message = transport.receive() => {
                let Some(message) = message else { break };
                let _ = incoming.send(parse(Some(&raw(&message))).map_err(|error| error.to_string())).await;
            }
        }
    }
    let _ = transport.close().await;
}

/// The proxy's requests carry ids of its own, so that no reply to the agent can be taken for the outcome of a call.
pub struct Server {
    pub send: mpsc::Sender<Message>,
    prefix: String,
    /// `None` once the server is gone.
    waiting: Mutex<Option<HashMap<String, oneshot::Sender<Message>>>>,
}

/// A request that has been sent.
pub struct Asked<'a> {
    server: &'a Server,
    id: String,
    reply: oneshot::Receiver<Message>,
}

impl Server {
    pub fn new(send: mpsc::Sender<Message>) -> Self {
        Self { send, prefix: format!("finalgate-{}-", request_id()), waiting: Mutex::new(Some(HashMap::new())) }
    }

    fn waiting(&self) -> MutexGuard<'_, Option<HashMap<String, oneshot::Sender<Message>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the server was gone, and so got nothing.
    pub async fn ask(&self, method: &str, params: &impl Serialize) -> Option<Asked<'_>> {
        let (id, (answer, reply)) = (self.prefix.clone() + &request_id(), oneshot::channel());
        self.waiting().as_mut()?.insert(id.clone(), answer);
        let asked = Asked { server: self, id, reply };
        self.send.send(Message { id: Some(raw(&asked.id)), ..Message::notification(method, params) }).await.ok()?;
        Some(asked)
    }

    /// Hands a reply to the request of the proxy's that it answers. Gives back any other message.
    pub fn sort(&self, message: Message) -> Option<Message> {
        let id = parse::<String>(message.id.as_ref()).ok();
        let Some(id) = id.filter(|id| message.method.is_none() && id.starts_with(&self.prefix)) else {
            return Some(message);
        };
        let _ = self.waiting().as_mut()?.remove(&id)?.send(message);
        None
    }

    pub fn gone(&self) {
        self.waiting().take();
    }
}

impl Asked<'_> {
    /// `None` if the server went away first.
    pub async fn reply(&mut self) -> Option<Message> {
        (&mut self.reply).await.ok()
    }

    pub async fn cancel(&self) {
        let _ = self
            .server
            .send
            .send(Message::notification("notifications/cancelled", &json!({"requestId": self.id})))
            .await;
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.server.waiting().as_mut().and_then(|waiting| waiting.remove(&self.id));
    }
}
