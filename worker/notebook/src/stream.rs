//! The text of a stream output, folded as JupyterLab folds it before saving.
//! Unlike in a terminal, a backspace deletes and escape sequences are kept.

/// The cursor is the gap between `before` and `after`, so an edit costs only
/// what was written since the last one, however the text is cut into messages.
#[derive(Debug, Default)]
pub(crate) struct StreamText {
    before: String,
    /// What a carriage return left to be overwritten, last character first.
    after: Vec<char>,
}

impl StreamText {
    pub fn push(&mut self, text: &str) {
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

    pub fn finish(mut self) -> String {
        self.move_to_end();
        self.before
    }

    fn move_to_end(&mut self) {
        self.before.extend(self.after.drain(..).rev());
    }

    fn pop_within_line(&mut self) -> Option<char> {
        if self.before.ends_with('\n') { None } else { self.before.pop() }
    }
}
