//! Labels the numbers in table rows with their column headings, for Ultralytics YOLO and fastai.

use serde::{Deserialize, Serialize};

use crate::syntax::names::{self, Role};
use crate::syntax::{contains, number};

const LONGEST_HEADING: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Columns {
    heading: String,
}

impl Columns {
    /// Remembers the line if it is a table heading, such as `epoch  train_loss  valid_loss  time`.
    pub fn read_heading(&mut self, line: &[u8]) {
        if line.len() <= LONGEST_HEADING
            && cells(line).next().is_some_and(|first| first.eq_ignore_ascii_case(b"epoch"))
            && contains(line, "loss")
            && cells(line).all(|cell| cell[0].is_ascii_alphabetic())
        {
            self.heading = String::from_utf8_lossy(line).into_owned();
        }
    }

    /// Rewrites a row as `epoch 1/100 box_loss=1.2`, with only its metrics.
    pub fn label(&self, row: &[u8]) -> Option<Vec<u8>> {
        let heading = self.heading.as_bytes();
        if heading.is_empty() {
            return None;
        }
        let epoch = cells(row).next()?;
        let (_, end) = number::count(epoch, 0)?;
        let end = number::total(epoch, end).map_or(end, |(_, end)| end);
        if end != epoch.len() || cells(row).count() != cells(heading).count() {
            return None;
        }
        let mut line = [b"epoch ", epoch].concat();
        for (name, cell) in cells(heading).zip(cells(row)) {
            if matches!(names::meaning(name).role, Role::Loss | Role::Score | Role::Vague) {
                line.extend([b" ", name, b"=", cell].concat());
            }
        }
        Some(line)
    }
}

fn cells(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|cell| !cell.is_empty())
}
