//! `finalgate dev` in a throwaway directory.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use finalgate::Client;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::process::{FINALGATE, Process};

pub struct Dev {
    process: Process,
    variables: HashMap<String, String>,
    pub env_file: PathBuf,
    /// Where commands run.
    pub workspace: TempDir,
    _home: TempDir,
}

impl Dev {
    pub fn start() -> Result<Self> {
        let (home, workspace) = (tempfile::tempdir()?, tempfile::tempdir()?);
        // Postgres may run as another user, who has to reach its directory.
        fs::set_permissions(&home, PermissionsExt::from_mode(0o755))?;
        let (directory, env_file) = (home.path().join("gate"), home.path().join("gate/env"));
        let mut dev = Command::new(FINALGATE);
        let mut process =
            Process::spawn(dev.args(["dev", "--listen", "127.0.0.1:0", "--dir"]).arg(directory).stdout(Stdio::null()))?;
        while !env_file.exists() {
            ensure!(process.0.try_wait()?.is_none(), "`finalgate dev` ended");
            std::thread::sleep(Duration::from_millis(50));
        }
        let text = fs::read_to_string(&env_file)?;
        let variables = text.lines().filter_map(|line| line.split_once('='));
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Ok(Self { process, variables, env_file, workspace, _home: home })
    }

    /// `FINALGATE_` and then `name`.
    pub fn variable(&self, name: &str) -> Result<&str> {
        Ok(self.variables.get(&format!("FINALGATE_{name}")).context("dev wrote no such variable")?)
    }

    pub fn client(&self, role: &str) -> Result<Client> {
        Ok(Client::new(self.variable("URL")?, self.variable(&format!("{role}_TOKEN"))?)?)
    }

    pub fn finalgate(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(FINALGATE);
        command.args(arguments).current_dir(&self.workspace).env_remove("FINALGATE_TOKEN").envs(&self.variables);
        command
    }
}

/// Lets it stop its Postgres before the directory goes.
impl Drop for Dev {
    fn drop(&mut self) {
        let _ = self.process.stop(Signal::SIGTERM);
    }
}
