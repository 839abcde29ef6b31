//! The versioned contract between the supervisor (`colab-mcp`) and its worker.
//!
//! A supervisor lives as long as its client, so an old one will meet new workers. Add fields
//! with defaults, keep old messages as fixtures, and raise [`VERSION`] for anything else.
//!
//! # What a worker does
//!
//! 1. It is started as `colab-mcp-worker worker --socket NAME`, with `--debug` appended if the
//!    supervisor has it. Stdin and stdout lead nowhere; stderr reaches the supervisor's.
//! 2. It calls [`log::init`], then [`link::connect`], and serves MCP on the returned stream.
//! 3. The supervisor always opens with `initialize`, whichever MCP version its client speaks, and
//!    passes the `instructions` and `capabilities` of the answer on to the client.
//! 4. It lists every tool in [`REQUIRED_TOOLS`], and answers [`HEALTH_TOOL`] without `isError`,
//!    signed in or not.
//! 5. It answers each [`Control`] request with `{}`. Until [`Control::Activate`] it starts no
//!    background task and, unless a tool call asks for it, changes nothing stored.
//! 6. It exits at once when the stream ends, even with calls in flight: nobody is left to read
//!    their answers. Processes that must outlive it run in a session of their own, and inherit
//!    none of its standard streams.

mod control;
mod hello;
pub mod link;
pub mod log;
pub mod os;
pub mod settings;
pub mod stderr;
pub mod tool_error;

pub use control::Control;
pub use hello::{Hello, Mismatch, OLDEST_VERSION, VERSION};

/// The worker's cargo package, and the name of its binary.
pub const WORKER_PACKAGE: &str = "colab-mcp-worker";

/// The tool that a reload's new worker must answer, given no arguments, before it may serve.
pub const HEALTH_TOOL: &str = "colab_health";

/// A reload is refused if the new worker lacks one of these tools, as no runtime could be released.
pub const REQUIRED_TOOLS: [&str; 2] = [HEALTH_TOOL, "colab_stop"];

/// The supervisor's own tool. The supervisor adds it to the tool list, so a worker must not.
pub const CONNECTOR_TOOL: &str = "colab_connector";

/// The environment variable that tells a worker, serving or running a subcommand, the absolute path
/// of the supervisor's binary.
pub const SUPERVISOR_PATH_VARIABLE: &str = "COLAB_MCP_SUPERVISOR";
