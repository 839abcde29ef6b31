//! Chooses which of a run's outputs a reply shows: those that a notebook front end would show by
//! now, without the middle ones if they do not all fit.

use std::collections::VecDeque;
use std::ops::Range;

use base::Result;
use runs::{Message, Piece, Stream, Transcript};

use super::Room;

/// Bytes reserved for the JSON keys around one output.
pub const FRAMING: usize = 110;
/// Bytes reserved for an output's index and its cell's index.
pub const LABELS: usize = 35;
/// If outputs would get fewer bytes than this each, some are left out instead of cut further.
const SMALLEST_CUT: u64 = 250;
/// Bytes reserved for an error's traceback when the error is shown although the outputs around it
/// are left out.
const ERROR_ROOM: usize = 1500;
/// A Jupyter message that exceeds its plain text by this many bytes is assumed to hold a picture or
/// a table.
const RICH_FROM: u64 = 200;
/// If output switches between stdout and stderr more often than this, they are shown merged.
const MOST_SWITCHES: usize = 16;

/// Selects the part of a run's output to show.
#[derive(Clone, Default)]
pub struct Scope {
    /// Output before this byte offset in the run's text is skipped.
    pub from: u64,
    /// Limits the scope to one cell, by its position among the run's cells.
    pub cell: Option<usize>,
    /// Limits the scope to these output indexes, numbered as in a notebook.
    pub outputs: Option<Range<usize>>,
}

pub struct Item {
    pub what: What,
    pub text: Range<u64>,
    pub index: usize,
    pub cell: usize,
}

pub enum What {
    /// Text from stdout or stderr. `None` means both streams, merged in the order written.
    Stream(Option<Stream>),
    Message(Message),
}

/// The outputs that were left out of the middle of a reply because they did not fit.
pub struct Gap {
    pub before_item: usize,
    pub outputs: Range<usize>,
    pub offset: u64,
    /// Whether the first error in the gap is shown anyway, as the item after the gap.
    pub spares_error: bool,
}

pub struct Layout {
    pub items: Vec<Item>,
    pub gap: Option<Gap>,
    /// The total number of outputs, regardless of [`Scope::outputs`].
    pub count: usize,
}

/// The fewest bytes of a reply in which an output with `text` bytes of text is worth showing.
pub fn least_room(text: u64, is_rich: bool) -> usize {
    FRAMING + if is_rich { SMALLEST_CUT } else { SMALLEST_CUT.min(2 * text) } as usize
}

impl Item {
    pub fn text_bytes(&self) -> u64 {
        self.text.end - self.text.start
    }

    pub fn is_error(&self) -> bool {
        matches!(&self.what, What::Message(it) if it.kind == "error")
    }

    fn least_room(&self, labels: usize) -> usize {
        let text = self.text_bytes();
        labels
            + least_room(
                text,
                matches!(&self.what, What::Message(it) if it.size() > text + RICH_FROM),
            )
    }
}

/// The bytes of `room` left for outputs, after reserving space for the "left out" notices.
pub fn room_for_items(room: Room) -> usize {
    if room.is_default() {
        room.bytes().saturating_sub(4 * FRAMING)
    } else {
        room.bytes().max(2000)
    }
}

/// Chooses which outputs in `scope` fit in `room`, without holding the others in memory. Each
/// output needs `labels` extra bytes for its index fields.
pub fn lay_out(
    transcript: &Transcript,
    scope: &Scope,
    room: Room,
    labels: usize,
) -> Result<Layout> {
    let attempt = |interleave: bool| {
        let (scope, room) = (scope.clone(), room_for_items(room));
        let mut draft = Draft { scope, room, labels, interleave, ..Draft::default() };
        transcript.each_unerased(|piece, text| {
            draft.take(piece, text);
            Ok(())
        })?;
        draft.place_newest();
        Ok::<_, base::Error>(draft)
    };
    let mut draft = attempt(false)?;
    let is_crowded = draft.switches > MOST_SWITCHES && (room.is_default() || draft.gap.is_some());
    if is_crowded && scope.outputs.is_none() {
        draft = attempt(true)?;
    }
    let gap = draft.gap.map(|gap| Gap { spares_error: draft.spared.is_some(), ..gap });
    let items = draft.head.into_iter().chain(draft.spared).chain(draft.tail).collect();
    Ok(Layout { items, gap, count: draft.count })
}

#[derive(Default)]
struct Draft {
    scope: Scope,
    room: usize,
    labels: usize,
    interleave: bool,
    /// The first outputs, up to a third of the size limit. Later outputs go into `tail`, which
    /// drops its oldest when the limit is reached.
    head: Vec<Item>,
    tail: VecDeque<Item>,
    /// The first error output dropped from `tail`, which is shown anyway. This happens when a
    /// notebook keeps running after an error.
    spared: Option<Item>,
    /// The latest output. It is not in `head` or `tail` yet, as more of its stream may follow.
    newest: Option<Item>,
    used: usize,
    gap: Option<Gap>,
    count: usize,
    switches: usize,
    cell: usize,
    first_of_cell: usize,
    clear_next: bool,
}

impl Draft {
    fn take(&mut self, piece: Piece, text: Range<u64>) {
        let from = self.scope.from;
        let is_new = text.end > from || text.start >= from;
        let is_wanted = is_new && self.scope.cell.is_none_or(|cell| cell == self.cell);
        let text = text.start.max(from)..text.end;
        match piece {
            Piece::Cell { index, .. } => {
                self.place_newest();
                (self.cell, self.first_of_cell, self.clear_next) = (index, self.count, false);
            }
            // Accept updates from any cell, as a later cell can update an earlier cell's display.
            Piece::Message(mut update) if is_new && update.kind == "update_display_data" => {
                // A caller who has already read past a display, such as a progress table, still
                // needs its updates, so show the update as a new output.
                let is_shown = self.update(&update);
                if !is_shown && is_wanted && from > 0 {
                    update.kind = "display_data".to_owned();
                    self.add(What::Message(update), text);
                }
            }
            _ if !is_wanted => {}
            Piece::Stream(stream) if !text.is_empty() => self.add(What::Stream(Some(stream)), text),
            Piece::Message(message) => match message.kind.as_str() {
                "clear_output" if message.wait => self.clear_next = true,
                "clear_output" => self.clear_cell(),
                "display_data" | "execute_result" | "error" => {
                    self.update(&message);
                    self.add(What::Message(message), text);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn add(&mut self, what: What, text: Range<u64>) {
        if self.clear_next {
            self.clear_cell();
        }
        if let Some(last) = &mut self.newest
            && let (What::Stream(before), What::Stream(stream)) = (&last.what, &what)
            && last.text.end == text.start
        {
            let merged = before.filter(|_| before == stream);
            if merged.is_some() || self.interleave {
                (last.what, last.text.end) = (What::Stream(merged), text.end);
                return;
            }
            self.switches += 1;
        }
        self.place_newest();
        self.newest = Some(Item { what, text, index: self.count, cell: self.cell });
        self.count += 1;
    }

    fn place_newest(&mut self) {
        let wanted = self.scope.outputs.as_ref();
        let is_wanted = |item: &Item| wanted.is_none_or(|wanted| wanted.contains(&item.index));
        let Some(item) = self.newest.take().filter(is_wanted) else { return };
        self.used += item.least_room(self.labels);
        if self.tail.is_empty() && self.gap.is_none() && self.used <= self.room / 3 {
            return self.head.push(item);
        }
        self.tail.push_back(item);
        while self.used > self.room && self.tail.len() > 1 {
            let Some(dropped) = self.tail.pop_front() else { break };
            self.used -= dropped.least_room(self.labels);
            let (index, offset) = (dropped.index, dropped.text.start);
            let (before_item, outputs) = (self.head.len(), index..index);
            let first = Gap { before_item, outputs, offset, spares_error: false };
            self.gap.get_or_insert(first).outputs.end = index + 1;
            if dropped.is_error() && self.spared.is_none() && self.scope.outputs.is_none() {
                (self.spared, self.used) = (Some(dropped), self.used + ERROR_ROOM);
            }
        }
    }

    fn clear_cell(&mut self) {
        let first = self.first_of_cell;
        (self.newest, self.count, self.clear_next) = (None, first, false);
        self.head.retain(|item| item.index < first);
        self.tail.retain(|item| item.index < first);
        self.spared.take_if(|item| item.index >= first);
        self.gap.take_if(|gap| gap.outputs.start >= first);
        self.gap.iter_mut().for_each(|gap| gap.outputs.end = gap.outputs.end.min(first));
        self.count_room();
        if first == 0 {
            self.switches = 0;
        }
    }

    /// Applies an update to the outputs with its display id, and returns whether there were any.
    fn update(&mut self, update: &Message) -> bool {
        if update.display_id.is_none() {
            return false;
        }
        let mut is_shown = false;
        for item in self.head.iter_mut().chain(&mut self.tail).chain(&mut self.newest) {
            if let What::Message(shown) = &mut item.what
                && shown.display_id == update.display_id
            {
                let kind = std::mem::take(&mut shown.kind);
                *shown = update.clone();
                (shown.kind, is_shown) = (kind, true);
            }
        }
        self.count_room();
        is_shown
    }

    fn count_room(&mut self) {
        self.used = self.head.iter().chain(&self.tail).map(|it| it.least_room(self.labels)).sum();
        self.used += if self.spared.is_some() { ERROR_ROOM } else { 0 };
    }
}
