//! Bubblewrap, and what the machine has left.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::Plan;

pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Enough to run the system's programs. The rest of /etc, and every home directory, stays out.
const SYSTEM: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/etc/group"];
const FOR_THE_NETWORK: [&str; 4] = ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs"];
const MIB: u64 = 1 << 20;

/// Finds a program as a shell would. A last link is kept, since some programs act on the name that they are run by.
pub fn find(program: &str, search: &str, directory: &Path) -> Result<PathBuf> {
    let places = if program.contains('/') { "" } else { search };
    let runs = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let found = places.split(':').map(|place| directory.join(place).join(program)).find(runs);
    let found = found.with_context(|| match places {
        "" => format!("{program:?} is not an executable file"),
        _ => format!("there is no program {program:?} in {places}"),
    })?;
    Ok(found.parent().unwrap_or(&found).canonicalize()?.join(found.file_name().unwrap_or_default()))
}

impl Plan {
    /// Whether the command could read `path`, which has no links in it.
    pub(super) fn shows(&self, path: &Path) -> bool {
        if let Ok(inside) = path.strip_prefix(&self.workspace) {
            return !self.sandbox.hide.iter().any(|hidden| inside.starts_with(hidden));
        }
        SYSTEM.iter().any(|root| path.starts_with(root))
            || self.sandbox.read_only.iter().any(|root| path.starts_with(root))
    }

    /// A command to which only the program and its arguments are left to add.
    pub(super) fn sandboxed(&self, hidden: &[PathBuf], environment: &BTreeMap<String, String>) -> Result<Command> {
        // Never from the caller's PATH, which may lead into the workspace.
        let tool = |name| find(name, SYSTEM_PATH, Path::new("/")).context("install bubblewrap and util-linux");
        let memory = (u64::from(self.sandbox.memory_mib) * MIB).to_string();
        let mut command = Command::new(tool("bwrap")?);
        command.env_clear().envs([("PATH", SYSTEM_PATH), ("HOME", "/tmp")]).envs(environment);
        command.args(["--unshare-all", "--new-session", "--die-with-parent", "--cap-drop", "ALL"]);
        command.args(["--proc", "/proc", "--dev", "/dev", "--size", &memory, "--tmpfs", "/tmp"]);
        command.args(["--size", &memory, "--tmpfs", "/dev/shm"]);
        command.args(self.network.then_some("--share-net"));
        for path in SYSTEM.iter().chain(FOR_THE_NETWORK.iter().filter(|_| self.network)) {
            command.args(["--ro-bind-try", path, path]);
        }
        for path in &self.sandbox.read_only {
            command.arg("--ro-bind").args([path, path]);
        }
        command.arg("--bind").args([&self.workspace, &self.workspace]);
        for path in hidden {
            command.args(["--size", &memory, "--tmpfs"]).arg(path);
        }
        command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir"]).arg(&self.directory);
        let file = u64::from(self.sandbox.file_mib) * MIB;
        command.arg("--").arg(tool("prlimit")?).args([
            &format!("--data={memory}"),
            &format!("--fsize={file}"),
            "--core=0",
            "--",
        ]);
        // What a command reads from its input is something that nobody approved.
        command.stdin(Stdio::null()).kill_on_drop(true);
        Ok(command)
    }

    /// Starts the very sandbox that the command will get, and looks at its network from the inside.
    pub(super) async fn probe(&self, hidden: &[PathBuf]) -> Result<()> {
        const NETWORK: &str = "/proc/self/ns/net";
        let seen = self.sandboxed(hidden, &BTreeMap::new())?.args(["readlink", NETWORK]).output().await?;
        ensure!(seen.status.success(), "the sandbox can't be set up: {}", String::from_utf8_lossy(&seen.stderr).trim());
        let shared = fs::read_link(NETWORK)?.as_os_str().as_encoded_bytes() == seen.stdout.trim_ascii();
        ensure!(self.network || !shared, "the sandbox would have this machine's routes");
        Ok(())
    }

    pub(super) fn check_resources(&self) -> Result<()> {
        let memory = fs::read_to_string("/proc/meminfo")?;
        let available = memory.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next());
        let memory = available.context("/proc/meminfo has no MemAvailable")?.parse::<u64>()? / 1024;
        let disk = nix::sys::statvfs::statvfs(&self.workspace)?;
        let disk = (disk.blocks_available() as u128 * disk.fragment_size() as u128 / u128::from(MIB)) as u64;
        for (what, left, needed) in
            [("memory", memory, self.sandbox.free_memory_mib), ("disk", disk, self.sandbox.free_disk_mib)]
        {
            ensure!(left >= u64::from(needed), "{left} MiB of {what} is left, and the profile needs {needed}");
        }
        Ok(())
    }
}
