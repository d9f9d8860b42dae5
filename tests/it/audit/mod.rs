//! The log as evidence.

mod faults;
mod index;
mod made;
mod sealing;
mod tree;
