//! Lanes that wait for the other side's answer.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use crate::gather::gather;
use crate::lane::Lane;
use crate::{Channel, Result, Server, describe};

/// The most unacknowledged bytes over all lanes: about what aiortc can take in during a long round
/// trip. More would only overflow a queue on the way.
const WINDOW_BYTES: usize = 2 << 20;
const LEAST_LANE_WINDOW_BYTES: usize = 256 << 10;

/// The lanes and their SDP offers. The methods box their futures, so that the code is compiled in
/// this crate and not again on each reload.
pub struct Offer {
    /// One SDP offer for each lane, with all its candidates.
    pub descriptions: Vec<String>,
    /// The receive window of each lane, which the other side does well to match.
    pub window: usize,
    lanes: Vec<Lane>,
    /// Why any STUN or TURN servers gave no address, which may explain a failure to connect.
    problems: String,
}

impl Offer {
    /// Gathers addresses for each lane. A server that fails is not an error, as long as there is
    /// some address to offer.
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

    /// `answers` are in the order of [`Self::descriptions`].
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
