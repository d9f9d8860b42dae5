//! Finds Postgres's programs.

use std::{
    cmp::Reverse,
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use super::download;

const OLDEST_MAJOR: u32 = 15;
const OVERRIDE: &str = "FINALGATE_POSTGRES_BIN";
/// Where Debian, Red Hat, Homebrew and Postgres.app put a directory for each version, and how its name starts.
const PLACES: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

#[derive(Clone, Copy)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

/// A command with none of our environment, which could point it at another database.
pub fn command(program: &Path, account: Option<Account>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/").env("LC_ALL", "C");
    command.envs(["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    if let Some(Account { uid, gid }) = account {
        command.uid(uid).gid(gid);
    }
    command
}

/// A directory of programs that `account` can run, of the `major` version if existing data needs one.
pub fn find(major: Option<u32>, account: Option<Account>) -> Result<PathBuf> {
    let wanted = major.map_or(format!("Postgres {OLDEST_MAJOR} or later"), |major| format!("Postgres {major}"));
    let usable = |dir: PathBuf| {
        let check = || {
            let dir = dir.canonicalize()?;
            let found = version(&dir, account)?;
            if major.map_or(found < OLDEST_MAJOR, |major| found != major) {
                bail!("it has Postgres {found}");
            }
            Ok(dir)
        };
        check().with_context(|| format!("{wanted} is needed, and can't be run from {}", dir.display()))
    };
    match env::var_os(OVERRIDE).filter(|dir| !dir.is_empty()) {
        Some(choice) if choice == "download" => usable(download::bin_dir()?),
        Some(dir) => usable(dir.into()).with_context(|| format!("{OVERRIDE} is wrong")),
        None => match installed().find_map(|dir| usable(dir).ok()) {
            Some(dir) => Ok(dir),
            None if major.is_some_and(|major| major != download::MAJOR) => {
                bail!("the data needs {wanted}: install it, or set {OVERRIDE} to the directory of its programs")
            }
            None => download::bin_dir().and_then(usable).with_context(|| {
                format!("{wanted} was not found (install it, or set {OVERRIDE}), and downloading it failed")
            }),
        },
    }
}

fn installed() -> impl Iterator<Item = PathBuf> {
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let configured = std::iter::once_with(|| {
        let output = Command::new("pg_config").arg("--bindir").output().ok()?;
        Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim()))
    });
    let packaged = PLACES.into_iter().flat_map(|(parent, prefix)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let versions = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        let mut dirs: Vec<_> = versions.map(|entry| entry.path().join("bin")).collect();
        dirs.sort_by_key(|dir| Reverse(dir.clone()));
        dirs
    });
    on_path.into_iter().filter(|dir| dir.is_absolute()).chain(configured.flatten()).chain(packaged)
}

fn version(dir: &Path, account: Option<Account>) -> Result<u32> {
    if let Some(missing) = ["postgres", "initdb", "createdb"].into_iter().find(|name| !dir.join(name).is_file()) {
        bail!("it has no `{missing}`");
    }
    let who = if account.is_some() { " as a user other than root" } else { "" };
    let output = (command(&dir.join("postgres"), account).arg("--version").output())
        .with_context(|| format!("`postgres` doesn't run{who}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    (text.split(|c: char| !c.is_ascii_digit()).find_map(|number| number.parse().ok()))
        .with_context(|| format!("`postgres --version` failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
}
