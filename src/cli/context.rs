//! What every command shares: the connection, the output format and the exit codes.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::Context as _;
use serde::Serialize;

use crate::Client;

const FILE_BYTES: u64 = 256 << 20;

/// Wrong usage is 2, which clap gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Denied = 3,
    Pending = 4,
}

#[derive(clap::Args)]
pub struct Context {
    /// Print the response as proto JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    /// Connects with `FINALGATE_TOKEN` or, if that is unset, with the token that `dev` wrote for `role`.
    pub fn client(&self, role: &str) -> anyhow::Result<Client> {
        let url = env::var("FINALGATE_URL").context("FINALGATE_URL is not set")?;
        let token = env::var("FINALGATE_TOKEN")
            .or_else(|_| env::var(format!("FINALGATE_{role}_TOKEN")))
            .context("FINALGATE_TOKEN is not set")?;
        Ok(Client::new(&url, &token)?)
    }

    /// Prints `response` as proto JSON if that was asked for, and otherwise what `for_people` makes of it.
    pub fn print<T: Serialize>(&self, response: &T, for_people: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(response)? } else { for_people(response) };
        Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
    }
}

/// The text of a file, or of standard input for `-`, less its byte order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    (open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read {}", path.display()))?;
    anyhow::ensure!(bytes.len() as u64 <= FILE_BYTES, "{} is over the limit of {FILE_BYTES} bytes", path.display());
    let text = str::from_utf8(&bytes).with_context(|| format!("{} is not UTF-8; save it as that", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("can't read {}", path.display()))?))
}

/// Someone's text as one line that a terminal shows and doesn't obey. Characters that are controls, are invisible or
/// change the direction of writing become JSON's escapes, so JSON keeps its meaning.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\t' => shown.push_str("\\t"),
            _ if is_visible(character) => shown.push(character),
            _ => shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    shown
}

fn is_visible(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    // Fillers, joiners and variation selectors count as letters or marks, and yet show nothing.
    let blank = matches!(character, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    // The standard library knows which characters print. After a letter it leaves combining marks alone.
    !blank && String::from_iter(['a', character]).escape_debug().count() == 2
}
