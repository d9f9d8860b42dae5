//! The sandbox profile: what a command can see, and how much it may use.

use std::{
    fs::File,
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const FILE_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// Outside the workspace, what the command can read beyond the system's programs and libraries.
    pub read_only: Vec<PathBuf>,
    /// Directories of the workspace that the command finds empty. They are left out of its digest.
    pub hide: Vec<PathBuf>,
    /// The only variables that are passed on.
    pub pass_env: Vec<String>,
    /// Refuse a command that needs the network, whatever the gate says.
    pub deny_network: bool,
    pub seconds: u32,
    /// For the data of each process, and for each directory that is kept in memory.
    pub memory_mib: u32,
    pub file_mib: u32,
    /// What the machine must have left for the command to start.
    pub free_memory_mib: u32,
    pub free_disk_mib: u32,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            read_only: Vec::new(),
            hide: Vec::new(),
            pass_env: Vec::new(),
            deny_network: false,
            seconds: 60,
            memory_mib: 4096,
            file_mib: 4096,
            free_memory_mib: 64,
            free_disk_mib: 64,
        }
    }
}

impl Profile {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut text = String::new();
            File::open(path)?.take(FILE_BYTES + 1).read_to_string(&mut text).context("it must be text in UTF-8")?;
            ensure!(text.len() as u64 <= FILE_BYTES, "it is over the limit of {FILE_BYTES} bytes");
            toml::from_str::<Self>(&text)?.checked()
        };
        read().with_context(|| format!("the profile {}", path.display()))
    }

    /// Paths are resolved, so that a reviewer reads what is really shown to the command.
    fn checked(mut self) -> Result<Self> {
        ensure!(self.seconds > 0 && self.memory_mib > 0, "`seconds` and `memory_mib` must be at least 1");
        for path in &mut self.read_only {
            ensure!(path.is_absolute(), "read_only: {path:?} must be an absolute path");
            *path = path.canonicalize().with_context(|| format!("read_only: {path:?}"))?;
        }
        for path in &mut self.hide {
            let parts: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
            let inside = parts.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(inside && parts != Path::new(""), "hide: {path:?} must be a relative path inside the workspace");
            *path = parts;
        }
        for name in &self.pass_env {
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']),
                "pass_env: {name:?} is not the name of a variable"
            );
            // The loader's variables would act on bubblewrap itself, outside the sandbox.
            let refused = ["FINALGATE_", "LD_", "GCONV_", "GLIBC_"].iter().any(|start| name.starts_with(start));
            ensure!(!refused, "pass_env: {name} belongs to the gate or to the loader, and is never passed on");
        }
        Ok(self)
    }
}
