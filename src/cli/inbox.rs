//! The flags of the pages, a link into them, and the receivers of notifications.

use std::{env, path::Path};

use anyhow::{Context as _, Result, ensure};
use reqwest::Url;

use super::{
    Context, Exit, read_text,
    render::{self, Fields, words},
};
use crate::{
    pb::{self, Topic, WebhookFormat},
    service::{
        Site,
        oidc::{Claim, Provider},
    },
};

#[derive(clap::Args)]
pub struct Pages {
    /// Where people reach the pages, for links and single sign-on. Defaults to the address that is listened on
    #[arg(long, value_name = "URL", env = "FINALGATE_PUBLIC_URL", value_parser = origin)]
    public_url: Option<String>,
    /// Let reviewers sign in at this OpenID Connect provider. Its secret is read from FINALGATE_OIDC_CLIENT_SECRET
    #[arg(long, value_name = "URL", env = "FINALGATE_OIDC_ISSUER", requires_all = ["oidc_client_id", "oidc_tenant"])]
    oidc_issuer: Option<String>,
    /// The gate's id at the provider
    #[arg(long, value_name = "ID", env = "FINALGATE_OIDC_CLIENT_ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The tenant whose people the provider vouches for
    #[arg(long, value_name = "NAME", env = "FINALGATE_OIDC_TENANT", requires = "oidc_issuer")]
    oidc_tenant: Option<String>,
    /// The claim that holds a principal's id
    #[arg(long, value_name = "CLAIM", env = "FINALGATE_OIDC_CLAIM", default_value = "sub")]
    oidc_claim: Claim,
}

fn origin(text: &str) -> Result<String> {
    let url = Url::parse(text)?;
    let origin = url.origin().ascii_serialization();
    ensure!(
        matches!(url.scheme(), "http" | "https") && url.as_str() == format!("{origin}/"),
        "give only a scheme, a host and any port, such as https://gate.example.com"
    );
    Ok(origin)
}

impl Pages {
    pub fn site(&self, default_url: String) -> Result<Site> {
        let provider = self.oidc_issuer.as_ref().map(|issuer| {
            let secret = env::var("FINALGATE_OIDC_CLIENT_SECRET").ok().map(|secret| secret.trim().to_owned());
            let [id, tenant] = [&self.oidc_client_id, &self.oidc_tenant].map(|it| it.as_deref().unwrap_or_default());
            Provider::new(issuer, id, secret.filter(|secret| !secret.is_empty()), tenant, self.oidc_claim)
        });
        Ok(Site { url: self.public_url.clone().unwrap_or(default_url), provider: provider.transpose()? })
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a link that signs a browser in to the inbox, once
    SignIn,
    /// Add, list or remove receivers of notifications
    #[command(subcommand)]
    Webhook(Webhook),
}

#[derive(clap::Subcommand)]
pub enum Webhook {
    /// Add a receiver, and print the secret of its signatures
    Add {
        name: String,
        /// Its address, or - to read that from standard input
        url: String,
        /// It is a Slack incoming webhook
        #[arg(long)]
        slack: bool,
        /// Only these: question.opened, question.answered, run.cancelled, outcome.unknown
        #[arg(long, value_name = "TOPIC", value_delimiter = ',', value_parser = topic)]
        only: Vec<Topic>,
    },
    /// List the receivers, and how their deliveries stand
    List,
    /// Remove a receiver
    Remove { name: String },
}

fn topic(name: &str) -> Result<Topic> {
    let topic = Topic::from_str_name(&format!("TOPIC_{}", name.replace('.', "_").to_uppercase()));
    topic.context("the topics are question.opened, question.answered, run.cancelled and outcome.unknown")
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let admin = || context.client("ADMIN").map(|client| client.admin());
        match self {
            Self::SignIn => {
                let request = pb::CreateSignInLinkRequest {};
                context
                    .done(context.client("REVIEWER")?.review().create_sign_in_link(request).await, |it| it.url.clone())
            }
            Self::Webhook(Webhook::Add { name, url, slack, only }) => {
                let url = if url == "-" { read_text(Path::new("-"))? } else { url };
                let format = if slack { WebhookFormat::Slack } else { WebhookFormat::Standard }.into();
                let topics = only.into_iter().map(i32::from).collect();
                let request = pb::CreateWebhookRequest { name: name.clone(), url, format, topics };
                context.done(admin()?.create_webhook(request).await, |it| {
                    Fields::default().with("webhook", &name).with("secret", &it.secret).text()
                })
            }
            Self::Webhook(Webhook::List) => {
                context.done(admin()?.list_webhooks(pb::ListWebhooksRequest {}).await, |it| {
                    let header = ["NAME", "FORMAT", "HOST", "TOPICS", "DELIVERY"];
                    render::table(header, it.webhooks.iter().map(row), "There are no webhooks.")
                })
            }
            Self::Webhook(Webhook::Remove { name }) => context
                .done(admin()?.delete_webhook(pb::DeleteWebhookRequest { name }).await, |_| "Removed.".to_owned()),
        }
    }
}

fn row(it: &pb::Webhook) -> [String; 5] {
    let topics: Vec<_> = it.topics().map(|topic| words(topic).replace(' ', ".")).collect();
    let delivery = match it.failures {
        0 => format!("done up to entry {}", it.next),
        failures => format!("stuck at entry {}, try {failures}: {}", it.next, it.error),
    };
    [it.name.clone(), words(it.format()), it.host.clone(), topics.join(","), delivery]
}
