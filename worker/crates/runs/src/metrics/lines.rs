//! Reads JSON lines from a byte range of a run's `events` or `samples` file.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Take};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::PathBuf;

use base::{Error, Result};
use model::JournalFile;
use serde::de::DeserializeOwned;
use store::Output;

/// The runtime writes far shorter lines. A longer line is read in pieces, which are not valid JSON
/// and so are skipped.
const LONGEST_LINE: u64 = 4 << 20;

pub(super) struct Lines<T> {
    /// Unset if the range is empty, as the file may then not exist.
    reader: Option<BufReader<Take<File>>>,
    path: PathBuf,
    offset: u64,
    buffer: Vec<u8>,
    kind: PhantomData<T>,
}

pub(super) struct Line<T> {
    pub value: T,
    pub range: Range<u64>,
}

impl<T> Lines<T> {
    pub fn open(output: &Output, file: JournalFile, range: Range<u64>) -> Result<Self> {
        let mut reader = None;
        if !range.is_empty() {
            let opened = output.open(file, range.start)?;
            reader = Some(BufReader::new(opened.take(range.end - range.start)));
        }
        let path = output.path(file.name());
        Ok(Self { reader, path, offset: range.start, buffer: Vec::new(), kind: PhantomData })
    }
}

impl<T: DeserializeOwned> Lines<T> {
    /// The next line that can be parsed. A last line without a newline is still being copied, so it
    /// is left for later.
    pub fn next(&mut self) -> Result<Option<Line<T>>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        loop {
            self.buffer.clear();
            let read = reader.take(LONGEST_LINE).read_until(b'\n', &mut self.buffer);
            let length = read.map_err(|cause| Error::io("read", &self.path, cause))? as u64;
            if length < LONGEST_LINE && !self.buffer.ends_with(b"\n") {
                return Ok(None);
            }
            let range = self.offset..self.offset + length;
            self.offset = range.end;
            if let Ok(value) = serde_json::from_slice(&self.buffer) {
                return Ok(Some(Line { value, range }));
            }
        }
    }
}
