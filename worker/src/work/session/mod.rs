//! A session's start, pause and stop.

mod lifecycle;
mod pause;
pub(super) mod rescue;
mod save_dir;
mod setup;
mod start;
mod stop;
mod unsaved;

pub use lifecycle::Mandate;
pub use rescue::describe as describe_files;
pub use start::StartRequest;
pub use stop::StopRequest;
pub use unsaved::keep_places;
