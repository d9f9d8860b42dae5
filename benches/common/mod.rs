//! What the benchmarks share: a real gate on a durable Postgres, a workload, and a load generator.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod dev;
pub mod gate;
pub mod life;
pub mod load;
pub mod process;
pub mod tenant;
pub mod workload;
