//! Cuts messages into numbered segments, which any of the parallel connections may carry, and joins
//! them again.
//!
//! A segment starts with its number in four bytes, then one byte that is 1 if it ends
//! its message. Anything shorter is a heartbeat.

use std::collections::{HashMap, VecDeque};

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::Result;

const HEADER_BYTES: usize = 5;
/// The size of a segment: fourteen full packets. It is kept small because aiortc's work on each
/// packet grows with the size of its message.
pub const SEGMENT_BYTES: usize = 14 * 1160;
/// The most bytes held for reassembly. It is twice what an honest peer has in flight, and bounds
/// the memory that any peer can make us use.
const MOST_HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Cutter {
    messages: VecDeque<VecDeque<Bytes>>,
    number: u32,
}

impl Cutter {
    /// Queues one message, which is the concatenation of `parts`.
    pub fn push(&mut self, parts: VecDeque<Bytes>) {
        self.messages.push_back(parts);
    }

    pub fn next_segment(&mut self) -> Option<BytesMut> {
        let parts = self.messages.front_mut()?;
        let mut segment = BytesMut::with_capacity(SEGMENT_BYTES);
        segment.put_u32(self.number);
        segment.put_u8(0);
        self.number = self.number.wrapping_add(1);
        while let Some(part) = parts.front_mut() {
            segment
                .extend_from_slice(&part.split_to(part.len().min(SEGMENT_BYTES - segment.len())));
            if !part.is_empty() {
                return Some(segment);
            }
            parts.pop_front();
        }
        self.messages.pop_front();
        segment[HEADER_BYTES - 1] = 1;
        Some(segment)
    }
}

#[derive(Default)]
pub struct Joiner {
    /// Segments that arrived out of order, by number, waiting for the segment numbered `next`.
    early: HashMap<u32, BytesMut>,
    next: u32,
    message: BytesMut,
    held: usize,
}

impl Joiner {
    /// Returns the messages that this segment completes.
    pub fn add(&mut self, mut segment: BytesMut) -> Result<Vec<Bytes>> {
        let mut whole = Vec::new();
        if segment.len() < HEADER_BYTES {
            return Ok(whole);
        }
        // Count every segment at full size, since even an empty one takes memory.
        self.held += segment.len().max(SEGMENT_BYTES);
        if self.held > MOST_HELD_BYTES {
            return Err("the other side sent more than was asked for".into());
        }
        self.early.insert(segment.get_u32(), segment);
        while let Some(mut segment) = self.early.remove(&self.next) {
            self.next = self.next.wrapping_add(1);
            self.held -= (segment.len() + HEADER_BYTES - 1).max(SEGMENT_BYTES);
            let is_last = segment.get_u8() == 1;
            self.message.extend_from_slice(&segment);
            self.held += segment.len();
            if is_last {
                self.held -= self.message.len();
                whole.push(std::mem::take(&mut self.message).freeze());
            }
        }
        Ok(whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segments(messages: &[Vec<u8>]) -> Vec<BytesMut> {
        let mut cutter = Cutter::default();
        for message in messages {
            let (head, rest) = message.split_at(message.len() / 3);
            cutter.push([head, &[], rest].map(Bytes::copy_from_slice).into());
        }
        std::iter::from_fn(|| cutter.next_segment()).collect()
    }

    #[test]
    fn messages_come_out_whole_and_in_order_whichever_lane_is_ahead() {
        let full = SEGMENT_BYTES - HEADER_BYTES;
        let sizes = [0, 1, full - 1, full, full + 1, 3 * full, 100_000, 0];
        let messages = sizes.map(|size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>());
        for lanes in 1..=16 {
            let mut sent: Vec<_> = segments(&messages).into_iter().enumerate().collect();
            assert!(sent.iter().all(|(_, segment)| segment.len() <= SEGMENT_BYTES));
            sent.sort_by_key(|(number, _)| std::cmp::Reverse(number % lanes));
            let (mut joiner, mut found) = (Joiner::default(), Vec::new());
            for (_, segment) in sent {
                found.extend(joiner.add(segment).unwrap());
                found.extend(joiner.add(BytesMut::zeroed(1)).unwrap());
            }
            assert_eq!(found, messages, "{lanes} lanes");
            assert_eq!(joiner.held, 0);
        }
    }

    #[test]
    fn a_message_with_no_end_and_a_gap_that_is_never_filled_are_refused() {
        for skipped in [0, 1] {
            let mut joiner = Joiner::default();
            let mut sent =
                segments(&[vec![0; MOST_HELD_BYTES + SEGMENT_BYTES]]).into_iter().skip(skipped);
            assert!(sent.any(|segment| joiner.add(segment).is_err()));
        }
    }
}
