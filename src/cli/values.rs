//! Parsers for the values of options.

use std::{collections::BTreeMap, env, str::FromStr, time::SystemTime};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::model::{Span, Time};

/// A length of time, such as `90s` or `2h 30m`.
pub fn span(text: &str) -> Result<Span> {
    Span::parse(text).filter(|span| *span >= Span::ZERO).with_context(|| format!("expected {}", Span::SPELLING))
}

/// `now`, a length of time from now, or an instant with its offset.
pub fn moment(text: &str) -> Result<Time> {
    let now = Time::seconds(0) + Span::from(SystemTime::UNIX_EPOCH.elapsed()?);
    match (text, span(text), text.parse::<jiff::Timestamp>()) {
        ("now", ..) => Ok(now),
        (_, Ok(span), _) => Ok(now + span),
        (.., Ok(instant)) => Ok(Time::micros(instant.as_microsecond())),
        _ => bail!("expected `now`, a time from now such as `2h`, or a time such as `2030-01-31T09:00:00Z`"),
    }
}

/// `NAME=VALUE`. The name may hold an equals sign, as an address can.
pub fn pair<T: FromStr<Err: Into<anyhow::Error>>>(text: &str) -> Result<(String, T)> {
    let (name, value) = text.rsplit_once('=').context("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.parse().map_err(Into::into)?))
}

/// Refuses a name that is given twice, in place of choosing one of its values.
pub fn map<T>(option: &str, pairs: Vec<(String, T)>) -> Result<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        if map.insert(name.clone(), value).is_some() {
            bail!("{option} names {name:?} twice");
        }
    }
    Ok(map)
}

/// One of a few words, each of which stands for a value.
pub fn one_of<T: Copy + Send + Sync>(words: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().map(|(word, _)| *word)).try_map(move |given| {
        words.iter().find(|(word, _)| *word == given).map(|(_, value)| *value).ok_or("is not one of the choices")
    })
}

#[derive(clap::Args)]
pub struct Configuration {
    /// A configuration value of the call. A bare NAME is read from the environment, which keeps a secret out of `ps`
    #[arg(long, value_name = "NAME[=VALUE]")]
    config: Vec<String>,
}

impl Configuration {
    pub fn values(self) -> Result<BTreeMap<String, String>> {
        let read = |given: String| match given.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => match env::var(&given) {
                Ok(value) => Ok((given, value)),
                Err(_) => bail!("--config {given}: the environment has no text of that name"),
            },
        };
        map("--config", self.config.into_iter().map(read).collect::<Result<_>>()?)
    }
}
