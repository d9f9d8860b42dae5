//! Two providers that count effects. A request is a line of JSON, and so is its answer.

use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{
    history::{Event, Order},
    stage::Events,
};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub order: Order,
    pub decision: u128,
    pub idempotency_key: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Certainly nothing happened.
    Refused,
    /// As a gateway's time-out: it may have happened.
    Lost,
}

pub async fn start(honours_keys: bool, seed: u64, events: Events) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, state) =
        (listener.local_addr().unwrap(), Arc::new(Mutex::new((StdRng::seed_from_u64(seed), HashSet::new()))));
    let answer = move |Request { order, decision, idempotency_key }| {
        let (random, keys) = &mut *state.lock().unwrap();
        if honours_keys && keys.contains(&idempotency_key) {
            return Reply::Done;
        }
        let (happens, reply) = match random.random_range(0..100) {
            0..6 => (false, Reply::Refused),
            6..9 => (false, Reply::Lost),
            9..15 => (true, Reply::Lost),
            _ => (true, Reply::Done),
        };
        if happens {
            keys.extend(honours_keys.then_some(idempotency_key));
            events.push(Event::Effect { order, decision });
        }
        reply
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (answer, (reading, mut writing)) = (answer.clone(), stream.into_split());
            tokio::spawn(async move {
                let mut lines = BufReader::new(reading).lines();
                while let Some(line) = lines.next_line().await? {
                    let reply = serde_json::to_string(&answer(serde_json::from_str(&line)?))?;
                    writing.write_all((reply + "\n").as_bytes()).await?;
                }
                std::io::Result::Ok(())
            });
        }
    });
    address
}

pub struct Line(BufReader<TcpStream>);

impl Line {
    pub async fn to(provider: SocketAddr) -> Self {
        Self(BufReader::new(TcpStream::connect(provider).await.unwrap()))
    }

    pub async fn ask(&mut self, request: &Request) -> Reply {
        self.0.write_all((serde_json::to_string(request).unwrap() + "\n").as_bytes()).await.unwrap();
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }
}
