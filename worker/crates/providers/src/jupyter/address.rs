//! Works out a Jupyter server's possible base URLs, and which token may be sent to each.

use base::settings::PREFIX;
use base::{Code, Error, Result};
use url::Url;

use super::attachment::Attachment;
use super::options::Address;
use super::settings::JupyterSettings;

/// Path segments that name a Jupyter page, and so mark the end of a server's base path in a URL.
const PAGES: [&str; 13] = [
    "api",
    "consoles",
    "doc",
    "edit",
    "files",
    "lab",
    "login",
    "nbclassic",
    "notebooks",
    "terminals",
    "tree",
    "view",
    "voila",
];
/// The most base URLs to try for one link, as each costs a request.
const MOST_GUESSES: usize = 4;

/// The combinations of base URL and token to try, likeliest first. `earlier` is the one now in use,
/// if a session's address is being changed.
pub fn guesses(
    address: &Address,
    settings: &JupyterSettings,
    earlier: Option<&Attachment>,
) -> Result<Vec<Attachment>> {
    let trusted = settings.url.as_ref().map(bases).unwrap_or_default();
    let urls = match (&address.url, earlier) {
        (Some(url), _) => bases(url),
        (None, Some(earlier)) => vec![earlier.server.url.clone()],
        (None, None) if !trusted.is_empty() => trusted.clone(),
        (None, None) => {
            return Err(Error::new(Code::InvalidArgument, "no Jupyter server is named")
                .with_hint(format!("Give `url`, or set {PREFIX}JUPYTER_URL.")));
        }
    };
    // Reuse the earlier token, but never send the configured server's token to another server, even
    // if a caller typed it.
    let inherited = |url: &Url| {
        let earlier = earlier?;
        let token = earlier.callers_token()?;
        let is_guarded = earlier.is_trusted || settings.token.as_ref() == Some(token);
        (!is_guarded || trusted.contains(url) || *url == earlier.server.url).then_some(token)
    };
    let guess = |url: Url| {
        let is_trusted = trusted.contains(&url);
        match (&address.token, &settings.token) {
            (None, Some(ours)) if is_trusted => Attachment::with_our_token(url, ours),
            (given, _) => {
                let token = given.as_ref().or(inherited(&url));
                Attachment::with_callers_token(url, token, is_trusted)
            }
        }
    };
    Ok(urls.into_iter().map(guess).collect())
}

/// The possible base URLs of the server behind a page's URL. There may be several, as only the
/// server can tell whether `/lab/` is its JupyterLab page or its base path.
fn bases(page: &Url) -> Vec<Url> {
    let names: Vec<&str> = page.path().split('/').filter(|name| !name.is_empty()).collect();
    // On JupyterHub the segment after `user` is a user name, not a page, and may itself be `user`.
    let is_users_name =
        |at: usize| names[..at].iter().rev().take_while(|name| **name == "user").count() % 2 == 1;
    let cuts = (0..names.len()).filter(|&at| PAGES.contains(&names[at]) && !is_users_name(at));
    let base = |cut: usize| {
        let mut base = page.clone();
        base.set_path(&names[..cut].iter().map(|name| format!("{name}/")).collect::<String>());
        base
    };
    cuts.chain([names.len()]).take(MOST_GUESSES).map(base).collect()
}

#[cfg(test)]
mod tests {
    use base::Secret;

    use super::*;

    #[test]
    fn a_page_leads_to_its_server() {
        for (page, wanted) in [
            ("", &["/"][..]),
            ("/lab/tree/a.ipynb", &["/", "/lab/", "/lab/tree/a.ipynb/"]),
            ("/node/7//notebooks/x.ipynb", &["/node/7/", "/node/7/notebooks/x.ipynb/"]),
            ("/user/lab/tree", &["/user/lab/", "/user/lab/tree/"]),
            ("/user/user/lab", &["/user/user/", "/user/user/lab/"]),
            ("/user/a%40b.org/gpu", &["/user/a%40b.org/gpu/"]),
        ] {
            let found = bases(&format!("https://box{page}").parse().unwrap());
            assert_eq!(found.iter().map(Url::path).collect::<Vec<_>>(), wanted);
        }
    }

    #[test]
    fn our_token_goes_only_to_our_url() {
        let url = "https://hub.example/user/me/lab".parse().ok();
        let settings = JupyterSettings { url, token: Some(Secret::new("ours-token")) };
        let first = |url: &str, token: &str, earlier: Option<&Attachment>| {
            let address = Address::parse(Some(url), Some(token)).unwrap().unwrap_or_default();
            guesses(&address, &settings, earlier).unwrap().remove(0)
        };
        let seen = |it: &Attachment| (it.server.access.token().expose().to_owned(), it.is_trusted);

        let ours = first("", "", None);
        assert_eq!(seen(&ours), ("ours-token".into(), true));
        assert_eq!(first("https://hub.example/user/me/tree/x", "", None).server, ours.server);
        for other in [
            "https://hub.example/user/you/",
            "https://hub.example/user/me/proxy/80/",
            "https://hub.example/user/me/../you/",
            "https://hub.example:444/user/me/",
            "http://hub.example/user/me/",
            "https://other.example/user/me/",
        ] {
            assert_eq!(seen(&first(other, "", Some(&ours))), (String::new(), false), "{other}");
        }
        // The configured server's token does not follow the session elsewhere, even if a caller
        // typed it.
        for (url, token) in [
            ("https://hub.example/user/me/", "ours-token"),
            ("https://hub.example/user/me/", "second-token"),
            ("https://one.example", "ours-token"),
        ] {
            let typed = first(url, token, None);
            assert_eq!(seen(&first("https://two.example", "", Some(&typed))).0, "", "{url}");
        }
        let theirs = first("https://one.example", "their-token", None);
        let moved = first("https://two.example", "", Some(&theirs));
        assert_eq!(seen(&moved), ("their-token".into(), false));
    }
}
