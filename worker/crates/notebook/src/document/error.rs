use std::fmt;

/// Why a file cannot be read as a notebook, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    cause: String,
    /// Line and column, counted in characters from 1, as editors show them.
    place: Option<(usize, usize)>,
}

impl ParseError {
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), place: None }
    }

    /// An error at byte `offset` of `text`.
    pub(super) fn at(text: &str, offset: usize, cause: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line = 1 + memchr::memchr_iter(b'\n', before.as_bytes()).count();
        let column = 1 + before.rsplit('\n').next().unwrap_or_default().chars().count();
        Self { cause: cause.into(), place: Some((line, column)) }
    }

    pub(super) fn truncated(text: &str) -> Self {
        Self::at(text, text.len(), "the file is truncated: it ends before the notebook does")
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some((line, column)) => write!(f, "line {line}, column {column}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for ParseError {}
