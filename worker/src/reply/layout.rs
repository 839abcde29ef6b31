//! Which of a run's outputs a reply shows: those that a front end would have by
//! now, less the middle if they cannot all fit.

use std::collections::VecDeque;
use std::ops::Range;

use base::Result;
use runs::{Message, Piece, Stream, Transcript};

use super::Room;

/// The keys around one output.
pub const FRAMING: usize = 110;
/// With less room than this each, outputs are left out and not cut further.
const SMALLEST_CUT: u64 = 250;
/// A message that is this much larger than its text has a picture or a table to describe.
const RICH_FROM: u64 = 200;
/// With more changes between the streams than this, they are shown as one.
const MOST_SWITCHES: usize = 16;

pub struct Item {
    pub what: What,
    pub text: Range<u64>,
}

pub enum What {
    /// `None` for both streams, as they were interleaved.
    Stream(Option<Stream>),
    Message(Message),
}

/// What was left out of the middle.
#[derive(Clone, Copy)]
pub struct Gap {
    pub before_item: usize,
    pub count: usize,
    pub offset: u64,
}

#[derive(Default)]
pub struct Layout {
    pub items: Vec<Item>,
    pub gap: Option<Gap>,
}

impl Item {
    fn least_room(&self) -> usize {
        let text = self.text.end - self.text.start;
        let is_rich = matches!(&self.what, What::Message(it) if it.size() > text + RICH_FROM);
        FRAMING + if is_rich { SMALLEST_CUT } else { SMALLEST_CUT.min(2 * text) } as usize
    }
}

/// Lays out the outputs from text offset `from` on, in memory bounded by `room`.
pub fn lay_out(transcript: &Transcript, from: u64, room: Room) -> Result<Layout> {
    let attempt = |interleave: bool| {
        let mut draft = Draft {
            room: room.less_framing(4 * FRAMING).bytes().max(2000),
            interleave,
            ..Draft::default()
        };
        transcript.each(|piece, text| {
            if text.end > from || text.start >= from {
                draft.take(piece, text.start.max(from)..text.end);
            }
            Ok(())
        })?;
        Ok::<_, base::Error>(draft)
    };
    let mut draft = attempt(false)?;
    if draft.switches > MOST_SWITCHES && (room.is_default() || draft.gap.is_some()) {
        draft = attempt(true)?;
    }
    Ok(Layout { gap: draft.gap, items: draft.head.into_iter().chain(draft.tail).collect() })
}

#[derive(Default)]
struct Draft {
    room: usize,
    interleave: bool,
    /// The first outputs, up to a third of the room. All later ones pass through `tail`.
    head: Vec<Item>,
    tail: VecDeque<Item>,
    used: usize,
    gap: Option<Gap>,
    switches: usize,
    clear_next: bool,
}

impl Draft {
    fn take(&mut self, piece: Piece, text: Range<u64>) {
        match piece {
            Piece::Stream(stream) if !text.is_empty() => {
                self.add(Item { what: What::Stream(Some(stream)), text });
            }
            Piece::Message(message) => match message.kind.as_str() {
                "clear_output" if message.wait => self.clear_next = true,
                "clear_output" => self.clear(),
                "update_display_data" => self.update(&message),
                _ => self.add(Item { what: What::Message(message), text }),
            },
            _ => {}
        }
    }

    fn add(&mut self, item: Item) {
        if self.clear_next {
            self.clear();
        }
        if let Some(last) = self.tail.back_mut().or(self.head.last_mut())
            && let (What::Stream(before), What::Stream(stream)) = (&last.what, &item.what)
            && last.text.end == item.text.start
        {
            let merged = before.filter(|_| before == stream);
            if merged.is_some() || self.interleave {
                self.used -= last.least_room();
                (last.what, last.text.end) = (What::Stream(merged), item.text.end);
                self.used += last.least_room();
                return;
            }
            self.switches += 1;
        }
        self.used += item.least_room();
        if self.tail.is_empty() && self.used <= self.room / 3 {
            return self.head.push(item);
        }
        self.tail.push_back(item);
        while self.used > self.room && self.tail.len() > 1 {
            let Some(dropped) = self.tail.pop_front() else { break };
            self.used -= dropped.least_room();
            let first = Gap { before_item: self.head.len(), count: 0, offset: dropped.text.start };
            self.gap.get_or_insert(first).count += 1;
        }
    }

    fn clear(&mut self) {
        *self = Self { room: self.room, interleave: self.interleave, ..Self::default() };
    }

    fn update(&mut self, update: &Message) {
        for item in self.head.iter_mut().chain(&mut self.tail) {
            let before = item.least_room();
            if let What::Message(shown) = &mut item.what
                && shown.display_id.is_some()
                && shown.display_id == update.display_id
            {
                let kind = std::mem::take(&mut shown.kind);
                *shown = update.clone();
                shown.kind = kind;
                self.used = self.used - before + item.least_room();
            }
        }
    }
}
