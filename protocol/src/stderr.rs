//! A server's log on stderr.
//!
//! A dedicated thread writes the log, so that nothing else blocks if stderr is not being read: a
//! client may never read the supervisor's, and a supervisor may be suspended while its worker runs.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

/// New log lines are dropped while this many bytes are waiting to be written.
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

/// Queues a line for stderr. It never blocks, and drops the line if the queue is full.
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
