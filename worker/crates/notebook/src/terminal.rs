//! Renders text with control characters and escape sequences as a terminal would finally show it.

use std::collections::VecDeque;

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};

/// How many lines the cursor can reach. Lines further up have scrolled off the screen.
const HEIGHT: usize = 128;
/// The most columns that one escape sequence may pad or blank, which keeps time and memory linear
/// in the input. Lines themselves may be any length.
const WIDTH: usize = 256;

/// Applies carriage returns, backspaces, erasures and relative cursor moves,
/// and drops colours and all other controls but tabs and line ends.
pub fn render(text: &str) -> String {
    if is_plain(text) {
        return text.to_owned();
    }
    let mut screen = Screen::default();
    for line in text.split_inclusive('\n') {
        let body = line.strip_suffix('\n');
        // A parser for each line, so that a sequence that was cut off cannot
        // swallow the lines after it.
        let mut parser = Parser::<DefaultCharAccumulator>::new();
        for byte in body.unwrap_or(line).bytes() {
            parser.advance(&mut screen, byte);
        }
        if body.is_some() {
            screen.line_feed();
        }
    }
    screen.finish()
}

fn is_plain(text: &str) -> bool {
    !text.chars().any(|c| c.is_control() && c != '\n' && c != '\t')
}

#[derive(Default)]
struct Line {
    cells: Vec<char>,
    /// Whether the line was overwritten. If so, its trailing spaces only erase old text,
    /// and are cut.
    redrawn: bool,
}

impl Line {
    fn visible(&self) -> &[char] {
        let blanks = self.cells.iter().rev().take_while(|&&c| self.redrawn && c == ' ').count();
        &self.cells[..self.cells.len() - blanks]
    }
}

struct Screen {
    scrolled: String,
    /// The screen's lines. There is always at least one, and `row` is always a valid index.
    lines: VecDeque<Line>,
    row: usize,
    column: usize,
}

impl Default for Screen {
    fn default() -> Self {
        Self { scrolled: String::new(), lines: [Line::default()].into(), row: 0, column: 0 }
    }
}

impl Screen {
    fn line_feed(&mut self) {
        self.column = 0;
        self.row += 1;
        if self.row == self.lines.len() {
            self.lines.push_back(Line::default());
        }
        if self.lines.len() > HEIGHT
            && let Some(top) = self.lines.pop_front()
        {
            self.scrolled.extend(top.visible());
            self.scrolled.push('\n');
            self.row -= 1;
        }
    }

    fn erase_in_line(&mut self, mode: u16) {
        let line = &mut self.lines[self.row];
        match mode {
            0 => line.cells.truncate(self.column),
            1 => {
                let end = line.cells.len().min(self.column + 1);
                line.cells[end.saturating_sub(WIDTH)..end].fill(' ');
                line.redrawn = true;
            }
            2 => line.cells.clear(),
            _ => {}
        }
    }

    fn finish(mut self) -> String {
        // Nested progress bars leave wiped lines below the cursor.
        while self.lines.len() > self.row + 1
            && self.lines.back().is_some_and(|line| line.visible().is_empty())
        {
            self.lines.pop_back();
        }
        for (row, line) in self.lines.iter().enumerate() {
            if row > 0 {
                self.scrolled.push('\n');
            }
            self.scrolled.extend(line.visible());
        }
        self.scrolled
    }
}

impl Perform for Screen {
    fn print(&mut self, c: char) {
        if c.is_control() && c != '\t' {
            return;
        }
        let line = &mut self.lines[self.row];
        if let Some(cell) = line.cells.get_mut(self.column) {
            *cell = c;
            line.redrawn = true;
        } else {
            self.column = self.column.min(line.cells.len().max(WIDTH));
            line.cells.resize(self.column, ' ');
            line.cells.push(c);
        }
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\t' => self.print('\t'),
            b'\r' => self.column = 0,
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, private: &[u8], ignore: bool, action: u8) {
        if ignore || !private.is_empty() {
            return;
        }
        let first = params.iter().flatten().next().copied().unwrap_or(0);
        let count = usize::from(first.max(1));
        match action {
            b'A' | b'F' => self.row = self.row.saturating_sub(count),
            b'B' | b'E' => self.row = (self.row + count).min(self.lines.len() - 1),
            b'C' => self.column = self.column.saturating_add(count),
            b'D' => self.column = self.column.saturating_sub(count),
            b'G' => self.column = count - 1,
            b'K' => self.erase_in_line(first),
            // Honour only "erase below", since clearing the whole screen would lose logged output.
            b'J' if first == 0 => {
                self.erase_in_line(0);
                self.lines.truncate(self.row + 1);
            }
            _ => {}
        }
        if matches!(action, b'E' | b'F') {
            self.column = 0;
        }
    }
}
