//! Sealing, proofs, queries and replay of the log.
