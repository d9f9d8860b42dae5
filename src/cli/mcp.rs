//! `finalgate mcp`.

use std::{env, ffi::OsString, process};

use anyhow::{Context as _, Result, bail};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{
    Context, Exit, serve, values,
    worker::{Worker, warn},
};
use crate::{
    mcp::{self, Options, Target},
    model::Span,
};

#[derive(clap::Args)]
pub struct Mcp {
    #[command(flatten)]
    worker: Worker,
    /// The connection that the server's tools belong to
    #[arg(long, default_value = "default")]
    connection: String,
    /// Put this before each tool's name at the gate, where two servers have tools of one name
    #[arg(long, default_value = "")]
    prefix: String,
    /// How long a call waits for consent before the model is told to come back
    #[arg(long, default_value = "45s", value_parser = values::span)]
    wait: Span,
    /// Take a tool's error to mean that it had no effect, so that the same call may be tried again
    #[arg(long)]
    trust_errors: bool,
    /// For an HTTP server: send the header NAME, with the value of the environment variable VARIABLE
    #[arg(long, value_name = "NAME=VARIABLE", value_parser = values::pair::<String>)]
    header: Vec<(String, String)>,
    /// The server's command, or the URL of a streamable HTTP server
    #[arg(last = true, required = true)]
    server: Vec<OsString>,
}

impl Mcp {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let (client, target) = (self.worker.client(context)?, self.target()?);
        let options = Options {
            start: self.worker.mandate.request(&format!("an agent's use of the MCP connection {}", self.connection)),
            run_id: self.worker.run,
            configuration: [("server".to_owned(), format!("{:?}", self.server))].into(),
            connection: self.connection,
            prefix: self.prefix,
            wait: self.wait.into(),
            trust_errors: self.trust_errors,
            warn,
        };
        let served = tokio::spawn(mcp::serve(client, target, options, serve::stop_signal()?)).await?;
        // A read of standard input can't be cancelled, and would keep the runtime from ending.
        process::exit(
            served.inspect_err(|error| warn(&format!("{error:#}"))).map_or(Exit::Failed, |()| Exit::Done) as i32
        )
    }

    fn target(&self) -> Result<Target> {
        let (program, arguments) = self.server.split_first().context("no server is named")?;
        match program.to_str().filter(|it| it.starts_with("http://") || it.starts_with("https://")) {
            Some(url) if arguments.is_empty() => Ok(Target::Http { url: url.to_owned(), headers: self.headers()? }),
            Some(_) => bail!("a URL takes no arguments"),
            None if !self.header.is_empty() => bail!("--header is only for an HTTP server"),
            None => {
                let mut command = tokio::process::Command::new(program);
                command.args(arguments);
                for name in self.secrets()? {
                    command.env_remove(name);
                }
                Ok(Target::Stdio(Box::new(command)))
            }
        }
    }

    /// The variables that would let the server act at the gate. `DATABASE_URL` may be the server's own.
    fn secrets(&self) -> Result<Vec<OsString>> {
        let of_the_gate = self.worker.variables()?.remove("DATABASE_URL").map(OsString::from);
        let beside_the_gate =
            ["FINALGATE_ADMIN_TOKEN", "FINALGATE_KEYS"].iter().any(|name| env::var_os(name).is_some());
        let secret = |(name, value): &(OsString, OsString)| {
            name.as_encoded_bytes().starts_with(b"FINALGATE_")
                || (name == "DATABASE_URL" && (beside_the_gate || Some(value) == of_the_gate.as_ref()))
        };
        Ok(env::vars_os().filter(secret).map(|(name, _)| name).collect())
    }

    fn headers(&self) -> Result<HeaderMap> {
        let header = |(name, variable): &(String, String)| {
            let value = env::var(variable).ok().and_then(|value| HeaderValue::from_str(value.trim()).ok());
            // The second part is not quoted: someone may have put the secret itself there.
            let mut value =
                value.with_context(|| format!("--header {name}=…: no such variable holds a header's value"))?;
            value.set_sensitive(true);
            Ok((name.parse::<HeaderName>().ok().context("--header takes NAME=VARIABLE")?, value))
        };
        self.header.iter().map(header).collect()
    }
}
