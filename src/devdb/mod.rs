//! A private Postgres for `dev`, `demo` and the tests.
