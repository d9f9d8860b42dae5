//! The files that a log is exported to: JSON Lines, which can be verified, and CSV, which is for reading.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::verify::Fault;
use crate::{
    model::Time,
    pb::{Entry, LogEntry, RawEntry, Tile},
};

/// What one line of an export holds.
pub enum Line {
    Checkpoint(String),
    Tile(Tile),
    Entry(RawEntry),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    checkpoint: Option<String>,
    tile: Option<Tile>,
    seq: Option<u64>,
    at: Option<Time>,
    #[serde(borrow)]
    entry: Option<&'a RawValue>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

/// The entry as proto JSON. It is null if the bytes are not an entry that this version can show.
fn write_view(entry: Option<&LogEntry>, out: &mut Vec<u8>) {
    let start = out.len();
    if serde_json::to_writer(&mut *out, &entry).is_err() {
        out.truncate(start);
        out.extend(b"null");
    }
}

impl Line {
    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        fn field(out: &mut Vec<u8>, opening: &str, value: &impl Serialize) -> serde_json::Result<()> {
            out.extend(opening.as_bytes());
            serde_json::to_writer(out, value)
        }
        match self {
            Self::Checkpoint(note) => field(out, r#"{"checkpoint":"#, note)?,
            Self::Tile(tile) => field(out, r#"{"tile":"#, tile)?,
            Self::Entry(raw) => {
                field(out, r#"{"seq":"#, &raw.seq)?;
                field(out, r#","at":"#, &raw.at)?;
                out.extend(br#","entry":"#);
                write_view(Entry::from(raw).entry.as_ref(), out);
                // Base64 needs no escaping, and looking for it would be a tenth of an export's time.
                out.extend([r#","data":""#, &BASE64_STANDARD.encode(&raw.data), "\""].concat().as_bytes());
            }
        }
        out.extend(b"}\n");
        Ok(())
    }

    /// Reads line `number`. People read an entry's JSON and only its bytes are sealed, so the two must agree.
    pub fn read(number: u64, text: &[u8]) -> Result<Self, Fault> {
        let unreadable = |cause: &str| Fault::Unreadable(format!("line {number} is not a line of an export: {cause}"));
        let fields = serde_json::from_slice(text)
            .map_err(|error| unreadable(error.to_string().replace(" at line 1 column", " at column").as_str()))?;
        match fields {
            Fields { checkpoint: Some(note), tile: None, seq: None, entry: None, .. } => Ok(Self::Checkpoint(note)),
            Fields { checkpoint: None, tile: Some(tile), seq: None, entry: None, .. } => Ok(Self::Tile(tile)),
            Fields {
                checkpoint: None,
                tile: None,
                seq: Some(seq),
                at: at @ Some(_),
                entry: view,
                data: Some(data),
            } => {
                let plain = data.get().strip_prefix('"').and_then(|text| text.strip_suffix('"'));
                let unescaped = || BASE64_STANDARD.decode(serde_json::from_str::<String>(data.get()).ok()?).ok();
                let data = plain.and_then(|text| BASE64_STANDARD.decode(text).ok()).or_else(unescaped);
                let raw = RawEntry { seq, at, data: data.ok_or(Fault::Altered(seq))? };
                let (entry, view) = (Entry::from(&raw).entry, view.map_or("null", RawValue::get));
                let mut expected = Vec::with_capacity(view.len());
                write_view(entry.as_ref(), &mut expected);
                let agree = expected == view.as_bytes() || serde_json::from_str(view).is_ok_and(|view| entry == view);
                if agree { Ok(Self::Entry(raw)) } else { Err(Fault::Altered(seq)) }
            }
            _ => Err(unreadable("it is not one checkpoint, one tile or one entry")),
        }
    }
}
