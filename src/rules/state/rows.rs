//! What a row is, and the queue that each kind of row waits in.

use std::{any::Any, borrow::Cow, marker::PhantomData};

use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};

use crate::{
    canonical::Digest,
    model::{Span, Time},
    pb::{self, AttemptState},
};

/// How long a settled attempt, or the counter of a window that has ended, is kept.
pub(super) const KEPT_FOR: Span = Span::seconds(24 * 3600);

/// The sweeper visits every queue whose head is due, except those named `list/…`, which only give an order.
pub mod queues {
    pub const LIST: &str = "list/";
    pub const TIMERS: &str = "timers";
    pub const QUESTIONS: &str = "questions";
    pub const ARGUMENTS: &str = "list/arguments";
    pub const HELD: &str = "list/held";
    pub const INCREASES: &str = "list/increases";
    pub const SWITCHES: &str = "list/switches";
    pub const TOKENS: &str = "list/tokens";
    pub const UNKNOWN: &str = "list/unknown";
    pub const WEBHOOKS: &str = "list/webhooks";

    pub fn outbox(connection: &str) -> String {
        format!("outbox/{connection}")
    }

    /// The open questions for the holders of `role` or, if that is empty, for `requester`.
    pub fn inbox(role: &str, requester: &str) -> String {
        let (kind, name) = if role.is_empty() { ("person", requester) } else { ("role", role) };
        format!("list/inbox/{kind}/{}", super::Digest::of(name))
    }
}

/// A row's position in a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub queue: Cow<'static, str>,
    pub due: Time,
}

impl Place {
    pub fn new(queue: impl Into<Cow<'static, str>>, due: Option<Time>) -> Self {
        Self { queue: queue.into(), due: due.unwrap_or_default() }
    }
}

/// The key of a row that holds an `R`.
pub struct Key<R>(String, PhantomData<R>);

impl<R> Key<R> {
    /// `KIND/PART/PART`, or the digest of the parts where that would be ambiguous, or more than an index can hold.
    pub(super) fn new(kind: &str, parts: &[&str]) -> Self {
        let length: usize = parts.iter().map(|part| part.len() + 1).sum();
        let plain = length <= 600
            && parts.iter().all(|part| !part.starts_with('#') && part.bytes().fold(u8::MAX, u8::min) >= b' ')
            && parts.iter().rev().skip(1).all(|part| !part.contains('/'));
        if !plain {
            let framed: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
            return Self::stored(format!("{kind}/#{}", Digest::of(framed)));
        }
        let mut key = String::with_capacity(kind.len() + length);
        key.push_str(kind);
        for part in parts {
            key.push('/');
            key.push_str(part);
        }
        Self::stored(key)
    }

    /// A key that a scan or a record gave.
    pub fn stored(key: String) -> Self {
        Self(key, PhantomData)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<R> From<Key<R>> for String {
    fn from(key: Key<R>) -> Self {
        key.0
    }
}

/// A value that is stored under a key.
pub trait Row: Any + Send + Sync {
    fn from_bytes(bytes: &[u8]) -> Option<Self>
    where
        Self: Sized;

    fn to_bytes(&self) -> Vec<u8>;

    fn place(&self) -> Option<Place>;
}

/// Arguments or a result, stored as their own bytes.
pub struct Text {
    pub text: String,
    /// Set on new arguments, to put them in the order in which they are erased. It is not read back.
    pub stored_at: Option<Time>,
}

impl Row for Text {
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self { text: str::from_utf8(bytes).ok()?.to_owned(), stored_at: None })
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.text.clone().into_bytes()
    }

    fn place(&self) -> Option<Place> {
        self.stored_at.map(|at| Place::new(queues::ARGUMENTS, Some(at)))
    }
}

/// A row that is nothing but its key and its place. It is scanned, and never read.
pub struct Waiting(pub Place);

impl Row for Waiting {
    fn from_bytes(_: &[u8]) -> Option<Self> {
        None
    }

    fn to_bytes(&self) -> Vec<u8> {
        Vec::new()
    }

    fn place(&self) -> Option<Place> {
        Some(self.0.clone())
    }
}

/// An intent's fields up to this one are settled before its question is answered.
const LAST_SETTLED_FIELD: u32 = 13;

impl Row for pb::Intent {
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok()
    }

    /// The settled fields go last, because Postgres leaves a row's unchanged end out of its write-ahead log.
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.encode_to_vec();
        let (mut rest, mut settled) = (bytes.as_slice(), 0);
        while let Ok((field @ ..=LAST_SETTLED_FIELD, kind)) = decode_key(&mut rest)
            && skip_field(kind, field, &mut rest, DecodeContext::default()).is_ok()
        {
            settled = bytes.len() - rest.len();
        }
        bytes.rotate_left(settled);
        bytes
    }

    fn place(&self) -> Option<Place> {
        self.open_question().map(|question| Place::new(queues::QUESTIONS, question.expires_at))
    }
}

macro_rules! rows {
    ($($row:ty => $place:expr,)*) => {$(
        impl Row for $row {
            fn from_bytes(bytes: &[u8]) -> Option<Self> {
                Self::decode(bytes).ok()
            }

            fn to_bytes(&self) -> Vec<u8> {
                self.encode_to_vec()
            }

            fn place(&self) -> Option<Place> {
                let place: fn(&Self) -> Option<Place> = $place;
                place(self)
            }
        }
    )*};
}

rows! {
    pb::Attempt => |attempt| Some(match (attempt.retired_at, attempt.state()) {
        (Some(at), _) => Place::new(queues::TIMERS, Some(at + KEPT_FOR)),
        (None, AttemptState::Queued) => Place::new(queues::outbox(&attempt.connection), attempt.deadline),
        (None, AttemptState::Unknown) => Place::new(queues::UNKNOWN, attempt.leased_at),
        (None, _) => Place::new(queues::TIMERS, attempt.deadline),
    }),
    pb::BudgetIncrease => |increase| increase.granted.is_none().then(|| Place::new(queues::INCREASES, None)),
    pb::HeldTool => |held| Some(Place::new(queues::HELD, held.declared_at)),
    pb::RequestRow => |request| request.expires_at.map(|at| Place::new(queues::TIMERS, Some(at))),
    pb::Switch => |switch| (switch.disabled || switch.unhealthy).then(|| Place::new(queues::SWITCHES, None)),
    pb::TimerRow => |timer| Some(Place::new(queues::TIMERS, timer.at)),
    pb::TokenRow => |row| row.token.as_ref().and_then(|token| match row.temporary {
        true => Some(Place::new(queues::TIMERS, token.expires_at)),
        false => (!token.revoked).then(|| Place::new(queues::TOKENS, token.created_at)),
    }),
    pb::WebhookRow => |row| Some(Place::new(queues::WEBHOOKS, row.webhook().idle_until)),
    pb::Configuration => |_| None,
    pb::Delegation => |_| None,
    pb::DelegationsRow => |_| None,
    pb::DenialsRow => |_| None,
    pb::Effect => |_| None,
    pb::Fact => |_| None,
    pb::KeyRow => |_| None,
    pb::Mapping => |_| None,
    pb::Policy => |_| None,
    pb::Principal => |_| None,
    pb::Run => |_| None,
    pb::TenantRow => |_| None,
    pb::ToolRow => |_| None,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_intent_reads_back_whole_and_its_end_stays_as_it_changes() {
        let authority = [("principal/a".to_owned(), 1)].into();
        let new = pb::Intent { digest: "d".repeat(200), authority, ..Default::default() };
        let tried = pb::Intent { question: Some(Default::default()), attempts: 1, ..new.clone() };
        assert!(tried.to_bytes().ends_with(&new.to_bytes()));
        for intent in [new, tried] {
            assert_eq!(pb::Intent::from_bytes(&intent.to_bytes()), Some(intent));
        }
    }

    #[test]
    fn different_parts_never_share_a_key_and_any_key_can_be_stored() {
        let long = "x".repeat(5000);
        let hashed = String::from(Key::<()>::new("k", &["a/b", "c"]));
        let imitation = hashed.trim_start_matches("k/");
        let parts: [&[&str]; 6] = [&["a/b", "c"], &["a", "b/c"], &[imitation], &["a\0"], &["a\n"], &[&long]];
        let keys: std::collections::BTreeSet<String> = parts.iter().map(|it| Key::<()>::new("k", it).into()).collect();
        assert_eq!(keys.len(), parts.len());
        assert!(keys.iter().all(|key| key.len() < 700 && !key.contains(['\0', '\n'])));
    }
}
