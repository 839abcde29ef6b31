//! The text of a stream output, with carriage returns and backspaces applied as JupyterLab does
//! before saving. Unlike in a terminal, a backspace deletes and escape sequences are kept.

/// How much of a long stream's start is kept. Its middle is dropped, so the notebook still opens.
const HEAD_BYTES: usize = 32 << 20;
const TAIL_BYTES: usize = 1 << 20;

/// A stream's text, as a gap buffer with the cursor between `before` and `after`. An edit thus
/// costs only what was written since the last one, however the text is cut into messages.
#[derive(Debug, Default)]
pub(crate) struct StreamText {
    before: String,
    /// The text after the cursor, which follows a carriage return and awaits overwriting, reversed.
    after: Vec<char>,
    /// Where in `before` text was taken out, and how many bytes.
    gap: Option<(usize, usize)>,
}

impl StreamText {
    pub fn push(&mut self, text: &str) {
        self.fold(text);
        if self.before.len() > HEAD_BYTES + 2 * TAIL_BYTES {
            let (start, left_out) = self.gap.unwrap_or_else(|| (self.line_start(HEAD_BYTES), 0));
            let end = self.line_start(self.before.len() - TAIL_BYTES).max(start);
            // Leave a newline at the cut, so that a carriage return cannot move back past it.
            self.before.replace_range(start..end, "\n");
            self.gap = Some((start, left_out + end - start - usize::from(self.gap.is_some())));
        }
    }

    /// The first line start shortly after `from`, or failing that the first character boundary.
    fn line_start(&self, from: usize) -> usize {
        let near = &self.before.as_bytes()[from..from + TAIL_BYTES / 2];
        let line = near.iter().position(|byte| *byte == b'\n').map(|at| from + at + 1);
        line.or_else(|| (from..).find(|at| self.before.is_char_boundary(*at))).unwrap_or(from)
    }

    fn fold(&mut self, text: &str) {
        if self.after.is_empty() && !text.contains('\r') && !text.contains('\x08') {
            self.before.push_str(text);
            return;
        }
        for c in text.chars() {
            match c {
                '\n' => {
                    self.move_to_end();
                    self.before.push('\n');
                }
                '\r' => {
                    while let Some(passed) = self.pop_within_line() {
                        self.after.push(passed);
                    }
                }
                '\x08' => {
                    self.pop_within_line();
                }
                _ => {
                    self.after.pop();
                    self.before.push(c);
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    pub fn finish(mut self) -> String {
        self.move_to_end();
        if let Some((at, bytes)) = self.gap {
            let note = format!("[colab-mcp: {bytes} bytes left out; colab_run_output has them]");
            self.before.insert_str(at, &note);
        }
        self.before
    }

    fn move_to_end(&mut self) {
        self.before.extend(self.after.drain(..).rev());
    }

    fn pop_within_line(&mut self) -> Option<char> {
        if self.before.ends_with('\n') { None } else { self.before.pop() }
    }
}
