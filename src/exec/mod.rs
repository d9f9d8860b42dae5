//! Running a command that the gate has judged. The runner then decides for itself, on the machine as it is now.

mod profile;
mod sandbox;
mod workspace;

use std::{
    collections::BTreeMap,
    env,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use profile::Profile;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use tokio::process::Command;
use workspace::{Contents, file_digest};

use crate::{
    client::{Job, Report},
    pb::{AttemptState, ToolDefinition},
};

/// The tool that stands for every command, as an MCP server would list it.
pub const TOOL: &str = include_str!("tool.json");

pub fn definition() -> Result<ToolDefinition> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Listed {
        name: String,
        description: String,
        input_schema: Box<RawValue>,
    }
    let tool: Listed = serde_json::from_str(TOOL)?;
    Ok(ToolDefinition::listed(tool.name, Some(tool.description), Some(&tool.input_schema), None))
}

/// A command as it was typed.
pub struct Request {
    pub program: String,
    pub arguments: Vec<String>,
    pub directory: PathBuf,
    pub workspace: PathBuf,
    pub network: bool,
    pub profile: Option<PathBuf>,
    /// A file with the gate's tokens, which the command must not be able to read.
    pub tokens: Option<PathBuf>,
}

/// The arguments of the tool: all that the gate judges and a reviewer reads.
#[derive(Serialize, Deserialize)]
struct Plan {
    executable: PathBuf,
    executable_digest: String,
    arguments: Vec<String>,
    directory: PathBuf,
    network: bool,
    workspace: PathBuf,
    workspace_digest: String,
    sandbox: Profile,
}

/// A request, and the machine as it was when the request was made.
pub struct Runner {
    request: Request,
    plan: Plan,
    contents: Contents,
    /// The values of the variables that are passed on. The gate keeps only a keyed digest of them.
    pub environment: BTreeMap<String, String>,
}

impl Request {
    fn profile(&self, workspace: &Path) -> Result<Profile> {
        let mut profile = self.profile.as_deref().map(Profile::read).transpose()?.unwrap_or_default();
        // `dev --dir D` is often given a directory of the project.
        let beside = self.tokens.as_deref().map(resolved).transpose()?;
        let beside = beside.as_deref().and_then(|file| file.parent()?.strip_prefix(workspace).ok());
        profile.hide.extend(beside.filter(|directory| *directory != Path::new("")).map(Path::to_owned));
        Ok(profile)
    }
}

fn resolved(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("can't find {}", path.display()))
}

impl Runner {
    pub fn new(request: Request) -> Result<Self> {
        let (workspace, directory) = (resolved(&request.workspace)?, resolved(&request.directory)?);
        let sandbox = request.profile(&workspace)?;
        let mut environment = BTreeMap::new();
        for name in sandbox.pass_env.iter().filter(|name| env::var_os(name).is_some()) {
            environment.insert(name.clone(), env::var(name).ok().with_context(|| format!("{name} is not UTF-8"))?);
        }
        let search = environment.get("PATH").map_or(sandbox::SYSTEM_PATH, String::as_str);
        let executable = sandbox::find(&request.program, search, &directory)?;
        let mut plan = Plan {
            executable_digest: file_digest(&executable)?,
            executable,
            arguments: request.arguments.clone(),
            directory,
            network: request.network,
            workspace,
            workspace_digest: String::new(),
            sandbox,
        };
        plan.check_reach(&request)?;
        let contents = Contents::of(&plan.workspace, &plan.sandbox.hide)?;
        plan.workspace_digest = contents.digest();
        Ok(Self { request, plan, contents, environment })
    }

    pub fn arguments(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.plan)?)
    }

    /// The effect of an allowed call. Its report's note holds the runner's own decision.
    pub async fn run(&self, job: Job, stop: impl Future<Output = ()>) -> Result<Report> {
        let refused = |state, why: anyhow::Error| Ok(Report::of(state, &format!("the runner refused: {why:#}")));
        let plan: Plan = match serde_json::from_str(&job.dispatch.arguments) {
            Ok(plan) => plan,
            Err(error) => return refused(AttemptState::Failed, error.into()),
        };
        if let Err(why) = self.check_sandbox(&plan) {
            return refused(AttemptState::Conflict, why);
        }
        if let Err(why) = plan.probe(&self.contents.hidden).await.and_then(|()| plan.check_resources()) {
            return refused(AttemptState::Failed, why);
        }
        // This comes last, to leave the least time for a change.
        let mut command = match tokio::task::block_in_place(|| self.check_contents(&plan)) {
            Ok(command) => command,
            Err(why) => return refused(AttemptState::Conflict, why),
        };
        if job.is_late() {
            return refused(
                AttemptState::Failed,
                anyhow::anyhow!("its checks took longer than the tool's `start_within`"),
            );
        }
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => return refused(AttemptState::Failed, error.into()),
        };

        let allowed = format!(
            "the runner allowed it: the profile, the directory and the workspace {} are as approved, the network is {}, \
             and resources suffice",
            plan.workspace_digest,
            if plan.network { "open" } else { "denied" },
        );
        let cause = tokio::select! {
            status = child.wait() => {
                let status = status?;
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(Report { note: allowed, ..Report::succeeded(json!({"exit_code": code}).to_string()) });
            }
            () = tokio::time::sleep(Duration::from_secs(plan.sandbox.seconds.into())) => "it passed the profile's `seconds`",
            () = job.cancelled() => "the gate cancelled it, or it passed the tool's `longest_call`",
            () = stop => "the runner was told to stop",
        };
        child.kill().await?;
        Ok(Report::unknown(&format!("{allowed}. It was killed part of the way: {cause}")))
    }

    /// `plan` is what was approved. A reviewer's edit can change the command, but can't widen the sandbox.
    fn check_sandbox(&self, plan: &Plan) -> Result<()> {
        let Request { workspace, directory, network, .. } = &self.request;
        ensure!(resolved(workspace)? == plan.workspace, "the workspace is not the approved directory");
        ensure!(resolved(directory)? == plan.directory, "the directory is not the approved one");
        ensure!(self.request.profile(&plan.workspace)? == plan.sandbox, "the sandbox profile changed after approval");
        ensure!(*network || !plan.network, "the command was not started with --network");
        plan.check_reach(&self.request)
    }

    fn check_contents(&self, plan: &Plan) -> Result<Command> {
        let now = Contents::of(&plan.workspace, &plan.sandbox.hide)?;
        let changed = now.first_difference(&self.contents).map(|path| format!(", at {path:?}")).unwrap_or_default();
        ensure!(now.digest() == plan.workspace_digest, "the workspace changed after approval{changed}");
        ensure!(file_digest(&plan.executable)? == plan.executable_digest, "the executable changed after approval");
        let mut command = plan.sandboxed(&now.hidden, &self.environment)?;
        command.arg(&plan.executable).args(&plan.arguments);
        Ok(command)
    }
}

impl Plan {
    fn check_reach(&self, request: &Request) -> Result<()> {
        let Self { executable, directory, workspace, .. } = self;
        ensure!(
            directory.starts_with(workspace) && self.shows(directory),
            "{directory:?} is hidden, or outside the workspace"
        );
        ensure!(
            !(self.network && self.sandbox.deny_network),
            "the command needs the network, which the profile denies"
        );
        for path in [executable, &resolved(executable)?] {
            ensure!(
                self.shows(path),
                "the sandbox doesn't show {path:?}; add its directory to the profile's `read_only`"
            );
        }
        let tokens = request.tokens.as_deref().map(resolved).transpose()?.filter(|file| self.shows(file));
        ensure!(tokens.is_none(), "the command could read the gate's tokens; move the --env file out of its reach");
        Ok(())
    }
}
