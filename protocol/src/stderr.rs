//! A server's log on stderr.
//!
//! One thread writes it, so that a reader that has stopped stalls nobody: a client that never reads
//! the supervisor's stderr, or a supervisor that is suspended while its worker goes on.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

/// Lines are dropped while this much is waiting to be written.
const MAX_QUEUED_BYTES: usize = 1 << 20;

const FLUSH_LIMIT: Duration = Duration::from_secs(1);

enum Entry {
    Line(String),
    Flush(mpsc::Sender<()>),
}

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);

static QUEUE: LazyLock<mpsc::Sender<Entry>> = LazyLock::new(|| {
    let (queue, entries) = mpsc::channel();
    thread::spawn(move || {
        for entry in entries {
            match entry {
                Entry::Line(line) => {
                    let _ = io::stderr().write_all(line.as_bytes());
                    QUEUED_BYTES.fetch_sub(line.len(), Relaxed);
                }
                Entry::Flush(done) => drop(done),
            }
        }
    });
    queue
});

/// Never blocks.
pub fn write(line: String) {
    if QUEUED_BYTES.load(Relaxed) < MAX_QUEUED_BYTES {
        QUEUED_BYTES.fetch_add(line.len(), Relaxed);
        let _ = QUEUE.send(Entry::Line(line));
    }
}

/// Waits a little for the last lines to be written.
pub fn flush() {
    let (done, flushed) = mpsc::channel();
    let _ = QUEUE.send(Entry::Flush(done));
    let _ = flushed.recv_timeout(FLUSH_LIMIT);
}
