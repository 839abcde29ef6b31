//! The task that owns the parallel peer connections (lanes), and the handle for sending requests to
//! it.
//!
//! Each request starts with a four-byte number, which its answer repeats.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use crate::lane::{Lane, Phase};
use crate::stripes::{Cutter, Joiner};
use crate::{CONNECTING, Result};

/// How often timers are run. The protocols' shortest timer is ten times this.
const TICK: Duration = Duration::from_millis(10);
/// How many steps to take before yielding to other tasks.
const STEPS_IN_A_TURN: usize = 64;

type Request = (Vec<Bytes>, oneshot::Sender<Bytes>);

/// The handle by which requests are sent. Dropping it closes the connections.
pub struct Channel {
    /// Whether any of the peer connections goes through a TURN relay.
    pub is_relayed: bool,
    requests: mpsc::Sender<Request>,
    failure: Arc<OnceLock<String>>,
    _task: AbortOnDropHandle<()>,
}

impl Channel {
    pub(crate) async fn open(lanes: Vec<Lane>) -> Result<Self> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (requests, inbox) = mpsc::channel(1);
        let (cutter, joiner, waiting) = Default::default();
        let mut driver = Driver { lanes, ticks, inbox, cutter, joiner, waiting, number: 0 };
        driver.connect().await?;

        let is_relayed = driver.lanes.iter().any(|lane| lane.is_relayed);
        let failure = Arc::new(OnceLock::new());
        let reason = failure.clone();
        let task = tokio::spawn(async move {
            if let Err(cause) = driver.run(|_| false).await {
                // Store the reason before the driver is dropped, since the drop wakes the waiting
                // callers.
                reason.get_or_init(|| cause);
            }
        });
        Ok(Self { is_relayed, requests, failure, _task: AbortOnDropHandle::new(task) })
    }

    /// Sends these parts as one message, and waits for its answer. To bound memory, the caller must
    /// limit its concurrent requests. After an error the channel is unusable.
    pub fn exchange(&self, parts: Vec<Bytes>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let (sender, answer) = oneshot::channel();
            let _ = self.requests.send((parts, sender)).await;
            let failure = || self.failure.get().map_or("the channel failed", String::as_str);
            answer.await.map_err(|_| failure().to_owned())
        }
        .boxed()
    }
}

struct Driver {
    lanes: Vec<Lane>,
    ticks: Interval,
    inbox: mpsc::Receiver<Request>,
    cutter: Cutter,
    joiner: Joiner,
    waiting: HashMap<u32, oneshot::Sender<Bytes>>,
    number: u32,
}

impl Driver {
    async fn connect(&mut self) -> Result<()> {
        let opening = self.run(|driver| driver.phase() == Phase::Open);
        match (tokio::time::timeout(CONNECTING, opening).await, self.phase()) {
            // `rtc` does not report why a handshake failed, so name the likely cause.
            (_, Phase::Handshaking) => Err("a path was found, but the handshake on it failed, \
                as it does when a certificate lacks the fingerprint that was signalled"
                .into()),
            (Ok(outcome), _) => outcome,
            (Err(_), _) => Err(format!("no path was found in {} s", CONNECTING.as_secs())),
        }
    }

    /// The phase of the peer connection (lane) that is furthest from being open.
    fn phase(&self) -> Phase {
        self.lanes.iter().map(|lane| lane.phase).min().unwrap_or(Phase::Searching)
    }

    async fn run(&mut self, is_done: fn(&Self) -> bool) -> Result<()> {
        // Tokio's cooperative budget would block the sends that follow a receive, so turn it off
        // and yield every `STEPS_IN_A_TURN` steps instead.
        let turns = poll_fn(|cx| {
            for _ in 0..STEPS_IN_A_TURN {
                let has_moved = self.step(cx)?;
                if is_done(self) {
                    return Poll::Ready(Ok(()));
                } else if !has_moved {
                    return Poll::Pending;
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        });
        tokio::task::coop::unconstrained(turns).await
    }

    /// Polls the request queue, timers and sockets once, and returns whether anything happened. If
    /// not, `cx` is woken when something does.
    fn step(&mut self, cx: &mut Context) -> Result<bool> {
        let (now, is_tick) = (Instant::now(), self.ticks.poll_tick(cx).is_ready());
        let mut is_due = is_tick;
        if let Poll::Ready(Some((parts, answer))) = self.inbox.poll_recv(cx) {
            self.number = self.number.wrapping_add(1);
            self.waiting.insert(self.number, answer);
            let mut parts = VecDeque::from(parts);
            parts.push_front(Bytes::copy_from_slice(&self.number.to_be_bytes()));
            self.cutter.push(parts);
            is_due = true;
        }
        let mut has_moved = is_due;
        for lane in &mut self.lanes {
            if !lane.receive(cx) && !is_due {
                continue;
            }
            has_moved = true;
            while let Some(segment) = lane.next_segment(now) {
                for mut answer in self.joiner.add(segment)? {
                    let waiter = answer.try_get_u32().ok().and_then(|it| self.waiting.remove(&it));
                    let _ = waiter.ok_or("the other side answered no request")?.send(answer);
                }
            }
            lane.observe(now)?;
            if is_tick {
                lane.tick(now)?;
            }
            lane.fill(now, &mut self.cutter)?;
            while lane.transmit(now, cx) {
                lane.fill(now, &mut self.cutter)?;
            }
        }
        Ok(has_moved)
    }
}
