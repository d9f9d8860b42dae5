//! JSON-RPC messages, with their contents kept as written.
//!
//! A parsed value would drop a duplicate key or round a number before the gate could refuse it, and would lose the
//! fields that a later version of the protocol adds. The envelope is always written afresh from what was read, so a
//! server can't find a method in it that the proxy didn't.

use std::{collections::BTreeMap, io};

use rmcp::model::{ErrorCode, ErrorData};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::mpsc,
};

const LINE_BYTES: usize = 16 << 20;
const QUEUE: usize = 64;

pub type Raw = Box<RawValue>;
pub type Object = BTreeMap<String, Raw>;

#[derive(Default, Deserialize, Serialize)]
pub struct Message {
    #[serde(skip_deserializing, serialize_with = "version")]
    pub jsonrpc: (),
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Raw>,
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub result: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Raw>,
}

fn version<S: serde::Serializer>((): &(), serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("2.0")
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Raw>, D::Error> {
    Raw::deserialize(deserializer).map(Some)
}

/// Only a map with keys that aren't strings can fail, and none is passed.
pub fn raw(value: &impl Serialize) -> Raw {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

pub fn parse<T: DeserializeOwned>(value: Option<&Raw>) -> serde_json::Result<T> {
    serde_json::from_str(value.map_or("{}", |value| value.get()))
}

impl Message {
    pub fn notification(method: &str, params: &impl Serialize) -> Self {
        Self { method: Some(method.to_owned()), params: Some(raw(params)), ..Self::default() }
    }

    pub fn result(result: &impl Serialize) -> Self {
        Self { result: Some(raw(result)), ..Self::default() }
    }

    pub fn error(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { error: Some(raw(&ErrorData::new(code, message.into(), None))), ..Self::default() }
    }

    fn read(line: &[u8]) -> Result<Self, String> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if !line.starts_with(b"{") {
            return Err("a line must be one JSON-RPC message; batches are not supported".to_owned());
        }
        serde_json::from_slice(line).map_err(|error| format!("a line is not a JSON-RPC message: {error}"))
    }

    fn line(&self) -> io::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(self)?;
        // These can only be spaces between tokens, but the reader would take what follows for another message.
        line.iter_mut().for_each(|byte| *byte = if matches!(*byte, b'\r' | b'\n') { b' ' } else { *byte });
        line.push(b'\n');
        Ok(line)
    }
}

/// One side's messages. An item that is an error says why a line was not a message.
pub struct Link {
    pub send: mpsc::Sender<Message>,
    pub receive: mpsc::Receiver<Result<Message, String>>,
    /// Ends once every sender is dropped and all is written.
    pub closed: tokio::task::JoinHandle<()>,
}

impl Link {
    /// `carry` writes what it is given, and passes on what it reads.
    pub fn new<F: Future<Output = ()> + Send + 'static>(
        carry: impl FnOnce(mpsc::Receiver<Message>, mpsc::Sender<Result<Message, String>>) -> F,
    ) -> Self {
        let ((send, outgoing), (incoming, receive)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        Self { send, receive, closed: tokio::spawn(carry(outgoing, incoming)) }
    }

    /// A message on each line.
    pub fn lines(
        input: impl AsyncRead + Send + Unpin + 'static,
        mut output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self::new(|mut outgoing, incoming| async move {
            tokio::spawn(read_lines(input, incoming));
            while let Some(message) = outgoing.recv().await {
                let written = async { output.write_all(&message.line()?).await.and(output.flush().await) };
                if written.await.is_err() {
                    break;
                }
            }
        })
    }
}

async fn read_lines(input: impl AsyncRead + Unpin, incoming: mpsc::Sender<Result<Message, String>>) -> io::Result<()> {
    let (mut input, mut skipping) = (BufReader::with_capacity(64 << 10, input), false);
    loop {
        let mut line = Vec::new();
        if (&mut input).take(LINE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let cut = line.len() == LINE_BYTES && !line.ends_with(b"\n");
        let message = match std::mem::replace(&mut skipping, cut) {
            true => continue,
            false if cut => Err(format!("a message is over the limit of {LINE_BYTES} bytes")),
            false if line.trim_ascii().is_empty() => continue,
            false => Message::read(&line),
        };
        incoming.send(message).await.map_err(io::Error::other)?;
    }
}
