//! Splits file content into frames (one message each). A frame holds many small files, or part of a
//! large one. No I/O.

use std::collections::VecDeque;

use crate::delta::Step;
use crate::plan::Send;

/// The most bytes that one frame (message) may have the receiver copy from old versions of its
/// files, so that the reply comes soon.
const COPY_BYTES: u64 = 32 << 20;
/// The estimated bytes that describe one file's part of a message (without its path) and, below,
/// one copy or send step.
const PIECE_BYTES: u64 = 120;
const STEP_BYTES: u64 = 8;
/// The unit of HTTP range sizes. Equal parallel requests would finish together and leave the link
/// idle for a round trip, so the first ranges have different sizes.
const RANGE_BYTES: u64 = 1 << 20;
const RANGE_SIZES: u64 = 4;

/// A file to build at the destination.
#[derive(Debug)]
pub struct Item<'a> {
    pub send: Send<'a>,
    /// How many bytes of the file an earlier attempt already wrote to the staging folder.
    pub staged: u64,
    /// The steps that build the whole file, including the part that is already staged.
    pub steps: Vec<Step>,
    /// Whether to download the file by HTTP range requests instead of through the agent.
    pub by_range: bool,
}

#[derive(Debug)]
pub struct Piece {
    pub item: usize,
    pub at: u64,
    pub steps: Vec<Step>,
}

#[derive(Debug, Default)]
pub struct Frame {
    pub pieces: Vec<Piece>,
    pub by_range: bool,
}

impl Item<'_> {
    /// The steps that build the part of the file that is not in the staging folder yet.
    fn remaining(&self) -> impl Iterator<Item = Step> {
        let mut skip = self.staged;
        self.steps.iter().filter_map(move |&Step(from, length)| {
            let skipped = skip.min(length);
            skip -= skipped;
            (skipped < length).then(|| Step(from.map(|from| from + skipped), length - skipped))
        })
    }

    /// How many bytes of the file still have to be sent over the network.
    pub fn missing(&self) -> u64 {
        self.remaining().filter(|step| step.0.is_none()).map(|step| step.1).sum()
    }
}

impl Piece {
    /// The offset and length of each part of the file that is sent, not copied from the old
    /// version.
    pub fn ranges(&self) -> impl Iterator<Item = (u64, u64)> {
        let mut at = self.at;
        self.steps.iter().filter_map(move |&Step(from, length)| {
            at += length;
            from.is_none().then_some((at - length, length))
        })
    }
}

impl Frame {
    pub fn content_bytes(&self) -> u64 {
        self.pieces.iter().flat_map(Piece::ranges).map(|(_, length)| length).sum()
    }
}

pub struct Frames<'a> {
    items: &'a [Item<'a>],
    limit: u64,
    next_item: usize,
    /// The file that the last frame left unfinished: its index, the offset reached and the steps
    /// left.
    open: Option<(usize, u64, VecDeque<Step>)>,
    ranges: u64,
}

impl<'a> Frames<'a> {
    /// No frame has more than `limit` bytes of content, unless it is an HTTP range.
    pub fn new(items: &'a [Item<'a>], limit: usize) -> Self {
        Self { items, limit: limit as u64, next_item: 0, open: None, ranges: 0 }
    }

    fn take_item(&mut self) -> Option<(usize, u64, VecDeque<Step>)> {
        self.open.take().or_else(|| {
            let item = self.items.get(self.next_item)?;
            self.next_item += 1;
            Some((self.next_item - 1, item.staged, item.remaining().collect()))
        })
    }
}

impl Iterator for Frames<'_> {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let mut frame = Frame::default();
        let (mut room, mut copy_room) = (self.limit, COPY_BYTES);
        while room > 0
            && !frame.by_range
            && let Some((index, mut at, mut steps)) = self.take_item()
        {
            let item = &self.items[index];
            if item.by_range && !frame.pieces.is_empty() {
                self.open = Some((index, at, steps));
                break;
            }
            if item.by_range {
                self.ranges += 1;
                (frame.by_range, room) = (true, RANGE_BYTES * self.ranges.min(RANGE_SIZES));
            }
            let mut piece = Piece { item: index, at, steps: Vec::new() };
            while room > 0
                && copy_room > 0
                && let Some(Step(from, length)) = steps.pop_front()
            {
                let budget = if from.is_some() { &mut copy_room } else { &mut room };
                let taken = length.min(*budget);
                *budget -= taken;
                room = room.saturating_sub(STEP_BYTES);
                piece.steps.push(Step(from, taken));
                at += taken;
                if taken < length {
                    steps.push_front(Step(from.map(|from| from + taken), length - taken));
                }
            }
            frame.pieces.push(piece);
            let file = item.send.file;
            let text = file.path.len() + file.link.as_deref().map_or(0, str::len);
            room = room.saturating_sub(PIECE_BYTES + text as u64);
            if !steps.is_empty() {
                self.open = Some((index, at, steps));
                break;
            }
        }
        (!frame.pieces.is_empty()).then_some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{Digest, File, Version};

    /// Where each byte comes from.
    fn sources(steps: &[Step]) -> Vec<Option<u64>> {
        steps.iter().flat_map(|it| (0..it.1).map(|at| it.0.map(|from| from + at))).collect()
    }

    #[test]
    fn frames_cover_what_is_not_staged_once_in_order_and_within_the_limit() {
        let version = Version { size: 0, digest: Digest::of(""), executable: None };
        let file = File::new("name".into(), version);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limit = random.usize(1..2000);
            let item = |_| {
                let count = random.usize(..4);
                let step = |_| Step(random.bool().then_some(random.u64(..99)), random.u64(1..500));
                let steps: Vec<Step> = (0..count).map(step).collect();
                let staged = random.u64(..=sources(&steps).len() as u64);
                let send = Send { file: &file, replaces: None, executable: None };
                Item { send, staged, steps, by_range: random.u8(..9) == 0 }
            };
            let items: Vec<Item> = (0..seed % 9).map(item).collect();
            let mut built = vec![None; items.len()];
            for frame in Frames::new(&items, limit) {
                assert!(frame.by_range || frame.content_bytes() <= limit as u64, "seed {seed}");
                assert!(!frame.by_range || frame.pieces.len() == 1, "seed {seed}");
                for Piece { item, at, steps } in frame.pieces {
                    let staged =
                        || sources(&items[item].steps)[..items[item].staged as usize].into();
                    let so_far: &mut Vec<_> = built[item].get_or_insert_with(staged);
                    assert_eq!(so_far.len() as u64, at, "seed {seed}");
                    so_far.extend(sources(&steps));
                }
            }
            let whole: Vec<_> = items.iter().map(|item| Some(sources(&item.steps))).collect();
            assert_eq!(built, whole, "seed {seed}");
        }
    }
}
