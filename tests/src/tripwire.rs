//! A loopback port that stands where the internet would be.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::lock;

/// Notes the first line of each request, then hangs up.
pub(crate) struct Tripwire {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Tripwire {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tripwire = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = Arc::downgrade(&tripwire.requests);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(requests) = requests.upgrade() else { return };
                let mut line = String::new();
                let _ = stream.set_read_timeout(Some(Duration::from_secs(5)));
                let _ = BufReader::new(&stream).read_line(&mut line);
                lock(&requests).push(line.trim_end().to_owned());
            }
        });
        tripwire
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<String> {
        lock(&self.requests).clone()
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        // Wake the thread, which then finds no one to report to.
        self.requests = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}
