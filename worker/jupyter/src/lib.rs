//! A client for a Jupyter server: its kernels over HTTP, and a kernel's
//! channels over a WebSocket. It knows nothing of who provides the server.

mod examine;
mod frame;
mod server;
mod socket;

pub use frame::{Channel, Message};
pub use server::{Access, Error, Server};
pub use socket::Socket;
