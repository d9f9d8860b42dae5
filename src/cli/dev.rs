//! `dev`: a gate on a private Postgres, kept in a directory.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Context, Exit,
    context::{printable, read_text},
    listen::{Listen, TlsFiles},
    serve::{self, Server},
    telemetry::{Format, Telemetry},
};
use crate::{
    Client,
    devdb::{self, Postgres},
    pb,
    rules::Keys,
    service::{self, Founding, Service},
    store::Store,
};

const STARTER_POLICY: &str = "permit (principal, action, resource);";

#[derive(clap::Args)]
pub struct Dev {
    /// Where to keep the database, the keys and the tokens
    #[arg(long, value_name = "D")]
    dir: PathBuf,
    #[command(flatten)]
    listen: Listen,
}

/// The tokens of a tenant for trying things out.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub admin: String,
    pub worker: String,
    pub reviewer: String,
    pub auditor: String,
}

impl Tokens {
    pub async fn of_new_tenant(service: &Service, name: &str) -> Result<Self> {
        let secrets = service.create_tenant(Founding::dev(name)).await?;
        let [admin, worker, reviewer, auditor] = secrets.try_into().map_err(|_| anyhow!("expected four tokens"))?;
        Ok(Self { admin, worker, reviewer, auditor })
    }
}

/// Written as the last step of the first start. A start that finds none begins again in a new database, since the
/// tokens of a tenant that a crash left behind are lost.
#[derive(Serialize, Deserialize)]
struct Founded {
    database: String,
    tokens: Tokens,
}

/// The driver sends `PGOPTIONS` whatever a URL says, and safe code can't unset it, so the program starts again without.
pub fn forget_pgoptions() -> Result<()> {
    if env::var_os("PGOPTIONS").is_some() {
        let mut again = process::Command::new(env::current_exe()?);
        return Err(again.args(env::args_os().skip(1)).env_remove("PGOPTIONS").exec().into());
    }
    Ok(())
}

impl Dev {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        forget_pgoptions()?;
        let _telemetry = Telemetry::start(tracing::Level::INFO, Format::Text)?;
        let dir = path::absolute(&self.dir)?;
        let new_dir = !dir.exists();
        let _lock = devdb::occupy(&dir)?;
        if new_dir {
            // It holds secrets, and is often made inside a checkout.
            fs::write(dir.join(".gitignore"), "*\n")?;
        }
        let (env_file, founded_file) = (dir.join("env"), dir.join("tenant.json"));
        remove_stale(&env_file)?;
        let ports = self.listen.bind(TlsFiles::default()).await?;
        let site = self.listen.site(&ports)?;

        let mut postgres = Postgres::open(&dir.join("postgres"))?;
        let keys = Keys::parse(&devdb::kept(&dir.join("keys"), service::generate_key)?)?;
        let earlier = read_founded(&founded_file)?;
        let first_start = earlier.is_none();
        let database = earlier.as_ref().map_or_else(|| postgres.new_database(), |it| Ok(it.database.clone()))?;
        let database_url = postgres.url_of(&database);
        let service = Service::new(Store::connect(&database_url).await?, keys).with_site(site);
        let gate = Server::gate(service.clone(), ports)?;
        let url = gate.url.clone();
        let founded = match earlier {
            Some(founded) => founded,
            None => {
                let founded = Founded { database, tokens: Tokens::of_new_tenant(&service, "dev").await? };
                let manifest = pb::Manifest { policy: Some(STARTER_POLICY.to_owned()), ..Default::default() };
                let request = pb::ApplyRequest { manifest: Some(manifest), ..Default::default() };
                Client::new(&url, &founded.tokens.admin)?.admin().apply(request).await?;
                devdb::write_private(&founded_file, &serde_json::to_string_pretty(&founded)?)?;
                founded
            }
        };

        // The reviewer's token may have been revoked since the first start.
        let link = Client::new(&url, &founded.tokens.reviewer)?
            .review()
            .create_sign_in_link(pb::CreateSignInLinkRequest {})
            .await;
        let link = link.ok().map(|link| link.into_inner().url);

        let stop = serve::stop_signal()?;
        devdb::write_private(&env_file, &environment(&url, &database_url, &founded.tokens))?;
        let env_file = env_file.to_string_lossy();
        // It doesn't stop because nobody reads its output.
        let _ = context.print(&json!({ "url": url, "env": env_file, "signIn": link }), |_| {
            greeting(&url, &env_file, link.as_deref(), first_start)
        });
        gate.serve_until(async {
            tokio::select! {
                () = stop => Ok(Exit::Done),
                () = stopped(&mut postgres) => bail!("Postgres stopped; see {}", dir.join("postgres/log").display()),
            }
        })
        .await
    }
}

/// Scripts take the file's presence to mean that the gate is ready. A file that `dev` didn't write is someone's own.
fn remove_stale(env_file: &Path) -> Result<()> {
    if env_file.exists() {
        let ours = env_file.with_file_name("tenant.json").exists();
        anyhow::ensure!(ours, "{} exists and was not written by `dev`; choose another --dir", env_file.display());
        fs::remove_file(env_file).with_context(|| format!("can't remove {}", env_file.display()))?;
    }
    Ok(())
}

fn read_founded(file: &Path) -> Result<Option<Founded>> {
    let read = || serde_json::from_str(&read_text(file)?).with_context(|| format!("{} is damaged", file.display()));
    file.try_exists()?.then(read).transpose()
}

async fn stopped(postgres: &mut Postgres) {
    while postgres.is_running() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn environment(url: &str, database_url: &str, Tokens { admin, worker, reviewer, auditor }: &Tokens) -> String {
    format!(
        "FINALGATE_URL={url}\nDATABASE_URL={database_url}\nFINALGATE_ADMIN_TOKEN={admin}\n\
         FINALGATE_WORKER_TOKEN={worker}\nFINALGATE_REVIEWER_TOKEN={reviewer}\nFINALGATE_AUDITOR_TOKEN={auditor}\n"
    )
}

fn greeting(url: &str, env_file: &str, link: Option<&str>, first_start: bool) -> String {
    let quoted = printable(&env_file.replace('\'', r"'\''"));
    let mut text = format!("listening on {url}\nIn another terminal: set -a; . '{quoted}'; set +a\n");
    if let Some(link) = link {
        text += &format!("The reviewer's inbox (works once; `finalgate sign-in` makes another): {link}\n");
    }
    if first_start {
        text += &format!("Published the starter policy `{STARTER_POLICY}`\n");
        text += "It permits every tool, and writes still ask for consent. `finalgate policy publish` replaces it.";
    }
    text
}
