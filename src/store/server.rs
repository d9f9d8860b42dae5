//! Reaching a Postgres server, and setting up its schema.

use std::{env, net::IpAddr};

use reqwest::Url;
use sqlx::{
    ConnectOptions, Connection, PgConnection,
    migrate::Migrator,
    postgres::{PgConnectOptions, PgSslMode},
};

use crate::{
    model::{Error, Result},
    pb::ErrorReason,
};

static MIGRATIONS: Migrator = sqlx::migrate!();

/// A server on another machine must prove its name over TLS, unless `sslmode` says otherwise. The driver's own default
/// would send the password to whoever answered.
pub(super) fn options(url: &str) -> Result<PgConnectOptions> {
    let malformed = |error: &dyn std::error::Error| Error::invalid("", format!("is not a Postgres URL: {error}"));
    let url = Url::parse(url.trim()).map_err(|error| malformed(&error))?;
    let options = PgConnectOptions::from_url(&url).map_err(|error| malformed(&error))?;
    let host = options.get_host().trim_matches(['[', ']']);
    let local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let chosen = env::var_os("PGSSLMODE").is_some_and(|mode| !mode.is_empty())
        || url.query_pairs().any(|(name, _)| matches!(&*name, "sslmode" | "ssl-mode"));
    let options = if local || chosen { options } else { options.ssl_mode(PgSslMode::VerifyFull) };
    Ok(options.application_name("finalgate").disable_statement_logging())
}

fn cannot(what: &str, error: impl std::fmt::Display) -> Error {
    Error::new(ErrorReason::Unavailable, format!("can't {what}: {error}"))
}

/// Brings the schema up to date, and gives its version. Replicas that do so at once take turns.
///
/// Each of `gates` is a role that is then given what `serve` needs, and no more.
pub async fn migrate(url: &str, gates: &[String]) -> Result<i64> {
    let mut connection = options(url)?.connect().await.map_err(|error| cannot("connect to the database", error))?;
    let standby = sqlx::query_scalar("select pg_is_in_recovery()").fetch_one(&mut connection).await;
    if standby.map_err(|error| cannot("query the database", error))? {
        return Err(Error::new(ErrorReason::Unavailable, "the database is a standby; give the primary's address"));
    }
    let version = bring_up_to_date(&mut connection).await?;
    for role in gates {
        let grant = sqlx::query("call grant_gate(quote_ident($1)::regrole)").bind(role);
        grant.execute(&mut connection).await.map_err(|error| cannot(&format!("grant to {role:?}"), error))?;
    }
    connection.close().await.map_err(|error| cannot("close the connection", error))?;
    Ok(version)
}

async fn bring_up_to_date(connection: &mut PgConnection) -> Result<i64> {
    let latest = MIGRATIONS.iter().map(|migration| migration.version).max().unwrap_or(0);
    // Even a migration with nothing to do needs rights that a gate's role should not have.
    let applied = sqlx::query_as("select version, checksum from _sqlx_migrations where success order by version");
    let applied: Vec<(i64, Vec<u8>)> = applied.fetch_all(&mut *connection).await.unwrap_or_default();
    if let Some((version, _)) = applied.last().filter(|(version, _)| *version > latest) {
        let message = format!("the database has schema {version}, and this finalgate knows only {latest}; upgrade it");
        return Err(Error::wrong_state(message));
    }
    if !MIGRATIONS.iter().map(|migration| &*migration.checksum).eq(applied.iter().map(|(_, checksum)| checksum)) {
        let failed = |error| cannot("migrate the database (its owner can, with `finalgate migrate`)", error);
        MIGRATIONS.run(connection).await.map_err(failed)?;
    }
    Ok(latest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_on_another_machine_must_prove_its_name_unless_the_url_says_otherwise() {
        let verified = |url| matches!(options(url).unwrap().get_ssl_mode(), PgSslMode::VerifyFull);
        assert!(verified("postgres://gate:secret@db.example.com/gate"));
        assert!(verified("postgres://localhost/gate?host=192.0.2.1"));
        assert!(!verified("postgres://db.example.com/gate?sslmode=disable"));
        for local in ["postgres://localhost/gate", "postgres://[::1]/gate", "postgres:///gate?host=/run/postgresql"] {
            assert!(!verified(local), "{local}");
        }
    }
}
