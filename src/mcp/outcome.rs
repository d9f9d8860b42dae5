//! What a server's reply says of the effect.

use rmcp::model::{ErrorCode, ErrorData};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::wire::{Message, Object, Raw, parse, raw};
use crate::{client::Report, pb::AttemptState};

/// A server gives these for a request that it did not start on.
const NOT_STARTED: [ErrorCode; 3] =
    [ErrorCode::INVALID_REQUEST, ErrorCode::METHOD_NOT_FOUND, ErrorCode::INVALID_PARAMS];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ending {
    result_type: Option<String>,
    is_error: Option<bool>,
    task: Option<IgnoredAny>,
    content: Option<IgnoredAny>,
    contents: Option<IgnoredAny>,
    request_state: Option<String>,
}

pub fn report(reply: Option<&Message>, trust_errors: bool) -> Report {
    let Some(reply) = reply else { return Report::unknown("the server went away before it answered") };
    let Some(result) = &reply.result else {
        return match parse::<ErrorData>(reply.error.as_ref()) {
            Ok(error) if NOT_STARTED.contains(&error.code) => Report::failed("the server refused the request"),
            _ => Report::unknown("the request failed"),
        };
    };
    let Ok(ending) = parse::<Ending>(Some(result)) else { return Report::unknown("the server's result is malformed") };
    let report = match ending.result_type.as_deref() {
        Some("input_required") => Report::of(AttemptState::Suspended, "the server asked for input"),
        None | Some("complete") if ending.task.is_none() => match ending.is_error {
            Some(true) if trust_errors => Report::failed("the tool gave an error"),
            Some(true) => Report::unknown("the tool gave an error, and may have got part of the way"),
            _ => Report::succeeded(result.get()),
        },
        _ => Report::unknown("the server goes on with the call as a task"),
    };
    Report { output_bytes: i64::try_from(result.get().len()).ok(), ..report }
}

pub fn request_state(reply: &Message) -> Option<String> {
    parse::<Ending>(reply.result.as_ref()).ok()?.request_state
}

/// The gate's stored result, if it is one that a server gave and not, say, a person's finding.
pub fn stored(result: String) -> Option<Raw> {
    let result = serde_json::value::RawValue::from_string(result).ok()?;
    parse::<Ending>(Some(&result)).is_ok_and(|it| it.content.is_some() || it.contents.is_some()).then_some(result)
}

/// Adds a text to a tool's result.
pub fn with_note(reply: Message, note: &str) -> Message {
    let noted = || {
        let mut result: Object = parse(reply.result.as_ref()).ok()?;
        let mut content: Vec<Raw> = parse(result.get("content")).ok()?;
        content.push(raw(&json!({"type": "text", "text": note})));
        result.insert("content".to_owned(), raw(&content));
        Some(Message::result(&result))
    };
    noted().unwrap_or(reply)
}
