//! What one reply holds of a notebook.

use serde_json::Value;

use crate::render::Room;

/// The cells that fit in a reply, and the offset of the rest.
#[derive(Default)]
pub struct Page {
    pub cells: Vec<Value>,
    pub next_offset: Option<usize>,
}

/// How much of `text` fits: whole lines, unless one is very long.
pub fn fitting(text: &str, room: Room) -> usize {
    let mut used = 0;
    let over = text.char_indices().find(|(at, character)| {
        used += room.text_size(character.encode_utf8(&mut [0; 4]));
        // However small the room, every page must make progress.
        used > room.bytes() && *at > 0
    });
    over.map_or(text.len(), |(end, _)| {
        text[..end].rfind('\n').map(|at| at + 1).filter(|line| *line > end / 2).unwrap_or(end)
    })
}
