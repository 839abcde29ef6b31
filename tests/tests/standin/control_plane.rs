use colab_mcp_tests::{ACCOUNT, OTHER_ACCOUNT, Refusal, StandIn, http};

use super::account::{Account, assign, text};

#[test]
fn malformed_requests_are_refused() {
    let standin = StandIn::start();
    let account = Account::sign_in(&standin, ACCOUNT);
    let bearer = [("Authorization", account.authorization.as_str())];
    let status = |method, url: &str| http::send(method, url, &bearer, None).unwrap().status;
    let route = assign(1, "T4");

    assert!(account.get(&route).body.starts_with(")]}'\n"));
    assert_eq!(http::get(&account.url(&route)).status, 401);
    assert_eq!(status("GET", &format!("{}/tun/m/assignments", standin.url())), 400);
    assert_eq!(status("POST", &account.url(&route)), 411);
    assert_eq!(account.send("POST", &route, &[]).unwrap().status, 403);
    assert_eq!(account.send("GET", &route, &[("X-Goog-User-Project", "p")]).unwrap().status, 403);
    for bad in [route.replace("........", ""), route.replace("GPU", "TPU"), assign(1, "K80")] {
        assert_eq!(account.get(&bad).status, 400, "{bad}");
    }
    assert!(standin.vms().is_empty());
}

#[test]
fn each_refusal_of_hardware_has_its_own_answer() {
    let standin = StandIn::start();
    let account = Account::sign_in(&standin, ACCOUNT);
    standin.set_entitled(&["T4", "L4"]);
    standin.set_out_of_stock(&["L4"]);
    assert_eq!(account.post(&assign(1, "A100")).status, 400);
    assert_eq!(account.post(&assign(1, "L4")).status, 503);
    assert_eq!(
        account.get("ccu-info").json()["eligibleGpus"],
        colab_mcp_tests::json!(["T4", "L4"])
    );
    standin.set_max_runtimes(0);
    assert_eq!(account.post(&assign(1, "T4")).status, 412);
    for (refusal, outcome) in
        [(Refusal::NoQuota, 1), (Refusal::UsageSpent, 2), (Refusal::Blocked, 5)]
    {
        standin.set_refusal(Some(refusal));
        assert_eq!(account.post(&assign(1, "T4")).json()["outcome"], outcome);
    }
    assert!(standin.vms().is_empty());
}

#[test]
fn a_runtime_belongs_to_one_notebook_and_one_account() {
    let standin = StandIn::start();
    let owner = Account::sign_in(&standin, ACCOUNT);
    let other = Account::sign_in(&standin, OTHER_ACCOUNT);
    standin.set_delivered(Some("L4"));
    let assigned = owner.post(&assign(1, "T4")).json();
    assert_eq!((text(&assigned["accelerator"]), &assigned["machineShape"]), ("L4", &1.into()));
    let endpoint = text(&assigned["endpoint"]);

    let again = owner.get(&assign(1, "T4")).json();
    assert_eq!((text(&again["endpoint"]), again.get("token")), (endpoint, None));
    assert_ne!(again["runtimeProxyInfo"]["token"], assigned["runtimeProxyInfo"]["token"]);
    assert_eq!((owner.assignments().len(), other.assignments().len()), (1, 0));

    let (ping, unassign) = (format!("{endpoint}/keep-alive/"), format!("unassign/{endpoint}"));
    let ping_as = |who: &Account| who.send("GET", &ping, &[("X-Colab-Tunnel", "Google")]).unwrap();
    assert_eq!(owner.get(&ping).status, 400);
    assert_eq!((ping_as(&owner).status, ping_as(&other).status), (200, 404));
    assert_eq!(standin.vm().pings, 1);

    assert_eq!(other.get(&unassign).status, 404);
    assert_eq!(owner.post(&unassign).status, 204);
    assert_eq!((ping_as(&owner).status, owner.assignments().len()), (404, 0));
}

#[test]
fn credentials_reach_a_runtime_only_after_consent() {
    let standin = StandIn::start();
    let account = Account::sign_in(&standin, ACCOUNT);
    let endpoint = standin.open_in_browser(ACCOUNT, "NONE").endpoint;
    let propagate = |dry_run| {
        let query = format!("authtype=dfs_ephemeral&version=2&propagate=true&dryrun={dry_run}");
        account.post(&format!("credentials-propagation/{endpoint}?{query}")).json()
    };

    let pending = propagate(false);
    assert_eq!(pending["success"], false);
    let link = text(&pending["unauthorized_redirect_uri"]);
    standin.set_browser_account(Some(OTHER_ACCOUNT));
    assert_eq!(http::get(link).status, 400);
    standin.set_browser_account(Some(ACCOUNT));
    assert_eq!(http::get(link).status, 200);

    assert_eq!(propagate(true)["success"], true);
    assert!(standin.vm().propagated.is_empty());
    assert_eq!(propagate(false)["success"], true);
    assert_eq!(standin.vm().propagated, ["dfs_ephemeral"]);
}
