//! A TOML value that remembers where each of its parts was written, even after files are merged.

use std::{ops::Range, path::Path};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Mistake, Spot};
use crate::{canonical, model::limits};

/// Room for the deepest JSON, within the tables of a manifest or a scenario.
const DEPTH: usize = limits::DEPTH + 16;

#[derive(Clone, Debug)]
pub struct Node {
    pub spot: Spot,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Bool(bool),
    Datetime(String),
    Array(Vec<Node>),
    /// In the order of the file.
    Table(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_spot: Spot,
    pub node: Node,
}

impl Node {
    pub fn parse(file: &Spot) -> Result<Self, Mistake> {
        // The parser limits dotted keys and brackets apart. Together they nest thousands deep, and drop recursively.
        stacker::grow(64 << 20, || {
            let table = DeTable::parse(file.text())
                .map_err(|error| file.part(error.span().unwrap_or_default()).mistake(error.message()))?;
            Self::convert(file, Spanned::new(0..0, DeValue::Table(table.into_inner())), 0)
        })
    }

    fn convert(file: &Spot, value: Spanned<DeValue>, depth: usize) -> Result<Self, Mistake> {
        let spot = file.part(value.span());
        if depth > DEPTH {
            return Err(spot.mistake(format!("this is nested more than {DEPTH} deep")));
        }
        let out_of_range = || spot.mistake("this number is out of range");
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(it) => {
                Value::Whole(i64::from_str_radix(it.as_str(), it.radix()).map_err(|_| out_of_range())?)
            }
            DeValue::Float(it) => {
                Value::Fraction(it.as_str().parse().ok().filter(|it: &f64| it.is_finite()).ok_or_else(out_of_range)?)
            }
            DeValue::Boolean(it) => Value::Bool(it),
            DeValue::Datetime(it) => Value::Datetime(it.to_string()),
            DeValue::Array(items) => Value::Array(
                items.into_iter().map(|item| Self::convert(file, item, depth + 1)).collect::<Result<_, _>>()?,
            ),
            DeValue::Table(table) => {
                let mut entries = Vec::new();
                for (key, value) in table {
                    let (key_spot, node) = (file.part(key.span()), Self::convert(file, value, depth + 1)?);
                    entries.push(Entry { key: key.into_inner().into_owned(), key_spot, node });
                }
                entries.sort_by_key(|entry| entry.key_spot.start());
                Value::Table(entries)
            }
        };
        Ok(Self { spot, value })
    }

    pub fn expected(&self, what: &str) -> Mistake {
        let found = match self.value {
            Value::Text(_) => "a string",
            Value::Whole(_) => "a whole number",
            Value::Fraction(_) => "a fraction",
            Value::Bool(_) => "true or false",
            Value::Datetime(_) => "a date or time",
            Value::Array(_) => "an array",
            Value::Table(_) => "a table",
        };
        self.spot.mistake(format!("expected {what}, found {found}"))
    }

    pub fn text(&self) -> Result<&str, Mistake> {
        if let Value::Text(text) = &self.value { Ok(text) } else { Err(self.expected("a string")) }
    }

    pub fn flag(&self) -> Result<bool, Mistake> {
        if let Value::Bool(flag) = self.value { Ok(flag) } else { Err(self.expected("true or false")) }
    }

    pub fn whole<T: TryFrom<i64>>(&self) -> Result<T, Mistake> {
        let Value::Whole(number) = self.value else { return Err(self.expected("a whole number")) };
        T::try_from(number).map_err(|_| self.spot.mistake("this number is out of range"))
    }

    pub fn items(&self) -> Result<&[Node], Mistake> {
        if let Value::Array(items) = &self.value { Ok(items) } else { Err(self.expected("an array")) }
    }

    pub fn entries(&self) -> Result<&[Entry], Mistake> {
        if let Value::Table(entries) = &self.value { Ok(entries) } else { Err(self.expected("a table")) }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().ok()?.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    pub fn require(&self, key: &str) -> Result<&Node, Mistake> {
        self.entries()?;
        self.get(key).ok_or_else(|| self.spot.mistake(format!("`{key}` is required here")))
    }

    /// The items of the array under `key`, which may be left out.
    pub fn list(&self, key: &str) -> Result<&[Node], Mistake> {
        self.get(key).map_or(Ok(&[]), Self::items)
    }

    /// This table with only these keys.
    pub fn subset(&self, keys: &[&str]) -> Self {
        let entries = self.entries().unwrap_or_default().iter().filter(|entry| keys.contains(&entry.key.as_str()));
        Self { spot: self.spot.clone(), value: Value::Table(entries.cloned().collect()) }
    }

    /// Refuses a table that has any other key.
    pub fn only(&self, keys: &[&str]) -> Result<(), Mistake> {
        match self.entries()?.iter().find(|entry| !keys.contains(&entry.key.as_str())) {
            Some(entry) => Err(entry.key_spot.mistake(unknown("key", &entry.key, keys))),
            None => Ok(()),
        }
    }

    /// The file that this string names, relative to the file that it is written in.
    pub fn file(&self) -> Result<Spot, Mistake> {
        let folder = self.spot.path().parent().unwrap_or(Path::new(""));
        Spot::read(&folder.join(self.text()?)).map_err(|mistake| self.spot.mistake(mistake.message))
    }

    /// JSON text. A string is taken as JSON already, so that it can hold what TOML can't, such as `null`.
    pub fn json_text(&self) -> Result<String, Mistake> {
        match &self.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Table(_) => Ok(self.json().to_string()),
            _ => Err(self.expected("a table, or JSON in a string")),
        }
    }

    fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) | Value::Datetime(text) => text.as_str().into(),
            Value::Whole(number) => (*number).into(),
            Value::Fraction(number) => (*number).into(),
            Value::Bool(flag) => (*flag).into(),
            Value::Array(items) => items.iter().map(Self::json).collect(),
            Value::Table(entries) => entries.iter().map(|entry| (entry.key.as_str(), entry.node.json())).collect(),
        }
    }

    /// Puts `entry` into this table: tables are merged, and anything else is replaced.
    pub fn merge(&mut self, entry: &Entry) {
        let Value::Table(entries) = &mut self.value else { return };
        match (entries.iter_mut().find(|it| it.key == entry.key), &entry.node.value) {
            (Some(old), Value::Table(new)) if old.node.entries().is_ok() => {
                new.iter().for_each(|it| old.node.merge(it))
            }
            (Some(old), _) => *old = entry.clone(),
            (None, _) => entries.push(entry.clone()),
        }
    }

    /// Removes the entry at a dotted path, and says whether there was one.
    pub fn remove(&mut self, path: &str) -> bool {
        let Value::Table(entries) = &mut self.value else { return false };
        entries.extract_if(.., |entry| entry.key == path).count() > 0
            || entries.iter_mut().any(|entry| below(path, &entry.key).is_some_and(|rest| entry.node.remove(rest)))
    }

    /// The closest place to a path such as `facts.repo.source` or `per[1]`, and to a span of the string there.
    pub fn locate(&self, path: &str, span: Option<&Range<usize>>) -> Spot {
        let inner = match &self.value {
            Value::Table(entries) => (entries.iter())
                .filter_map(|entry| Some((&entry.node, below(path, &entry.key)?)))
                .min_by_key(|(_, rest)| rest.len()),
            Value::Array(items) => {
                (path.strip_prefix('[').and_then(|path| path.split_once(']'))).and_then(|(index, rest)| {
                    Some((items.get(index.parse::<usize>().ok()?)?, rest.trim_start_matches('.')))
                })
            }
            Value::Text(text) => {
                // With escapes in it, the string's bytes are not the file's, and the whole string is shown.
                if let Some((span, start)) = span.zip(self.spot.text().find(text.as_str())) {
                    return self.spot.part(start..start + text.len()).part(span.clone());
                }
                None
            }
            _ => None,
        };
        inner.map_or_else(|| self.spot.clone(), |(node, rest)| node.locate(rest, span))
    }
}

/// What is left of `path` under `head`.
pub(super) fn below<'a>(path: &'a str, head: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(head).or_else(|| path.strip_prefix(&canonical::step(head)))?;
    rest.strip_prefix('.').or((rest.is_empty() || rest.starts_with('[')).then_some(rest))
}

/// Says that `word` is none of `known`, and names the likely one, or else all.
pub fn unknown(kind: &str, word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(100).collect();
    match similar::get_close_matches(word.to_lowercase().as_str(), known, 1, 0.7).first() {
        Some(close) => format!("unknown {kind} `{word}`; did you mean `{close}`?"),
        None if known.is_empty() => format!("unknown {kind} `{word}`"),
        None => format!("unknown {kind} `{word}`; expected one of {}", known.join(", ")),
    }
}
