//! State as rules see it: typed rows under keys, read through a snapshot that derives the commit's guards.

pub mod keys;
mod library;
mod rows;
mod snapshot;
mod transfer;
mod tx;

pub use library::Library;
pub use rows::{Key, Place, Row, Text, Waiting, queues};
pub use snapshot::Snapshot;
pub use transfer::{Changes, CounterChange, Found, LARGE_BYTES, Loaded, RowWrite, Scan, Wants};
pub use tx::Tx;
