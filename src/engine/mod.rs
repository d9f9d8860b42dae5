//! Batching, retries and sweeps.
