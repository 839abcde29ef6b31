//! The OS signals that ask this process to stop.

use std::task::{Context, Poll};

/// The exit code of a command that Ctrl+C ended, as shells give it.
pub const INTERRUPTED: u8 = 130;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopSignal {
    /// A person pressed Ctrl+C.
    Interrupt,
    /// Another program asked this process to exit (SIGTERM), perhaps because of its own timeout.
    Terminate,
    /// The terminal closed.
    HangUp,
}

/// Polls for one kind of OS signal, and returns the matching `StopSignal` if it has arrived.
type Listener = Box<dyn FnMut(&mut Context) -> Option<StopSignal> + Send + Sync>;

/// Wraps a signal as a [`Listener`]. It is a macro as Tokio's Windows signal types share no trait.
macro_rules! listener {
    ($signal:expr, $request:expr) => {
        $signal.ok().map(|mut signal| -> Listener {
            Box::new(move |context| signal.poll_recv(context).is_ready().then_some($request))
        })
    };
}

/// Listens for stop signals from the moment it is created, so one that arrives between two waits is
/// not missed.
pub struct Stop {
    listeners: Vec<Listener>,
}

impl Stop {
    pub fn listen() -> Self {
        Self { listeners: listeners().into_iter().flatten().collect() }
    }

    /// Waits for an interrupt or a termination. Hang-ups, as from a dropped ssh connection, are
    /// ignored.
    pub async fn insisted(&mut self) {
        while self.requested().await == StopSignal::HangUp {}
    }

    pub async fn requested(&mut self) -> StopSignal {
        std::future::poll_fn(|context| {
            let request = self.listeners.iter_mut().find_map(|listener| listener(context));
            request.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

#[cfg(unix)]
fn listeners() -> [Option<Listener>; 3] {
    use tokio::signal::unix::{SignalKind, signal};
    [
        listener!(signal(SignalKind::interrupt()), StopSignal::Interrupt),
        listener!(signal(SignalKind::terminate()), StopSignal::Terminate),
        listener!(signal(SignalKind::hangup()), StopSignal::HangUp),
    ]
}

#[cfg(windows)]
fn listeners() -> [Option<Listener>; 3] {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
    [
        listener!(ctrl_c(), StopSignal::Interrupt),
        listener!(ctrl_break(), StopSignal::Terminate),
        // This is not a `HangUp`, which callers may ignore: Windows kills the process 5 s after its
        // console closes.
        listener!(ctrl_close(), StopSignal::Terminate),
    ]
}
