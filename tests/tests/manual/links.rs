//! Relative links, their anchors, and paths in the checkout.

use std::sync::LazyLock;

use colab_mcp_tests::checkout;
use regex::Regex;

use super::page::Page;

/// One with a capital or a wildcard in it is a pattern.
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    let path = r"(?:docs|protocol|scripts|supervisor/src|tests|worker)/[a-z0-9_./-]*";
    Regex::new(&format!(r"(?m)(?:^|\s)({path})(?:$|\s)")).unwrap()
});

pub fn faults(page: &Page) -> Vec<String> {
    let relative = page.links.iter().filter(|link| !link.contains("://"));
    let mut faults: Vec<String> = relative.filter_map(|link| broken(page, link)).collect();
    for found in page.code().flat_map(|code| PATH.captures_iter(code)) {
        let is_result = found[1].ends_with(".executed.ipynb");
        if !is_result && !checkout().join(&found[1]).exists() {
            faults.push(format!("{} does not exist", &found[1]));
        }
    }
    faults
}

fn broken(page: &Page, link: &str) -> Option<String> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = page.path.parent().unwrap().join(file);
    if !path.exists() {
        return Some(format!("{file} does not exist"));
    }
    let has_anchor = |page: &Page| page.anchors.iter().any(|it| it == anchor);
    let is_found = match (file, anchor) {
        (_, "") => true,
        ("", _) => has_anchor(page),
        _ => has_anchor(&Page::read(path)),
    };
    (!is_found).then(|| format!("{link}: there is no heading for #{anchor}"))
}
