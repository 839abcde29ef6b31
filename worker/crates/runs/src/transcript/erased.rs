//! Leaves out the outputs that a cell cleared by their Colab output tags.
//!
//! A `place` event names the group that the following outputs are in, and a
//! later `erase` event names the groups that were cleared.

use std::collections::HashSet;
use std::ops::Range;

use base::Result;

use super::{Event, Piece, Transcript};

impl Transcript {
    /// Visits each piece in order, except the outputs that were cleared by tag.
    pub fn each_unerased(
        &self,
        mut visit: impl FnMut(Piece, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        self.unerased_events(|event, range| match event.piece() {
            Some(piece) => visit(piece, range),
            None => Ok(()),
        })
    }

    pub(crate) fn unerased_events(
        &self,
        mut visit: impl FnMut(Event, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let erased = self.erased_groups()?;
        let mut is_erased = false;
        self.events(|event, range| {
            if matches!(event.kind.as_str(), "cell" | "place") {
                is_erased = event.group.is_some_and(|group| erased.contains(&group));
            }
            if is_erased && is_output(&event) { Ok(()) } else { visit(event, range) }
        })
    }

    fn erased_groups(&self) -> Result<HashSet<u64>> {
        let mut groups = HashSet::new();
        if self.sizes.events == 0 {
            return Ok(groups);
        }
        let (mut events, mut line) = (self.open_events(0)?, Vec::new());
        while self.read_line(&mut events, &mut line)? > 0 {
            // Parse only the few `erase` lines, as parsing every event would double the cost of a
            // reply.
            if str::from_utf8(&line).is_ok_and(|line| line.contains("\"erase\""))
                && let Ok(event) = serde_json::from_slice::<Event>(&line)
            {
                groups.extend(event.groups);
            }
        }
        Ok(groups)
    }
}

/// Whether the event adds an output, as opposed to changing or clearing others.
fn is_output(event: &Event) -> bool {
    match event.kind.as_str() {
        "stdout" | "stderr" => true,
        "message" => matches!(event.r#type.as_str(), "display_data" | "execute_result" | "error"),
        _ => false,
    }
}
