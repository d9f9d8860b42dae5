//! The command line and the private Postgres, as a user meets them.

mod devdb;
