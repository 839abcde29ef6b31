//! Shortens text that another program wrote.

/// At most `limit` bytes from the start of `text`, marked if more followed.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit)])
}

/// At most `limit` bytes from the end of `text`, marked if more came before.
pub fn tail(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("...{}", &text[text.ceil_char_boundary(text.len() - limit)..])
}

/// The first and last quarters of `text`.
pub fn halve(text: &str) -> String {
    let quarter = text.len() / 4;
    shorten(text, quarter) + &text[text.ceil_char_boundary(text.len() - quarter)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_never_splits_a_character() {
        assert_eq!(shorten("aéb", 2), "a...");
        assert_eq!(tail("aéb", 2), "...b");
        assert_eq!(halve("aé----éb"), "a...b");
        assert_eq!((shorten("aéb", 4), tail("aéb", 4)), ("aéb".into(), "aéb".into()));
    }
}
