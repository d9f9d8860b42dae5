//! `google.protobuf.Timestamp` and `Duration`, with an order and arithmetic that saturates.
//!
//! Both count in microseconds, as Postgres does, so no value that a caller can send overflows or sorts wrongly.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::{Add, Sub},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MICROS: i64 = 1_000_000;

macro_rules! well_known {
    ($(#[$doc:meta])* $name:ident, $json:ident, $range:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, prost::Message)]
        pub struct $name {
            #[prost(int64, tag = "1")]
            seconds: i64,
            #[prost(int32, tag = "2")]
            nanos: i32,
        }

        impl $name {
            pub const fn seconds(seconds: i64) -> Self {
                Self { seconds, nanos: 0 }
            }

            pub const fn micros(micros: i64) -> Self {
                Self { seconds: micros / MICROS, nanos: (micros % MICROS) as i32 * 1000 }
            }

            /// Clamped to what proto JSON can express.
            pub fn as_micros(self) -> i64 {
                let (first, last): (i64, i64) = $range;
                let micros = self.seconds.saturating_mul(MICROS).saturating_add(i64::from(self.nanos / 1000));
                micros.clamp(first * MICROS, last * MICROS)
            }
        }

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                self.as_micros().cmp(&other.as_micros())
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.as_micros() == other.as_micros()
            }
        }

        impl Eq for $name {}

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.as_micros().hash(state);
            }
        }

        impl Add<Span> for $name {
            type Output = Self;

            fn add(self, span: Span) -> Self {
                Self::micros(self.as_micros() + span.as_micros())
            }
        }

        impl Sub for $name {
            type Output = Span;

            fn sub(self, other: Self) -> Span {
                Span::micros(self.as_micros() - other.as_micros())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self { seconds, nanos } = Self::micros(self.as_micros());
                pbjson_types::$json { seconds, nanos }.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                pbjson_types::$json::deserialize(deserializer).map(|it| Self { seconds: it.seconds, nanos: it.nanos })
            }
        }

        /// As in proto JSON.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

well_known!(
    /// An instant, counted from the Unix epoch and ending with the year 9999.
    Time, Timestamp, (0, 253_402_300_799)
);
well_known!(
    /// A length of time.
    Span, Duration, (-315_576_000_000, 315_576_000_000)
);

impl Span {
    pub const ZERO: Self = Self::seconds(0);
    /// What [`Span::parse`] takes, for an error message.
    pub const SPELLING: &str = r#"a length of time in ms, s, m, h, d or w, such as "90s", "10m" or "1d 12h""#;

    /// As a person writes it. Months and years have no one length, and "10M" might mean minutes, so they are refused.
    #[cfg(feature = "server")]
    pub fn parse(text: &str) -> Option<Self> {
        let length = text.trim().parse::<jiff::Span>().ok()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        Some(Self::micros(length.ok()?.as_micros().try_into().ok()?))
    }
}

impl From<std::time::Duration> for Span {
    fn from(duration: std::time::Duration) -> Self {
        Self::micros(i64::try_from(duration.as_micros()).unwrap_or(i64::MAX))
    }
}

/// A negative span is no time at all.
impl From<Span> for std::time::Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(u64::try_from(span.as_micros()).unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_values_keep_their_order_and_never_overflow() {
        let (late, early) = (Time { seconds: i64::MAX, nanos: i32::MAX }, Time { seconds: i64::MIN, nanos: i32::MIN });
        assert!(early < Time::seconds(1) && Time::seconds(1) < late);
        assert_eq!(late + Span::seconds(i64::MAX), late);
        assert!(early - late < Span::ZERO);
        assert!(late.to_string().starts_with("9999-12-31T23:59:59"));
    }

    #[test]
    #[cfg(feature = "server")]
    fn a_length_that_might_be_months_is_refused() {
        assert_eq!(Span::parse("1d 10m"), Some(Span::seconds(87_000)));
        assert_eq!(["10M", "1 month", "10"].map(Span::parse), [None; 3]);
    }

    #[test]
    fn nanoseconds_past_a_second_count_as_seconds() {
        assert!(Time { seconds: 1, nanos: 2_000_000_000 } > Time::seconds(2));
    }
}
