//! Shortens a Python traceback to the user's own frames.
//!
//! Frames in installed libraries are replaced by one note after the user's frames, which says where
//! the exception was raised. Each exception of a chain is shortened separately.

use std::sync::LazyLock;

use regex::Regex;

/// How every traceback that Python prints begins.
pub const OPENING: &str = "Traceback (most recent call last)";
const LONGEST_SOURCE_LINE: usize = 200;
const MOST_LIBRARIES_NAMED: usize = 5;

/// The first line of a frame, as Python, IPython 8 and later, and IPython 7 write it.
static HEADINGS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r#"^  File "(?<path>.+)", line (?<line>\d+), in "#,
        r"^ *(?<path>Cell In ?\[\d*\]), line (?<line>\d+)",
        r"^ *File (?<path>.+?):(?<line>\d+)(?:,? in |$)",
        r"^(?<path><[^>]+>|(?:[A-Za-z]:)?[^\s:][^:]*\.(?:py|pyx|pxi|so)) in \S",
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// Matches a path inside an installed library. The capture is the part from the library's name on.
static LIBRARY_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let installed = r".*[/\\](?:(?:site|dist)-packages|lib(?:64)?/python3\.\d+t?|Lib)[/\\](.+)";
    let compiled = r"(\w.*\.(?:pyx|pxi))";
    let generated = r"<frozen (.+)>|<(decorator)-gen-\d+>";
    Regex::new(&format!("^(?:{installed}|{compiled}|{generated})$")).expect("the pattern is valid")
});

/// Matches the source line that IPython marks with an arrow in a frame.
static POINTED_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^-*> *(\d+) (.*)$").expect("the pattern is valid"));

struct Frame<'a> {
    text: &'a str,
    line: Option<&'a str>,
    /// The file within a library, such as `pandas/io/common.py`. Unset for the user's own frames.
    library_file: Option<&'a str>,
}

impl<'a> Frame<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let first_line = text.lines().next()?;
        let heading = HEADINGS.iter().find_map(|pattern| pattern.captures(first_line))?;
        let library = LIBRARY_PATH.captures(heading.name("path")?.as_str());
        let library_file = library.and_then(|found| found.iter().skip(1).flatten().next());
        Some(Self {
            text,
            line: heading.name("line").map(|line| line.as_str()),
            library_file: library_file.map(|file| file.as_str()),
        })
    }

    /// The frame's file, line number and source line, as far as the traceback gives them.
    fn location(&self) -> String {
        let (line, source) = match POINTED_LINE.captures(self.text) {
            Some(pointed) => {
                let (_, [line, source]) = pointed.extract();
                (Some(line), source)
            }
            None => (self.line, self.text.lines().nth(1).unwrap_or_default()),
        };
        let mut location = self.library_file.unwrap_or_default().to_owned();
        if let Some(line) = line {
            location += &format!(":{line}");
        }
        let source = source.trim();
        if !source.is_empty() {
            location += ": ";
            location += &source[..source.floor_char_boundary(LONGEST_SOURCE_LINE)];
        }
        location
    }
}

/// Collapses the library frames in a kernel error's `traceback`, whose colours have been removed.
/// Returns `None` if it is best shown unchanged.
pub fn fold_error(entries: &[String]) -> Option<Vec<String>> {
    let entries: Vec<&str> = entries.iter().map(String::as_str).collect();
    // The last entry is the exception's message, which may look like anything.
    let (message, frames) = entries.split_last()?;
    if !has_both_kinds(frames) {
        return None;
    }
    let mut folded = fold(frames);
    folded.push((*message).to_owned());
    Some(folded)
}

/// Whether this output of a program has a traceback that [`fold_printed`] should shorten.
pub fn is_worth_folding(text: &str) -> bool {
    has_both_kinds(&printed_entries(text).into_iter().filter(is_printed_frame).collect::<Vec<_>>())
}

/// Collapses the library frames of each traceback in a program's output, or in an excerpt of it.
pub fn fold_printed(text: &str) -> String {
    let (mut folded, mut frames) = (String::new(), Vec::new());
    for entry in printed_entries(text) {
        if is_printed_frame(&entry) || (!frames.is_empty() && is_repeat_note(entry)) {
            frames.push(entry);
            continue;
        }
        folded.extend(fold(&std::mem::take(&mut frames)));
        folded.push_str(entry);
    }
    folded.extend(fold(&frames));
    folded
}

/// Whether there are both user and library frames. With no user frame, the library frames are the
/// only clue and must not be folded.
fn has_both_kinds(entries: &[&str]) -> bool {
    let frames: Vec<Frame> = entries.iter().filter_map(|entry| Frame::parse(entry)).collect();
    let own = frames.iter().filter(|frame| frame.library_file.is_none()).count();
    own > 0 && own < frames.len()
}

fn is_printed_frame(entry: &&str) -> bool {
    entry.starts_with("  File \"") && HEADINGS[0].is_match(entry)
}

/// Whether the entry is Python's or IPython's own note that it left out repeated frames.
fn is_repeat_note(entry: &str) -> bool {
    let note = entry.trim_start();
    note.starts_with("[Previous line repeated") || note.starts_with("[... skipping")
}

/// Splits the text into lines, but keeps a frame's heading and its indented source as one entry.
fn printed_entries(text: &str) -> Vec<&str> {
    let (mut entries, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        let goes_on = line.starts_with("    ") && text[start..end].starts_with("  File \"");
        if !goes_on && end > start {
            entries.push(&text[start..end]);
            start = end;
        }
        end += line.len();
    }
    if end > start {
        entries.push(&text[start..end]);
    }
    entries
}

fn fold(entries: &[&str]) -> Vec<String> {
    let (mut folded, mut hidden) = (Vec::new(), Vec::new());
    let mut is_in_library = false;
    for entry in entries {
        match Frame::parse(entry) {
            Some(frame) if frame.library_file.is_some() => {
                is_in_library = true;
                hidden.push(frame);
            }
            Some(_) => {
                is_in_library = false;
                folded.push((*entry).to_owned());
            }
            None if is_repeat_note(entry) && is_in_library => {}
            None if is_repeat_note(entry) => folded.push((*entry).to_owned()),
            None => {
                folded.extend(mark(&std::mem::take(&mut hidden), is_in_library));
                folded.push((*entry).to_owned());
            }
        }
    }
    folded.extend(mark(&hidden, is_in_library));
    folded
}

/// The note that replaces these frames. `raised` means that the exception was raised in the last of
/// them.
fn mark(frames: &[Frame], raised: bool) -> Option<String> {
    let last = frames.last()?;
    let mut libraries = Vec::new();
    for file in frames.iter().filter_map(|frame| frame.library_file) {
        let name = file.split(['/', '\\', '.']).next().unwrap_or(file);
        if !libraries.contains(&name) && libraries.len() < MOST_LIBRARIES_NAMED {
            libraries.push(name);
        }
    }
    let (count, names) = (frames.len(), libraries.join(", "));
    let noun = if count == 1 { "frame" } else { "frames" };
    let mut mark = format!("  [colab-mcp: {count} library {noun} ({names}) left out]\n");
    if raised {
        mark += &format!("  Raised at {}\n", last.location());
    }
    Some(mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_frames_come_first_in_each_exception_of_a_printed_chain() {
        let library = "  File \"/usr/lib/python3.12/dist-packages/torch/nn.py\", line 7, in call\n    f()\n    ^^^\n";
        let own = "  File \"/content/my train.py\", line 3, in step\n    net(x)\n";
        let runpy = "  File \"<frozen runpy>\", line 198, in _run_module_as_main\n";
        let text = format!(
            "epoch 1\n    indented\n{OPENING}:\n{library}KeyError: 1\n\n{OPENING}:\n{runpy}{own}{library}{own}OSError\n"
        );
        assert!(is_worth_folding(&text));
        let expected = format!(
            "epoch 1\n    indented\n{OPENING}:\n  [colab-mcp: 1 library frame (torch) left out]\n  \
            Raised at torch/nn.py:7: f()\nKeyError: 1\n\n{OPENING}:\n{own}{own}  \
            [colab-mcp: 2 library frames (runpy, torch) left out]\nOSError\n"
        );
        assert_eq!(fold_printed(&text), expected);
        assert!(!is_worth_folding(&format!("{OPENING}:\n{runpy}{library}OSError\n")));
        assert!(!is_worth_folding(&format!("{OPENING}:\n{own}OSError\n")));
    }
}
