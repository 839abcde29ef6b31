//! Notebook documents and Jupyter's output model. Nothing here touches a file
//! or a socket.

mod document;
#[cfg(test)]
mod fuzzing;
mod html;
mod mime;
mod outputs;
mod readable;
mod stream;
pub mod terminal;
pub mod traceback;

pub use document::{Cell, CellType, Document, KnownCell, Original, ParseError, diff, source_hash};
pub use outputs::Outputs;
pub use readable::*;
