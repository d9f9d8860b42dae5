//! The sealer's transaction. It takes no lock that a decision needs.

use std::{ops::Range, time::Duration};

use sqlx::{Postgres, Transaction};

use super::{Answered, Head, Log, Page, read_range, read_tiles, signed, unsigned};
use crate::{model::Result, pb::Tile};

/// A row of `log_index`.
pub struct IndexRow {
    pub slot: i64,
    pub segment: Range<u64>,
    pub postings: Vec<u8>,
}

impl From<(i64, i64, i64, Vec<u8>)> for IndexRow {
    fn from((slot, first, until, postings): (i64, i64, i64, Vec<u8>)) -> Self {
        Self { slot, segment: unsigned(first)..unsigned(until), postings }
    }
}

/// The sole right to extend one tenant's tree. Dropping it undoes everything.
pub struct Seal<'a> {
    transaction: Transaction<'static, Postgres>,
    tenant: &'a str,
}

impl Log {
    /// The tenants that have something to seal or to sign with `signers`, and were not sealed within `rest`.
    pub async fn due(&self, signers: &[Vec<u8>], rest: Duration) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(include_str!("heads_due.sql")).bind(signers).bind(rest.as_secs_f64());
        query.fetch_all(&self.0).answered().await
    }

    /// Gives nothing while another sealer has the tenant.
    pub async fn begin_seal<'a>(&self, tenant: &'a str) -> Result<Option<(Seal<'a>, Head)>> {
        let mut transaction = self.0.begin().answered().await?;
        let query = sqlx::query_as(include_str!("head_lock_if_free.sql")).bind(tenant);
        let head: Option<(String, i64, i64)> = query.fetch_optional(&mut *transaction).answered().await?;
        Ok(head.map(|head| (Seal { transaction, tenant }, head.into())))
    }
}

impl Seal<'_> {
    pub async fn range(&mut self, range: Range<u64>) -> Result<Page> {
        read_range(&mut *self.transaction, self.tenant, range).await
    }

    pub async fn tiles(&mut self, places: &[(u32, u64)]) -> Result<Vec<Tile>> {
        read_tiles(&mut *self.transaction, self.tenant, places).await
    }

    /// Removes the segments that start at or after `first`, and gives their rows.
    pub async fn take_index(&mut self, first: u64) -> Result<Vec<IndexRow>> {
        let query = sqlx::query_as(include_str!("index_take_from.sql")).bind(self.tenant).bind(signed(first));
        let rows: Vec<(i64, i64, i64, Vec<u8>)> = query.fetch_all(&mut *self.transaction).answered().await?;
        Ok(rows.into_iter().map(IndexRow::from).collect())
    }

    /// Counts one more step of merging as done, if fewer than `steps` are, and gives that step's number.
    pub async fn next_step(&mut self, steps: u64) -> Result<Option<u64>> {
        let query = sqlx::query_scalar(include_str!("head_step_if_behind.sql")).bind(self.tenant).bind(signed(steps));
        Ok(query.fetch_optional(&mut *self.transaction).answered().await?.map(unsigned))
    }

    /// Removes the rows of at most `bytes` in these slots, of the segments that start within `block`, and gives them.
    pub async fn take_slots(&mut self, slots: &Range<i64>, block: &Range<u64>, bytes: usize) -> Result<Vec<IndexRow>> {
        let query =
            sqlx::query_as(include_str!("index_take_slots.sql")).bind(self.tenant).bind(slots.start).bind(slots.end);
        let query = query.bind(signed(block.start)).bind(signed(block.end)).bind(signed(bytes as u64));
        let rows: Vec<(i64, i64, i64, Vec<u8>)> = query.fetch_all(&mut *self.transaction).answered().await?;
        Ok(rows.into_iter().map(IndexRow::from).collect())
    }

    pub async fn commit(
        mut self,
        size: u64,
        checkpoint: &str,
        signers: &[Vec<u8>],
        tiles: &[Tile],
        index: &[IndexRow],
    ) -> Result<()> {
        fn column<'a, T, U>(rows: &'a [T], of: impl Fn(&'a T) -> U) -> Vec<U> {
            rows.iter().map(of).collect()
        }
        let query = sqlx::query(include_str!("seal_write.sql"))
            .bind(self.tenant)
            .bind(signed(size))
            .bind(checkpoint)
            .bind(signers)
            .bind(column(tiles, |tile| tile.level as i32))
            .bind(column(tiles, |tile| signed(tile.index)))
            .bind(column(tiles, |tile| tile.hashes.as_slice()))
            .bind(column(index, |row| row.slot))
            .bind(column(index, |row| signed(row.segment.start)))
            .bind(column(index, |row| signed(row.segment.end)))
            .bind(column(index, |row| row.postings.as_slice()));
        query.execute(&mut *self.transaction).answered().await?;
        self.transaction.commit().answered().await
    }
}
