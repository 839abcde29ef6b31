//! What a provider's listing may change in a session.

use std::sync::Arc;
use std::time::Duration;

use colab_mcp_sessions::Sessions;
use model::{Owner, Runtime, Session, SessionSpec};
use providers::Listing;
use serde_json::json;
use store::Durability;

#[test]
fn a_listing_from_before_a_move_does_not_bring_the_old_address_back() {
    let folder = tempfile::tempdir().unwrap();
    let settings =
        providers::settings::parse(folder.path().to_owned(), Duration::ZERO, &|_| None).unwrap();
    let store = Arc::new(store::Store::new(folder.path()));
    let sessions = Sessions::new(Arc::new(settings), store);
    let at = |port: u16| -> Runtime {
        let runtime = json!({
            "endpoint": "borrowed",
            "hardware": sessions.provider("jupyter").unwrap().facts().default_hardware,
            "server": {"url": format!("http://127.0.0.1:{port}/"), "access": {"token": "a-token"}},
            "traits": {"borrowed": true},
        });
        serde_json::from_value(runtime).unwrap()
    };
    let owner = Owner { id: "jupyter".into(), label: "a user".into() };
    let listing = |port| Listing { owner: owner.clone(), runtimes: vec![at(port)] };
    let mut before = Session::new(
        "s".into(),
        "jupyter".into(),
        owner.clone(),
        "/".into(),
        SessionSpec::default(),
    );
    before.receive_runtime(at(1), None);
    sessions.store.write(Durability::Lazy, |tables| tables.insert(&before)).unwrap();

    let moved =
        sessions.store.update_allocation(&before.id, Durability::Lazy, |it| it.runtime = at(2));
    assert_eq!(sessions.compare(&before, &listing(1)).unwrap().runtime(), Some(&at(2)));
    assert_eq!(sessions.compare(&moved.unwrap(), &listing(3)).unwrap().runtime(), Some(&at(3)));
}
