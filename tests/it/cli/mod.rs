//! The command line and the private Postgres, as a user meets them.

mod admin;
mod calls;
mod demo;
mod dev;
mod devdb;
mod external_tools;
mod serve;
mod shell;
mod usage;
