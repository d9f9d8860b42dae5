//! Reads of state that no command can make: across tenants, or by the start of a key.

use prost::Message;

use super::{Answered, Log};
use crate::{model::Result, pb::WebhookRow, rules::state::queues};

impl Log {
    /// Each webhook that is neither leased nor backing off, with its tenant and the size of that tenant's log.
    pub async fn idle_webhooks(&self) -> Result<Vec<(String, WebhookRow, u64)>> {
        let query = sqlx::query_as(include_str!("webhooks_list_idle.sql")).bind(queues::WEBHOOKS);
        let rows: Vec<(String, Vec<u8>, i64)> = query.fetch_all(&self.0).answered().await?;
        let decoded = |(tenant, value, size): (String, Vec<u8>, i64)| {
            Some((tenant, WebhookRow::decode(value.as_slice()).ok()?, size.unsigned_abs()))
        };
        Ok(rows.into_iter().filter_map(decoded).collect())
    }

    /// The keys and amounts of the fullest counters at or under `stem`, and how many were compared.
    pub async fn fullest_counters(&self, tenant: &str, stem: &str) -> Result<(Vec<(String, i64)>, u32)> {
        let query = sqlx::query_as(include_str!("counters_list_fullest.sql")).bind(tenant).bind(stem);
        let rows: Vec<(String, i64, i32)> = query.fetch_all(&self.0).answered().await?;
        let compared = rows.first().map_or(0, |(_, _, compared)| compared.unsigned_abs());
        Ok((rows.into_iter().map(|(key, amount, _)| (key, amount)).collect(), compared))
    }
}
