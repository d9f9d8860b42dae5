//! Files that are private, and whole or absent after a crash.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Makes `dir`, closed to other users, unless it exists.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    (DirBuilder::new().recursive(true).mode(0o700).create(dir))
        .with_context(|| format!("can't make the directory {}", dir.display()))
}

/// Replaces a file atomically and durably, with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let dir = path.parent().context("it has no directory")?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(File::open(dir)?.sync_all()?)
    };
    write().with_context(|| format!("can't write {}", path.display()))
}

/// The secret in a file, which is made the first time.
pub fn kept(path: &Path, make: impl FnOnce() -> String) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let text = make();
            write_private(path, &text).map(|()| text)
        }
        result => Ok(result.with_context(|| format!("can't read {}", path.display()))?.trim().to_owned()),
    }
}

/// Makes `dir` if need be, and keeps other processes out of it for as long as the returned file is open.
pub fn occupy(dir: &Path) -> Result<File> {
    create_private_dir(dir)?;
    let file = (File::options().append(true).create(true).mode(0o600).open(dir.join("lock")))
        .with_context(|| format!("can't write in {}", dir.display()))?;
    // An owner that was just killed takes a moment to let go.
    ensure!(lock(&file, Duration::from_millis(500))?, "{} is in use by another finalgate", dir.display());
    Ok(file)
}

/// Takes a file's lock, unless its holder keeps it for longer than `patience`.
pub fn lock(file: &File, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => return Ok(false),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error).context("can't lock the database's directory"),
        }
    }
}
