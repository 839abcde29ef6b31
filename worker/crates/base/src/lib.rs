//! What every part of the worker needs: errors, settings, secrets, private
//! files, locks, back-off and the HTTP client. It knows nothing of runtimes or tools.

mod backoff;
mod code;
mod error;
pub mod files;
pub mod frozen;
pub mod http;
pub mod lock;
mod os;
pub mod process;
pub mod roots;
pub mod secret;
pub mod settings;
pub mod time;

pub use backoff::Backoff;
pub use code::Code;
pub use error::{Error, Result};
pub use secret::Secret;
pub use settings::Settings;

/// 32 random hex digits.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Locks a mutex even if it is poisoned. Our mutexes guard plain data that is valid after every
/// statement, and a panic in one call must not stop the server.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
