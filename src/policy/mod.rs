//! Cedar rules, and the schemas and expressions of contracts.
