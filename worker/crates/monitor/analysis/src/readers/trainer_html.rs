//! Reads the bar and table that Hugging Face's Trainer displays in a notebook. Each update holds
//! the whole table again.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::Axis;
use crate::alerts::HiddenNan;
use crate::progress::Source;
use crate::record::{Place, Record, Value};
use crate::syntax::pairs::LONGEST_NAME;
use crate::syntax::{Position, names, number};

const MOST_COLUMNS: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrainerHtml {
    display: String,
    rows_read: usize,
    /// The last steps of the training bar and of the evaluation's bar.
    step: Option<i64>,
    evaluation_step: Option<i64>,
    hidden_nan: HiddenNan,
}

impl TrainerHtml {
    /// Reads an HTML display, and returns whether Hugging Face's Trainer made it.
    pub fn read(&mut self, display: &str, html: &str, record: &mut Record) -> bool {
        let (before, table) = html.split_once("<table").unwrap_or((html, ""));
        let (head, body) = table.split_once("<tbody>").unwrap_or_default();
        if !head.contains("<th>Training Loss</th>") {
            let bar = bar(html);
            if let Some(bar) = bar {
                self.read_evaluation_bar(bar, record);
            }
            return bar.is_some();
        }
        if display != self.display || display.is_empty() {
            *self = Self { display: display.to_owned(), ..Self::default() };
        }
        if let Some(position) = bar(before) {
            let left = before.split_once(" < ").and_then(|(_, it)| number::clock(it.as_bytes(), 0));
            record.progress.report(Source::Training, position, left.map(|(seconds, _)| seconds));
            if self.step.replace(position.done) != Some(position.done) {
                record.advance();
            }
        }
        let rows_end = memmem::rfind(body.as_bytes(), b"</tbody>").unwrap_or(0);
        if let Some(bar) = bar(&body[rows_end..]) {
            self.read_evaluation_bar(bar, record);
        }

        let names = column_names(head);
        let mut start = 0;
        for (row, end) in memmem::find_iter(&body.as_bytes()[..rows_end], b"</tr>").enumerate() {
            if row >= self.rows_read {
                self.read_row(&names, &body[start..end], record);
                self.rows_read = row + 1;
            }
            start = end;
        }
        true
    }

    fn read_evaluation_bar(&mut self, bar: Position, record: &mut Record) {
        if self.evaluation_step.replace(bar.done) != Some(bar.done) {
            record.stall.advance_aside();
        }
    }

    fn read_row(&mut self, names: &[String], row: &str, record: &mut Record) {
        let mut place = None;
        let mut values = Vec::new();
        for (name, cell) in names.iter().zip(cells(row, "<td>")) {
            // Skip cells that are not numbers: Trainer shows `No log` for a loss not yet logged.
            let Ok(value) = cell.parse::<f64>() else { continue };
            match name.as_str() {
                "step" => place = Some(Place { axis: Axis::Step, step: value as i64 }),
                "epoch" => place = Some(Place { axis: Axis::Epoch, step: value as i64 }),
                _ => values.push(Value { name, meaning: names::meaning(name.as_bytes()), value }),
            }
        }
        let Some(place) = place else { return };
        for value in &values {
            record.add(*value, place);
        }
        self.hidden_nan.check(values.into_iter(), Some(place), &mut record.findings);
        record.advance();
    }
}

fn bar(html: &str) -> Option<Position> {
    let (_, after) = html.split_once("<progress value='")?;
    let (done, end) = number::count(after.as_bytes(), 0)?;
    let (total, _) = number::count(after[end..].strip_prefix("' max='")?.as_bytes(), 0)?;
    Some(Position { done: done.min(total), total: Some(total) })
}

fn cells<'a>(html: &'a str, tag: &'a str) -> impl Iterator<Item = &'a str> {
    html.split(tag).skip(1).take(MOST_COLUMNS).map(|cell| cell.split('<').next().unwrap_or(cell))
}

/// Converts the table's headings to the metric names in Trainer's log history, such as `eval_loss`.
fn column_names(head: &str) -> Vec<String> {
    let prefix = if head.contains("<th>Validation Loss</th>") { "eval_" } else { "" };
    let name = |heading: &str| match heading {
        "Step" | "Epoch" => heading.to_ascii_lowercase(),
        "Training Loss" => "loss".to_owned(),
        "Validation Loss" => "eval_loss".to_owned(),
        other => {
            let letters = other.chars().take(LONGEST_NAME).map(|letter| match letter {
                '!'..='~' => letter.to_ascii_lowercase(),
                _ => '_',
            });
            prefix.chars().chain(letters).collect()
        }
    };
    cells(head, "<th>").map(name).collect()
}
