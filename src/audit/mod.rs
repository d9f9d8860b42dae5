//! The log as evidence: sealing it, finding and following its entries, proving them and deriving them again.

pub mod checkpoint;
pub mod explain;
pub mod export;
pub mod facets;
pub mod filter;
pub mod fresh;
pub mod index;
pub mod proofs;
pub mod query;
pub mod replay;
pub mod scan;
pub mod sealer;
pub mod tail;
pub mod tree;
pub mod verify;
