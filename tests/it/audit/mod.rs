//! The log as evidence.

mod desk;
mod faults;
mod index;
mod made;
mod queries;
mod replay;
mod sealing;
mod tampering;
mod tree;
mod watching;
