//! The one error type of operations. `errors.proto` catalogues its reasons.

use std::{fmt, ops::Range};

use super::pb::ErrorReason;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed, in words that its caller may read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub reason: ErrorReason,
    pub message: String,
    /// The path of the field at fault, such as `proposal.arguments.items[2].price`. Empty if there is none.
    pub field: String,
    /// The bytes at fault within that field's text.
    pub span: Option<Range<usize>>,
}

impl Error {
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), field: String::new(), span: None }
    }

    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        Self::new(ErrorReason::InvalidField, message).at(field)
    }

    pub fn not_found(kind: &str, name: &str) -> Self {
        Self::new(ErrorReason::NotFound, format!("there is no {kind} {name:?}"))
    }

    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::WrongState, message)
    }

    pub fn not_entitled(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::NotEntitled, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::Internal, message)
    }

    /// Places the error under `field`: `price` becomes `items[2].price`.
    #[must_use]
    pub fn at(mut self, field: &str) -> Self {
        let joined = field.is_empty() || self.field.is_empty() || self.field.starts_with('[');
        self.field = format!("{field}{}{}", if joined { "" } else { "." }, self.field);
        self
    }

    #[must_use]
    pub fn spanning(mut self, span: Range<usize>) -> Self {
        self.span = Some(span);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
