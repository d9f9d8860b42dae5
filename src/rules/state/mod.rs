//! State as rules see it: typed rows under keys, read through a snapshot that derives the commit's guards.

pub mod keys;
mod known;
mod library;
mod record;
mod rows;
mod snapshot;
mod tally;
mod transfer;
mod tx;

pub use known::Known;
pub use library::Library;
pub use record::Record;
pub use rows::{Key, Place, Row, Text, Waiting, queues};
pub use snapshot::Snapshot;
pub use tally::{Logged, Tally};
pub use transfer::{
    Address, Changes, Committed, Found, Guards, LARGE_BYTES, Landing, Loaded, RowWrite, Scan, Stamp, Wants,
};
pub use tx::Tx;
