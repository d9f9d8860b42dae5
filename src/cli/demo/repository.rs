//! The demo's world: a scratch git repository.

use std::{
    env, fs,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::pb;

pub const NAME: &str = "acme/shop";
const FILE: &str = "shop.toml";
/// The file by which git's own daemon knows a public repository.
const EXPORTED: &str = ".git/git-daemon-export-ok";

pub struct Repository(TempDir);

impl Repository {
    pub fn create() -> Result<Self> {
        let repository = Self(tempfile::Builder::new().prefix("finalgate-demo-").tempdir()?);
        repository.git(&["init", "--quiet", "--template="], "")?;
        repository.commit_file(FILE, "retries = 1\ntimeout = 10\n", "Add the settings")?;
        Ok(repository)
    }

    /// Runs git with none of the user's configuration, hooks or `GIT_` variables.
    fn git(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut git = (Command::new("git").current_dir(&self.0).env_clear())
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .args([
                "-c",
                "user.name=finalgate demo",
                "-c",
                "user.email=demo@example.invalid",
                "-c",
                "maintenance.auto=false",
            ])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("the demo needs git, and can't run it")?;
        git.stdin.take().context("git has no input")?.write_all(input.as_bytes())?;
        let output = git.wait_with_output()?;
        ensure!(output.status.success(), "git {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn head(&self) -> Result<String> {
        Ok(self.git(&["rev-parse", "--short=12", "HEAD"], "")?.trim().to_owned())
    }

    /// A line for each commit, newest first.
    pub fn log(&self) -> Result<String> {
        self.git(&["log", "--oneline", "--abbrev=12"], "")
    }

    pub fn settings(&self) -> Result<String> {
        self.git(&["show", &format!("HEAD:{FILE}")], "")
    }

    /// The patch that would replace `old` by `new` in the settings.
    pub fn patch(&self, old: &str, new: &str) -> Result<String> {
        let before = self.settings()?;
        let after = before.replace(old, new);
        let (from, to) = (format!("a/{FILE}"), format!("b/{FILE}"));
        Ok(similar::TextDiff::from_lines(&before, &after).unified_diff().header(&from, &to).to_string())
    }

    pub fn commit_patch(&self, patch: &str, message: &str) -> Result<()> {
        self.git(&["apply", "--index"], patch)?;
        self.commit(message)
    }

    pub fn commit_file(&self, name: &str, text: &str, message: &str) -> Result<()> {
        fs::write(self.0.path().join(name), text)?;
        self.git(&["add", name], "")?;
        self.commit(message)
    }

    fn commit(&self, message: &str) -> Result<()> {
        self.git(&["commit", "--quiet", "--message", message], "").map(drop)
    }

    pub fn make_public(&self) -> Result<()> {
        Ok(fs::write(self.0.path().join(EXPORTED), "")?)
    }

    /// What the repository's two sources see now.
    pub fn facts(&self) -> Result<Vec<pb::Fact>> {
        let fact = |source: &str| pb::Fact { source: source.into(), resource: NAME.into(), ..Default::default() };
        let visibility = if self.0.path().join(EXPORTED).exists() { "public" } else { "private" };
        Ok(vec![
            pb::Fact { revision: self.head()?, ..fact("git") },
            pb::Fact { attributes: json!({ "visibility": visibility }).to_string(), ..fact("hosting") },
        ])
    }
}
