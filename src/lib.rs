//! The last check before an AI agent or a worker does something real.
//!
//! Without the default `server` feature this crate is only the [`Client`] and what it needs.

pub mod canonical;
pub mod client;
pub mod model;

#[cfg(feature = "server")]
pub mod audit;
#[cfg(feature = "server")]
pub mod cli;
#[cfg(feature = "server")]
pub mod devdb;
#[cfg(feature = "server")]
pub mod engine;
#[cfg(feature = "server")]
pub mod exec;
#[cfg(feature = "server")]
pub mod grpc;
#[cfg(feature = "server")]
pub mod http;
#[cfg(feature = "server")]
pub mod inbox;
#[cfg(feature = "server")]
pub mod manifest;
#[cfg(feature = "server")]
pub mod mcp;
#[cfg(feature = "server")]
pub mod net;
#[cfg(feature = "server")]
pub mod notify;
#[cfg(feature = "server")]
pub mod policy;
#[cfg(feature = "server")]
pub mod relay;
#[cfg(feature = "server")]
pub mod rules;
#[cfg(feature = "server")]
pub mod scenario;
#[cfg(feature = "server")]
pub mod service;
#[cfg(feature = "server")]
pub mod store;
#[cfg(feature = "server")]
mod tasks;
#[cfg(feature = "server")]
mod tls;

pub use client::Client;
pub use model::pb;
