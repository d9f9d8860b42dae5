//! The command line and the private Postgres, as a user meets them.

mod admin;
mod calls;
mod demo;
mod dev;
mod devdb;
mod external_tools;
mod getting_started;
mod serve;
pub mod shell;
mod usage;
