//! Kill switches, the configuration that is in force, and erasure.

use anyhow::{Result, bail};

use super::{
    Context, Exit,
    render::{Fields, words},
    values,
};
use crate::pb::{self, SwitchScope};

const SCOPES: &[(&str, SwitchScope)] =
    &[("tool", SwitchScope::Tool), ("connection", SwitchScope::Connection), ("tenant", SwitchScope::Tenant)];

#[derive(clap::Args)]
pub struct Switch {
    #[arg(value_parser = values::one_of(SCOPES))]
    scope: SwitchScope,
    /// The tool or connection
    #[arg(required_if_eq_any = [("scope", "tool"), ("scope", "connection")])]
    name: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the configuration in force, its digest, and what is disabled or unhealthy
    Status,
    /// Throw a kill switch: waiting calls lose their consent, and executors are told to cancel
    Disable {
        #[command(flatten)]
        switch: Switch,
        /// Why, for whoever restores it
        #[arg(long)]
        note: Option<String>,
    },
    /// Lift a kill switch. Without --digest, show the configuration to review first
    Restore {
        #[command(flatten)]
        switch: Switch,
        /// The digest of the configuration that you reviewed
        #[arg(long)]
        digest: Option<String>,
    },
    /// Erase an intent's arguments and result for good. Its records stay
    Erase { intent: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut admin = context.client("ADMIN")?.admin();
        match self {
            Self::Status => context.done(admin.get_configuration(pb::GetConfigurationRequest {}).await, describe),
            Self::Disable { switch: Switch { scope, name }, note } => {
                let (name, note) = (name.unwrap_or_default(), note.unwrap_or_default());
                let response = admin.disable(pb::DisableRequest { scope: scope.into(), name, note }).await;
                context.done(response, |it| Fields::default().each("disabled", it.switch.iter().map(covered)).text())
            }
            Self::Restore { digest: None, .. } => {
                let response = admin.get_configuration(pb::GetConfigurationRequest {}).await?.into_inner();
                context.print(&response, describe)?;
                bail!("nothing was restored. Review the configuration, then add: --digest {}", response.digest)
            }
            Self::Restore { switch: Switch { scope, name }, digest: Some(configuration_digest) } => {
                let request =
                    pb::RestoreRequest { scope: scope.into(), name: name.unwrap_or_default(), configuration_digest };
                let response = admin.restore(request).await;
                context.done(response, |it| Fields::default().each("restored", it.switch.iter().map(covered)).text())
            }
            Self::Erase { intent } => {
                context.done(admin.erase(pb::EraseRequest { intent_id: intent }).await, |_| "Erased.".to_owned())
            }
        }
    }
}

fn covered(switch: &pb::Switch) -> String {
    let note = if switch.note.is_empty() || !switch.disabled { String::new() } else { format!(": {}", switch.note) };
    format!("{} {}", words(switch.scope()), switch.name).trim_end().to_owned() + &note
}

/// Everything but the tools' schemas and descriptions, which `--json` has.
fn describe(response: &pb::GetConfigurationResponse) -> String {
    fn json(item: &impl serde::Serialize) -> String {
        serde_json::to_string(item).unwrap_or_default()
    }
    let Some(it) = &response.configuration else { return String::new() };
    (Fields::default().each("tool", it.revisions.iter().map(|(name, revision)| format!("{name} at {revision}"))))
        .each("contract", it.contracts.iter().map(|(name, contract)| format!("{name} {}", json(contract))))
        .each("group", it.groups.iter().map(json))
        .each("budget", it.budgets.iter().map(json))
        .each("settings", it.settings.iter().map(json))
        .each("policy", it.policy.iter().flat_map(|policy| policy.text.lines()))
        .each("disabled", response.switches.iter().filter(|switch| switch.disabled).map(covered))
        .each("unhealthy", response.switches.iter().filter(|switch| switch.unhealthy).map(|switch| &switch.name))
        .with("digest", &response.digest)
        .text()
}
