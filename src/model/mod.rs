//! The types that every layer shares. Records are defined once, in the protos.

mod codec;
mod contract;
mod definition;
mod error;
pub mod facets;
mod intent;
pub mod limits;
mod pattern;
mod reason;
mod status;
pub mod text;
mod time;

pub(crate) use codec::Codec;
pub use definition::Annotations;
pub use error::{Error, Result};
pub use pattern::any_matches;
pub use time::{Span, Time};

/// The messages, clients and servers of `finalgate.v1`.
#[allow(clippy::all, clippy::unwrap_used, reason = "generated")]
pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/finalgate.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/finalgate.v1.serde.rs"));

    /// The encoded `FileDescriptorSet` of the protos, with their comments.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}
