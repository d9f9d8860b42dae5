//! The digest of everything in the workspace that a command can see.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest as _, Sha256};

use crate::canonical::Digest;

const MOST_ENTRIES: usize = 200_000;
const MOST_BYTES: u64 = 2 << 30;

#[derive(Default)]
pub struct Contents {
    /// The mode and the digest of each entry.
    entries: BTreeMap<PathBuf, (u32, String)>,
    /// The hidden directories that exist. None is reached through a link.
    pub hidden: Vec<PathBuf>,
}

impl Contents {
    pub fn of(root: &Path, hide: &[PathBuf]) -> Result<Self> {
        let (mut contents, mut files, mut bytes) = (Self::default(), Vec::new(), 0);
        let mut waiting = vec![PathBuf::new()];
        while let Some(directory) = waiting.pop() {
            let unreadable = || format!("can't read {}", root.join(&directory).display());
            for entry in fs::read_dir(root.join(&directory)).with_context(unreadable)? {
                let entry = entry.with_context(unreadable)?;
                let (path, about) = (directory.join(entry.file_name()), entry.metadata().with_context(unreadable)?);
                let mut digest = String::new();
                if hide.contains(&path) {
                    ensure!(about.is_dir(), "hide: {path:?} is not a directory");
                    contents.hidden.push(entry.path());
                    continue;
                } else if about.is_dir() {
                    let of_dev = ["env", "keys", "tenant.json"].iter().all(|name| entry.path().join(name).exists());
                    ensure!(!of_dev, "{path:?} holds the tokens of `finalgate dev`; `hide` it, or pass its --env file");
                    waiting.push(path.clone());
                } else if about.is_symlink() {
                    digest = Digest::of(fs::read_link(entry.path())?.as_os_str().as_bytes()).to_string();
                } else if about.is_file() {
                    bytes += about.len();
                    files.push(path.clone());
                } else {
                    bail!(
                        "{path:?} is a socket, pipe or device, and so a way out of the sandbox; `hide` its directory"
                    );
                }
                contents.entries.insert(path, (about.permissions().mode(), digest));
                ensure!(
                    contents.entries.len() <= MOST_ENTRIES && bytes <= MOST_BYTES,
                    "the workspace has over {MOST_ENTRIES} entries or 2 GiB; choose a smaller one, or `hide` a part"
                );
            }
        }
        for path in files {
            let digest = file_digest(&root.join(&path))?;
            contents.entries.entry(path).and_modify(|entry| entry.1 = digest);
        }
        Ok(contents)
    }

    pub fn digest(&self) -> String {
        let mut whole = Sha256::new();
        for (path, (mode, digest)) in &self.entries {
            whole.update(path.as_os_str().as_bytes());
            whole.update(format!("\0{mode:o} {digest}\n"));
        }
        hex::encode(whole.finalize())
    }

    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<&'a PathBuf> {
        let mut paths = self.entries.keys().chain(other.entries.keys());
        paths.find(|path| self.entries.get(*path) != other.entries.get(*path))
    }
}

pub fn file_digest(path: &Path) -> Result<String> {
    let read = || {
        let (mut file, mut digest) = (BufReader::with_capacity(64 << 10, File::open(path)?), Sha256::new());
        while let part @ [_, ..] = file.fill_buf()? {
            digest.update(part);
            let length = part.len();
            file.consume(length);
        }
        anyhow::Ok(hex::encode(digest.finalize()))
    };
    read().with_context(|| format!("can't read {}", path.display()))
}
