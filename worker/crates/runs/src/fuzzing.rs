use fuzz::{Fuzz, Python};
use model::JournalFile;
use serde_json::json;
use store::Output;

use crate::{Pattern, Stream, Transcript};

#[test]
fn any_events_divide_the_text_among_them() {
    let events = br#"{"at":0,"kind":"cell","index":0,"time":5}
{"at":0,"kind":"stdout"}
{"at":4,"kind":"message","type":"display_data","data":[0,60],"display":"d"}
{"at":6,"kind":"place","widget":"w"}
{"at":6,"kind":"stderr"}
{"at":9,"kind":"widget_clear","wait":true}
{"at":9,"kind":"widgets","data":[60,30]}
{"at":9,"kind":"cell_end","ok":true,"execution_count":1,"status":"failed","exception":{"ename":"E"}}
{"at":9,"kind":"cell","index":1}
{"at":9,"kind":"widgets","data":[18446744073709551615,1]}
"#;
    let folder = tempfile::tempdir().unwrap();
    let output = Output::new(folder.path().to_owned());
    let data = br#"{"data":{"text/plain":"xxx"},"transient":{"display_id":"d"}}{"w":{"state":{"outputs":[]}}}"#;
    output.put(JournalFile::Data, 0, data).unwrap();
    output.put(JournalFile::Text, 0, "aé\nx\nb\rc😀\n".as_bytes()).unwrap();
    let pattern = Pattern::new("search", ".").unwrap();
    let words = [
        "stdout",
        "message",
        "widgets",
        "cell",
        "place",
        "clear_output",
        "error",
        "index",
        "unsaved",
    ];
    Fuzz { seeds: &[events], words: &words, cases: 1000, bytes_per_byte: 200 }.run(|input| {
        std::fs::write(output.path("events"), input).unwrap();
        let transcript = Transcript::open(output.clone()).unwrap();
        let mut end = None;
        let each = transcript.events(|_, range| {
            assert!(end.is_none_or(|end| end == range.start) && range.start <= range.end);
            end = Some(range.end);
            Ok(())
        });
        each.unwrap();
        assert!(end.is_none_or(|end| end == transcript.text().len()));

        let stdout = transcript.stream(Stream::Stdout).unwrap();
        assert_eq!(stdout.len(), transcript.stream_sizes().unwrap().stdout);
        assert_eq!(stdout.read(0..u64::MAX).unwrap().len() as u64, stdout.len());
        let (matches, next) = stdout.search(&pattern, 0..u64::MAX, 10).unwrap();
        assert!(next <= stdout.len() && matches.iter().all(|it| it.range.end <= next));
        let (cells, replay) = (transcript.cells(2).unwrap(), transcript.replay(2).unwrap());
        assert!(cells.iter().map(Option::is_some).eq(replay.cells.iter().map(Option::is_some)));
        !stdout.is_empty()
    });
}

#[test]
fn what_the_agent_writes_is_read_back_with_its_secret_masked() {
    const SECRET: &str = "abcab";
    let (folder, mut python) = (tempfile::tempdir().unwrap(), Python::default());
    let output = Output::new(folder.path().join("runs/r"));
    let seed = b"one abc|\xff ab|shown abcab|ab two\n|cab\r|\xed\xa0\x80|abcabcab";
    Fuzz { seeds: &[seed], words: &["|", "ab", "c", SECRET], cases: 300, bytes_per_byte: 500 }.run(
        |input| {
            let streams = [Some("stdout"), Some("stderr"), None].into_iter().cycle();
            let pieces: Vec<_> = streams.zip(input.split(|byte| *byte == b'|')).collect();
            python.call("journal", json!([folder.path(), SECRET, pieces]));

            let transcript = Transcript::open(output.clone()).unwrap();
            let letters = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
            for stream in [Stream::Stdout, Stream::Stderr] {
                let own = pieces.iter().filter(|(name, _)| *name == Some(stream.name()));
                let printed: String = own.map(|(_, piece)| letters(piece)).collect();
                let read = transcript.stream(stream).unwrap().read(0..u64::MAX).unwrap();
                assert_eq!(letters(&read), printed.replace(SECRET, "[secret]"));
            }
            let mut displays = 0;
            let each = transcript.each(|piece, _| {
                if let crate::Piece::Message(message) = piece {
                    let content = transcript.content(&message)?;
                    assert!(!content["data"]["text/plain"].as_str().unwrap().contains(SECRET));
                    displays += 1;
                }
                Ok(())
            });
            each.unwrap();
            assert_eq!(displays, pieces.len() / 3);
            true
        },
    );
}
