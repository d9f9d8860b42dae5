//! A server's files, and running programs on them as their owner.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::unistd::{Uid, User};

use super::{
    binaries::{self, Account},
    files,
    watchdog::Watchdog,
};

pub const USER: &str = "finalgate";

pub struct Cluster {
    pub bin_dir: PathBuf,
    pub password: String,
    pub watchdog: Watchdog,
    /// The directory that the server's account owns.
    home: PathBuf,
    /// That directory, locked. Every process of the server inherits it, so the lock lasts as long as any of them.
    handle: File,
    /// Whom to run as, if we are root, which Postgres refuses to be.
    account: Option<Account>,
}

impl Cluster {
    /// Waits for an earlier server in `dir` to finish stopping, and makes the data directory if there is none.
    pub fn open(dir: &Path, temporary: bool) -> Result<Self> {
        let home = dir.join("cluster");
        files::create_private_dir(&home)?;
        let handle = File::open(&home).with_context(|| format!("can't open {}", home.display()))?;
        let pid_file = home.join("data/postmaster.pid");
        if !files::lock(&handle, Duration::from_secs(60))? {
            bail!("an earlier Postgres is still running; its process id is in {}", pid_file.display());
        }
        // No server is left, so the file is stale, even if its process id has been given to something else.
        let _ = fs::remove_file(pid_file);

        let watchdog = Watchdog::start(dir, temporary)?;
        let account = Uid::effective().is_root().then(|| unprivileged_owner(&handle)).transpose()?;
        let major = fs::read_to_string(home.join("data/PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        let bin_dir = binaries::find(major, account)?;
        let password = files::kept(&dir.join("password"), || hex::encode(rand::random::<[u8; 24]>()))?;
        let cluster = Self { bin_dir, password, watchdog, home, handle, account };
        if major.is_none() {
            cluster.initialize(temporary)?;
        }
        Ok(cluster)
    }

    /// Builds the data directory under another name, so that a crash never leaves half of one.
    fn initialize(&self, temporary: bool) -> Result<()> {
        let _ = fs::remove_dir_all(self.home.join("new"));
        let mut password = tempfile::NamedTempFile::new_in(&self.home)?;
        password.write_all(self.password.as_bytes())?;
        fchown(password.as_file(), self.account.map(|account| account.uid), None)?;
        let status = (self.command("initdb")?.arg("-D").arg(self.as_seen("new")))
            .arg("--pwfile")
            .arg(self.as_seen(password.path().strip_prefix(&self.home)?))
            // On loopback SCRAM would hide nothing, and costs an unoptimized client dearly for each connection.
            .args(["--username", USER, "--auth=password", "--encoding=UTF8", "--locale=C"])
            .args(temporary.then_some("--no-sync"))
            .status()
            .context("can't run initdb")?;
        if !status.success() {
            bail!("initdb failed:\n{}", self.watchdog.last_lines());
        }
        fs::rename(self.home.join("new"), self.home.join("data"))
            .context("can't put the new data directory in place")?;
        Ok(self.handle.sync_all()?)
    }

    /// One of Postgres's programs, under the watchdog, with the locked directory as its descriptor 9.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = binaries::command(Path::new("/bin/sh"), self.account);
        command.args(["-c", r#"exec "$0" "$@" 9<&0 </dev/null"#]).arg(self.bin_dir.join(program));
        self.watchdog.watch(command.stdin(self.handle.try_clone()?))?;
        Ok(command)
    }

    /// The path by which such a program reaches one of its files. Another account may be unable to pass through the
    /// directories above, so it starts from the descriptor.
    pub fn as_seen(&self, name: impl AsRef<Path>) -> PathBuf {
        let by_descriptor = self.account.is_some() && cfg!(target_os = "linux");
        if by_descriptor { Path::new("/proc/self/fd/9").join(name) } else { self.home.join(name) }
    }

    pub fn is_ready(&self) -> bool {
        let text = fs::read_to_string(self.home.join("data/postmaster.pid")).unwrap_or_default();
        text.lines().last().is_some_and(|status| status.trim() == "ready")
    }
}

/// The owner of `dir`, to whom it is first given if it is root's.
fn unprivileged_owner(dir: &File) -> Result<Account> {
    if dir.metadata()?.uid() == 0 {
        let user = (["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten()))
            .context("Postgres won't run as root, and there is no user `postgres` or `nobody`")?;
        fchown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
            .with_context(|| format!("can't give the data directory to the user `{}`", user.name))?;
    }
    let metadata = dir.metadata()?;
    Ok(Account { uid: metadata.uid(), gid: metadata.gid() })
}
