//! Passes each output line, kernel message and log file to the reader that knows its format.

mod bars;
mod columns;
mod files;
mod keras;
mod optuna;
mod prints;
mod trainer;
mod trainer_html;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use self::bars::{Bars, Drawn};
use self::columns::Columns;
pub use self::files::read_scalars;
use self::keras::Keras;
use self::prints::Prints;
use self::trainer::Trainer;
use self::trainer_html::TrainerHtml;
use crate::alerts::Nans;
use crate::record::{Record, Value};
use crate::syntax::bar::{self, Bar};
use crate::syntax::lines::{Lines, Piece};
use crate::syntax::pairs::Pairs;
use crate::syntax::skip_spaces;

/// A larger kernel message is skipped. The HTML table of Hugging Face's Trainer reaches this size
/// at about 100,000 rows.
const LARGEST_MESSAGE: usize = 4 << 20;
const LONGEST_DISPLAY_TEXT: usize = 16 << 10;
const LONGEST_DISPLAY_ID: usize = 64;
/// Rich wraps a bar's metrics onto lines that are indented at least this far.
const WRAPPED_INDENT: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readers {
    prints: Prints,
    bars: Bars,
    columns: Columns,
    keras: Keras,
    trainer: Trainer,
    trainer_html: TrainerHtml,
    follows_rich_bar: bool,
    /// A bar has been cleared and not yet drawn again.
    is_cleared: bool,
    #[serde(skip)]
    pairs: Pairs,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(default, borrow)]
    data: Data<'a>,
    #[serde(default, borrow)]
    ename: Cow<'a, str>,
    #[serde(default, borrow)]
    evalue: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
struct Data<'a> {
    #[serde(default, borrow, rename = "text/plain")]
    plain: Cow<'a, str>,
    #[serde(default, borrow, rename = "text/html")]
    html: Cow<'a, str>,
}

impl Readers {
    pub fn read(&mut self, piece: Piece, record: &mut Record) {
        match piece {
            Piece::Text { text, is_erased } => self.read_line(text, is_erased, None, record),
            Piece::Bar { bar, is_below } => self.read_bar(&bar, is_below, None, record),
            Piece::Cleared => self.is_cleared = true,
        }
    }

    fn read_bar(&mut self, bar: &Bar, is_below: bool, display: Option<&str>, record: &mut Record) {
        let mut is_redraw = false;
        if !is_below && bar.description.is_empty() && !bar.counts_bytes {
            // A cleared line also precedes a new bar, if the previous bar erased itself. A new bar
            // is at step 0, so it is not taken for a redraw.
            is_redraw = std::mem::take(&mut self.is_cleared) && bar.position.done > 0;
            self.trainer.read_bar(bar.position.done, is_redraw, record);
        }
        let drawn = Drawn { is_below, is_redraw, is_rich: false, display };
        let labelled = self.columns.label(bar.description);
        let bar = Bar { description: labelled.as_deref().unwrap_or(bar.description), ..*bar };
        self.bars.read(&bar, drawn, self.prints.epochs(), &mut self.pairs, record);
    }

    /// Reads one line. `display` is set if the line is from a kernel's display message: it is the
    /// display id, or empty if there is none.
    fn read_line(
        &mut self,
        line: &[u8],
        is_erased: bool,
        display: Option<&str>,
        record: &mut Record,
    ) {
        let indent = skip_spaces(line, 0);
        if self.follows_rich_bar && indent >= WRAPPED_INDENT {
            self.pairs.parse(line);
            return self.bars.read_wrapped(&self.pairs, record);
        }
        self.follows_rich_bar = false;
        if line.iter().all(u8::is_ascii_digit) {
            return;
        }
        if let Some(bar) = bar::tqdm(line) {
            return self.read_bar(&bar, false, display, record);
        }
        if let Some(bar) = bar::keras(line) {
            self.pairs.parse(bar.postfix);
            return self.keras.read(&bar, is_erased, &self.pairs, record);
        }
        if let Some(bar) = bar::rich(line) {
            self.follows_rich_bar = true;
            let drawn = Drawn { is_rich: true, ..Drawn::default() };
            return self.bars.read(&bar, drawn, None, &mut self.pairs, record);
        }

        if optuna::read_trial(line, record) {
            return;
        }

        let labelled = self.columns.label(line);
        let line = labelled.as_deref().unwrap_or(line);
        self.pairs.parse(line);
        if let Some(epoch) = self.pairs.float_epoch
            && self.pairs.step.is_none()
            && line.trim_ascii_start().starts_with(b"{'")
            && self.trainer.read_line(epoch, &self.pairs, record)
        {
            return;
        }
        if line.starts_with(b"Epoch ") && self.pairs.is_empty() {
            self.keras.read_heading(&self.pairs);
        }
        if self.prints.read(line, display.is_some(), &self.pairs, record) {
            if values(&self.pairs).any(|value| !value.value.is_finite()) {
                record.nans.read_line(line);
            }
        } else {
            if matches!(line.get(indent), Some(b'E' | b'e')) {
                self.columns.read_heading(line);
            }
            record.losses.read_line(line);
            record.errors.read_line(line, &mut record.findings);
            record.stall.read_line(line, record.stream);
        }
    }

    pub fn read_message(
        &mut self,
        kind: &str,
        id: Option<&str>,
        content: &[u8],
        record: &mut Record,
    ) {
        if content.len() > LARGEST_MESSAGE {
            return;
        }
        let Ok(message) = serde_json::from_slice::<Message>(content) else { return };
        if kind == "error" {
            return record.errors.read_exception(
                &message.ename,
                &message.evalue,
                &mut record.findings,
            );
        }
        let id = id.unwrap_or_default();
        let id = &id[..id.floor_char_boundary(LONGEST_DISPLAY_ID)];
        if self.trainer_html.read(id, &message.data.html, record) {
            return;
        }
        let text = message.data.plain.as_bytes();
        let mut lines = Lines::default();
        let mut read = |piece: Piece| match piece {
            Piece::Text { text, .. } => self.read_line(text, false, Some(id), record),
            Piece::Bar { bar, .. } => self.read_bar(&bar, false, Some(id), record),
            Piece::Cleared => {}
        };
        lines.split(&text[..text.len().min(LONGEST_DISPLAY_TEXT)], &mut read);
        if text.len() <= LONGEST_DISPLAY_TEXT {
            lines.split(b"\n", &mut read);
        }
    }

    /// Checks an unfinished line for a NaN loss, since the rest may only come after a slow step.
    /// The line's last number may be incomplete, so no point is recorded.
    pub fn peek(&mut self, line: &[u8], record: &mut Record) {
        self.pairs.parse(line);
        if bar::keras(line).is_some() || self.pairs.step.is_some() {
            for value in values(&self.pairs).filter(|value| value.value.is_nan()) {
                Nans::check_lasting(value, None, &mut record.findings);
            }
        }
    }

    pub fn note_sample(&mut self, record: &mut Record) {
        self.trainer.note_sample(record);
    }

    /// Records the points that were held back until more output showed their step.
    pub fn flush(&mut self, record: &mut Record) {
        self.trainer.flush(record);
    }
}

fn values(pairs: &Pairs) -> impl Iterator<Item = Value<'_>> {
    pairs.iter().map(|(name, pair)| Value { name, meaning: pair.meaning, value: pair.number.value })
}
