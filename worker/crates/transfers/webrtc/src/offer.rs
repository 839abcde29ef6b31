//! Peer connections (lanes) that have made their SDP offers and wait for the other side's answers.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use crate::gather::gather;
use crate::lane::Lane;
use crate::{Channel, Result, Server, describe};

/// The most unacknowledged bytes over all connections: about what aiortc can receive during a long
/// round trip. More would only overflow a queue on the way.
const WINDOW_BYTES: usize = 2 << 20;
const LEAST_LANE_WINDOW_BYTES: usize = 256 << 10;

/// The peer connections (lanes) and their SDP offers. The methods box their futures, so that the
/// code is compiled in this crate and not again on each hot reload.
pub struct Offer {
    /// One SDP offer for each peer connection, with all its ICE candidates.
    pub descriptions: Vec<String>,
    /// Each connection's receive window, in bytes. The other side should use the same size.
    pub window: usize,
    lanes: Vec<Lane>,
    /// Why any STUN or TURN servers gave no address, which may explain a failure to connect.
    problems: String,
}

impl Offer {
    /// Gathers addresses and makes an offer for each of `lanes` parallel connections. A STUN or
    /// TURN server that fails is not an error, as long as there is some address to offer.
    pub fn gather(servers: &[Server], lanes: usize) -> BoxFuture<'_, Result<Self>> {
        async move {
            let window = (WINDOW_BYTES / lanes).max(LEAST_LANE_WINDOW_BYTES);
            let (descriptions, problems) = Default::default();
            let mut offer = Self { descriptions, window, lanes: Vec::new(), problems };
            for gathered in join_all((0..lanes).map(|_| gather(servers))).await {
                if !gathered.problems.is_empty() {
                    offer.problems = format!(" ({})", gathered.problems.join("; "));
                }
                if gathered.ports.is_empty() {
                    return Err(format!("this machine has no address to offer{}", offer.problems));
                }
                let (lane, description) = Lane::new(gathered, window).map_err(describe)?;
                offer.lanes.push(lane);
                offer.descriptions.push(description);
            }
            Ok(offer)
        }
        .boxed()
    }

    /// Connects, given the peer's SDP `answers` in the order of [`Self::descriptions`].
    pub fn connect(mut self, answers: Vec<String>) -> BoxFuture<'static, Result<Channel>> {
        async move {
            if answers.len() != self.lanes.len() {
                return Err(format!("{} offers got {} answers", self.lanes.len(), answers.len()));
            }
            for (lane, answer) in self.lanes.iter_mut().zip(answers) {
                lane.accept(answer).map_err(|cause| format!("the answer is malformed: {cause}"))?;
            }
            Channel::open(self.lanes).await.map_err(|cause| cause + &self.problems)
        }
        .boxed()
    }
}
