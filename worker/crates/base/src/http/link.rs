//! Parses URLs and tokens as people paste them.
//!
//! Each error message is the end of a sentence, such as "is not a URL", for the caller to complete.
//! It never quotes the pasted text, which may hold a token.

use url::Url;

use crate::Secret;

const LONGEST: usize = 8192;

#[derive(Debug)]
pub struct Link {
    /// The URL without its query or fragment, so that it is safe to show.
    pub url: Url,
    pub token: Option<Secret>,
}

impl Link {
    pub fn parse(pasted: &str) -> Result<Self, String> {
        let text = bare(pasted)?;
        // `jupyter server list` prints the server's folder after its URL.
        let text = text.split_once(" :: ").map_or(text, |(link, _)| link);
        let parse = |text: &str| Url::parse(text).map_err(|cause| format!("is not a URL: {cause}"));
        let mut url = match text.split(['?', '#']).next().is_some_and(|it| it.contains("://")) {
            true => parse(text)?,
            false => match parse(&format!("http://{text}"))? {
                plain if super::is_loopback(&plain) => plain,
                _ => parse(&format!("https://{text}"))?,
            },
        };
        // Jupyter prints dots in place of a token that the user chose.
        let given = url.query_pairs().find(|(name, value)| name == "token" && value != "...");
        let token = given.map(|(_, value)| token(&value)).transpose();
        let token = token.map_err(|fault| format!("has a token that {fault}"))?.flatten();
        if !matches!(url.scheme(), "http" | "https") {
            return Err("must begin with http:// or https://".to_owned());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("holds a user name or password; only a token can be used".to_owned());
        }
        url.set_query(None);
        url.set_fragment(None);
        Ok(Self { url, token })
    }
}

/// Parses a pasted token. Blank text gives `None`.
pub fn token(pasted: &str) -> Result<Option<Secret>, String> {
    let text = bare(pasted)?;
    let text =
        ["?token=", "token=", "token "].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
    if !text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err("must be printable ASCII on one line".to_owned());
    }
    Ok((!text.is_empty()).then(|| Secret::pinned(text)))
}

/// Trims the spaces, quotes and brackets that copying picks up.
fn bare(pasted: &str) -> Result<&str, String> {
    if pasted.len() > LONGEST {
        return Err(format!("is longer than {LONGEST} bytes"));
    }
    Ok(pasted.trim_matches(|it: char| it.is_whitespace() || "\"'`<>\u{feff}\u{200b}".contains(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_taken_as_it_is_pasted() {
        for (pasted, url, token) in [
            (" http://box:8888/lab?token=t0ken-a\r\n", "http://box:8888/lab", Some("t0ken-a")),
            ("<https://box/tree?x=1&token=t0%2Bken#top>", "https://box/tree", Some("t0+ken")),
            ("http://box:1/?token=t0ken-b :: /home/me", "http://box:1/", Some("t0ken-b")),
            ("localhost:8888?token=&next=http://x", "http://localhost:8888/", None),
            ("http://box:1/lab?token=...", "http://box:1/lab", None),
            ("'name.example/user/me/'", "https://name.example/user/me/", None),
        ] {
            let link = Link::parse(pasted).unwrap();
            assert_eq!((link.url.as_str(), link.token.as_ref().map(Secret::expose)), (url, token));
        }
    }

    #[test]
    fn a_fault_is_named_and_the_text_is_not() {
        for (pasted, fault) in [
            ("", "is not a URL"),
            ("http://box:port/?token=hunter2", "invalid port"),
            ("ftp://box/?token=hunter2", "must begin with"),
            ("https://me:hunter2@box/", "user name or password"),
            ("https://box/?token=hunter2%0D%0AHost:x", "on one line"),
            (&"hunter2".repeat(2000), "longer than"),
        ] {
            let said = Link::parse(pasted).unwrap_err();
            assert!(said.contains(fault) && !said.contains("hunter2"), "{said}");
        }
    }
}
