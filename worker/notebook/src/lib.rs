//! Notebook documents and Jupyter's output model. Everything here is a pure
//! function of its input: no files, no sockets, no clock.

mod document;
mod html;
mod mime;
mod outputs;
mod readable;
mod stream;
pub mod terminal;

pub use document::{Document, ParseError};
pub use outputs::Outputs;
pub use readable::{Readable, readable};
