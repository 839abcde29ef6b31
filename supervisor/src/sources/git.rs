//! What git says about a checkout.

use std::path::Path;

use git2::{Oid, Repository, StatusOptions};

/// Every full clone and fork of this project has this commit.
const FIRST_COMMIT: &str = "59d24c4c2eb819213499c7974dd6a163694b5b06";

pub struct Head {
    pub commit: String,
    pub dirty: bool,
}

/// The checkout's commit, and whether it has uncommitted changes. `None` if it is not in git.
pub fn head(root: &Path) -> Option<Head> {
    let repository = Repository::open(root).ok()?;
    let commit = repository.head().ok()?.target()?.to_string();
    let changes = repository.statuses(Some(StatusOptions::new().include_untracked(true))).ok()?;
    Some(Head { commit, dirty: !changes.is_empty() })
}

/// Checks that `root` has this project's first commit, or shares its origin or first commit with
/// the `known` checkout. That catches a mistaken path; anyone could forge it.
pub fn check_is_this_project(root: &Path, known: Option<&Path>) -> Result<(), String> {
    let repository = Repository::open(root)
        .map_err(|error| format!("is not the top of a git repository ({})", error.message()))?;
    let known = known.and_then(|known| Repository::open(known).ok());
    let first_commits = [Oid::from_str(FIRST_COMMIT).ok(), known.as_ref().and_then(first_commit)];
    let known_origin = known.as_ref().and_then(origin);
    if first_commits.into_iter().flatten().any(|commit| repository.find_commit(commit).is_ok())
        || known_origin.is_some_and(|known| origin(&repository) == Some(known))
    {
        return Ok(());
    }
    Err("has neither this project's origin nor its first commit".to_owned())
}

fn first_commit(repository: &Repository) -> Option<Oid> {
    let mut history = repository.revwalk().ok()?;
    history.simplify_first_parent().ok()?;
    history.push_head().ok()?;
    history.map_while(Result::ok).last()
}

fn origin(repository: &Repository) -> Option<String> {
    let remote = repository.find_remote("origin").ok()?;
    Some(canonical_url(&String::from_utf8_lossy(remote.url_bytes())))
}

/// Normalizes a URL, so that a repository's HTTPS and ssh addresses compare equal.
fn canonical_url(url: &str) -> String {
    let url = url.split_once("://").map_or(url, |(_, rest)| rest);
    let url = url.split_once('@').map_or(url, |(_, rest)| rest);
    url.trim_end_matches('/').trim_end_matches(".git").replacen(':', "/", 1).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_repository_has_one_canonical_url() {
        for url in [
            "https://example.com/a/b",
            "https://user:token@example.com/A/b.git/",
            "git@example.com:a/b.git",
            "ssh://git@example.com/a/b",
        ] {
            assert_eq!(canonical_url(url), "example.com/a/b", "{url}");
        }
    }
}
