//! The tenant's lock, held from outside.

use std::time::Duration;

use sqlx::{Connection, PgConnection};

use super::World;

/// Commits queue behind it in the order in which they come.
pub struct Lock(PgConnection);

impl Lock {
    pub async fn take(world: &World) -> Self {
        let mut connection = world.sql().await;
        sqlx::query("select pg_advisory_lock(hashtextextended('finalgate/test', 0))")
            .execute(&mut connection)
            .await
            .unwrap();
        Self(connection)
    }

    pub async fn until_waiting(&mut self, commits: i64) {
        let waiting = "select count(*) from pg_locks join pg_database on oid = database
                       where datname = current_database() and locktype = 'advisory' and not granted";
        while sqlx::query_scalar::<_, i64>(waiting).fetch_one(&mut self.0).await.unwrap() < commits {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    pub async fn release(self) {
        self.0.close().await.unwrap();
    }
}
