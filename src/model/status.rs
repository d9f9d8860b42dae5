//! The one mapping between errors and gRPC statuses.

use std::{collections::HashMap, time::Duration};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{
    Error,
    pb::{ErrorReason, Failure},
};

const DOMAIN: &str = "finalgate";
const PREFIX: &str = "ERROR_REASON_";
/// A status travels in headers, and clients drop the connection when those pass 8 KiB.
const TEXT_BYTES: usize = 700;

impl ErrorReason {
    pub fn code(self) -> Code {
        match self {
            Self::InvalidField
            | Self::InvalidJson
            | Self::SchemaViolation
            | Self::LimitExceeded
            | Self::InvalidPolicy
            | Self::InvalidConfiguration => Code::InvalidArgument,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::GrantMissing | Self::NotEntitled => Code::PermissionDenied,
            Self::NotFound | Self::UnknownTool => Code::NotFound,
            Self::KeyReused => Code::AlreadyExists,
            Self::DigestMismatch | Self::QuestionClosed | Self::QuestionExpired | Self::WrongState => {
                Code::FailedPrecondition
            }
            Self::Contended => Code::Aborted,
            Self::Overloaded => Code::ResourceExhausted,
            Self::Unavailable | Self::UnknownKey => Code::Unavailable,
            Self::Unspecified | Self::Internal => Code::Internal,
        }
    }

    /// As the catalogue has it, such as `GRANT_MISSING`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches(PREFIX)
    }

    /// The least that a client should wait after a transient failure.
    pub fn retry_after(self) -> Duration {
        Duration::from_millis(if self == Self::Overloaded { 500 } else { 25 })
    }

    /// Whether sending the same request again can succeed.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Contended | Self::Overloaded | Self::Unavailable | Self::UnknownKey)
    }
}

fn clipped(mut text: String) -> String {
    if text.len() > TEXT_BYTES {
        text.truncate(text.floor_char_boundary(TEXT_BYTES));
        text.push('…');
    }
    text
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let error = Error { message: clipped(error.message), field: clipped(error.field), ..error };
        let metadata: HashMap<_, _> = (error.span.iter())
            .flat_map(|span| [("offset", span.start), ("length", span.len())])
            .map(|(name, value)| (name.to_owned(), value.to_string()))
            .collect();
        let name = error.reason.name();
        let mut details = ErrorDetails::with_error_info(name, DOMAIN, metadata);
        if !error.field.is_empty() {
            details.add_bad_request_violation(&error.field, &error.message);
        }
        if error.reason.is_transient() {
            details.set_retry_info(Some(error.reason.retry_after()));
        }
        Self::with_error_details(error.reason.code(), error.to_string(), details)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { reason: error.reason.into(), message: clipped(error.message), field: clipped(error.field) }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self { reason: failure.reason(), message: failure.message, field: failure.field, span: None }
    }
}

/// A status with no catalogued reason came from the transport, and gets the nearest one.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let details = status.get_error_details();
        let info = details.error_info().filter(|info| info.domain == DOMAIN);
        let reason = info.and_then(|info| ErrorReason::from_str_name(&format!("{PREFIX}{}", info.reason)));
        let reason = reason.unwrap_or(match status.code() {
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown => ErrorReason::Unavailable,
            Code::OutOfRange => ErrorReason::LimitExceeded,
            _ => ErrorReason::Internal,
        });
        let number = |name| info?.metadata.get(name)?.parse::<usize>().ok();
        let span = number("offset").zip(number("length")).map(|(start, length)| start..start.saturating_add(length));
        let (field, message) = match details.bad_request().and_then(|request| request.field_violations.first()) {
            Some(violation) => (violation.field.clone(), violation.description.clone()),
            None => (String::new(), status.message().to_owned()),
        };
        Self { reason, message, field, span }
    }
}
