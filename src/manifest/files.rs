//! Reading the files that users name.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::Context;

const FILE_BYTES: u64 = 256 << 20;

/// The text of a file, or of standard input for `-`, less its byte order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    (open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read {}", path.display()))?;
    anyhow::ensure!(bytes.len() as u64 <= FILE_BYTES, "{} is over the limit of {FILE_BYTES} bytes", path.display());
    let text = str::from_utf8(&bytes).with_context(|| format!("{} is not UTF-8; save it as that", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("can't read {}", path.display()))?))
}
