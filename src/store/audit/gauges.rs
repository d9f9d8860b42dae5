//! What is waiting in the database, for metrics.

use prost::Message;

use super::{Answered, Log};
use crate::{
    model::{Result, Time},
    pb::Attempt,
    rules::state::queues,
};

/// Over all tenants. Ages are in seconds.
pub struct Backlog {
    pub outbox_rows: i64,
    /// The longest that a row at the head of an outbox has waited.
    pub outbox_age: f64,
    pub unknown_attempts: i64,
    pub unsealed_entries: i64,
    pub unsealed_age: f64,
}

impl Log {
    pub async fn backlog(&self) -> Result<Backlog> {
        let query = sqlx::query_as(include_str!("backlog_get.sql")).bind(queues::outbox("")).bind(queues::UNKNOWN);
        let (outbox_rows, heads, unknown_attempts, unsealed_entries, unsealed_age, now): (_, Vec<Vec<u8>>, _, _, _, _) =
            query.fetch_one(&self.0).answered().await?;
        let oldest = heads.iter().filter_map(|row| Attempt::decode(row.as_slice()).ok()?.queued_at).min();
        let outbox_age = oldest.map_or(0.0, |since| (Time::micros(now) - since).as_micros() as f64 / 1e6);
        Ok(Backlog { outbox_rows, outbox_age, unknown_attempts, unsealed_entries, unsealed_age })
    }
}
