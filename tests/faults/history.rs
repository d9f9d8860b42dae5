//! What the clients and the providers saw. Times are microseconds on this machine's own clock.

use std::{
    collections::HashMap,
    io::Write,
    time::{SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

/// An intent's or a decision's.
pub fn id(text: &str) -> u128 {
    u128::from_str_radix(text, 16).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tool {
    /// Needs consent. Its provider honours idempotency keys.
    Pay,
    /// Needs consent. Its provider supports nothing.
    Ship,
    /// Needs none, and goes to the same provider as `Ship`.
    Ping,
}

/// A call's arguments. One order should have one effect, whoever asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    pub tool: Tool,
    pub number: u64,
    pub user: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    User(u64),
    Intent(u128),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Dispatched {
    pub decision: u128,
    pub intent: u128,
    pub attempt: u32,
    pub order: Order,
    /// When the try that got it was sent.
    pub began: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A decision came back from Prepare or Answer.
    Advised(u128),
    /// A decision came back from FinalGate.
    Gated {
        decision: u128,
        allowed: bool,
        intent: u128,
        user: u64,
        began: u64,
    },
    Dispatched(Dispatched),
    /// A reviewer is about to confirm.
    Confirming(u128),
    /// An executor is about to report that an attempt had no effect.
    Harmless {
        intent: u128,
        attempt: u32,
    },
    /// The gate has acknowledged something that must stop the subject's calls from this time on.
    Revoked {
        subject: Subject,
        from: u64,
    },
    /// A provider did something. It was shown this decision.
    Effect {
        order: Order,
        decision: u128,
    },
}

impl Event {
    /// In one write, before the worker acts on it, so that killing the worker loses nothing that matters.
    pub fn tell(&self) {
        std::io::stdout().write_all(format!("\n{}\n", serde_json::to_string(self).unwrap()).as_bytes()).unwrap();
    }
}

pub struct History {
    pub events: Vec<Event>,
    /// The attempts at `Ping` that each user may have.
    pub budget: usize,
    /// Each decision in the database at the end, and whether it allowed.
    pub stored: HashMap<u128, bool>,
}
