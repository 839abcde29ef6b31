//! A client for a Jupyter server: its kernels over HTTP, and a kernel's
//! channels over a WebSocket. It knows nothing of who provides the server.

mod client;
mod examine;
mod frame;
mod socket;

pub use client::{Client, Error};
pub use frame::{Channel, Message};
pub use socket::Socket;
