//! What the `colab` provider asks of Colab, and what it makes of each answer.

use colab_mcp_tests::{
    ACCOUNT, Client, Fault, Refusal, Route, StandIn, ToolError, Value, World, json,
};

fn colab() -> (World, Client) {
    let world = World::colab();
    world.set("COLAB_MCP_WAIT_SECONDS", "110");
    let client = world.client();
    (world, client)
}

fn start(client: &Client) -> Value {
    client.call("colab_start", json!({"session": "a"}))
}

fn stop(client: &Client) {
    client.call("colab_stop", json!({"session": "a"}));
}

/// A start that must fail, and leave no session.
#[track_caller]
fn refused(client: &Client, gpu: &str) -> ToolError {
    let error = client.fail("colab_start", json!({"session": "a", "gpu": gpu}));
    assert_eq!(client.call("colab_sessions", json!({})), json!([]), "after {error:?}");
    error
}

fn capacity(client: &Client) -> Value {
    client.call("colab_capacity", json!({}))
}

#[test]
fn every_accelerator_and_shape_is_asked_for_as_googles_clients_do() {
    let (world, client) = colab();
    let standin = world.standin();
    // Refused, so that sixteen machines need not boot.
    standin.set_refusal(Some(Refusal::UsageSpent));
    for (gpu, variant, accelerator, has_shapes) in [
        ("CPU", "DEFAULT", "NONE", true),
        ("T4", "GPU", "T4", true),
        ("L4", "GPU", "L4", false),
        ("G4", "GPU", "G4", true),
        ("a100", "GPU", "A100", true),
        ("H100", "GPU", "H100", true),
        ("V5E1", "TPU", "V5E1", false),
        ("v6e-1", "TPU", "V6E1", false),
    ] {
        for high_memory in [false, true] {
            let arguments = json!({"session": "a", "gpu": gpu, "high_memory": high_memory});
            assert_eq!(client.fail("colab_start", arguments).code, "quota_spent");
            let query = standin.requests_to(Route::AssignPost).pop().unwrap().query;
            assert_eq!([&query["variant"], &query["accelerator"]], [variant, accelerator]);
            let shape = query.get("shape").map(String::as_str);
            assert_eq!(shape, (high_memory && has_shapes).then_some("hm"), "{gpu}");
        }
    }
}

#[test]
fn a_session_reports_the_hardware_that_was_delivered() {
    let (world, client) = colab();
    let standin = world.standin();
    for (gpu, high_memory, instead, delivered) in [
        ("A100", true, None, json!(["A100", "GPU", true])),
        ("V5E1", false, None, json!(["V5E1", "TPU", true])),
        ("H100", false, Some("NONE"), json!(["NONE", "DEFAULT", false])),
    ] {
        standin.set_delivered(instead);
        let arguments = json!({"session": "a", "gpu": gpu, "high_memory": high_memory});
        let session = client.call("colab_start", arguments);
        let fields = ["accelerator", "variant", "high_memory"].map(|name| &session[name]);
        assert_eq!(json!(fields), delivered);
        assert_eq!(session["endpoint"], standin.vm().endpoint);
        if high_memory {
            assert_eq!(session["units_per_hour"], 7.5);
            assert_eq!(client.call("colab_capacity", json!({}))["burn_rate"], 7.5);
        }
        stop(&client);
    }
    assert!(standin.assignments().is_empty());
}

#[test]
fn a_request_that_colab_cannot_meet_is_refused_unsent() {
    let (world, client) = colab();
    assert_eq!(refused(&client, "K80").code, "invalid_argument");
    let rooted = json!({"session": "a", "root": world.work()});
    assert_eq!(client.fail("colab_start", rooted).code, "not_supported");
    assert!(world.standin().requests_to(Route::AssignGet).is_empty());
}

#[test]
fn each_refusal_has_its_own_code() {
    let (world, client) = colab();
    let standin = world.standin();
    standin.set_entitled(&["NONE", "T4", "L4"]);
    standin.set_out_of_stock(&["L4"]);
    for (gpu, code) in [("H100", "accelerator_not_entitled"), ("L4", "no_stock")] {
        let error = refused(&client, gpu);
        assert_eq!(error.code, code);
        assert!(error.message.contains(gpu), "{error:?}");
    }
    for (refusal, code) in [
        (Refusal::NoQuota, "quota_spent"),
        (Refusal::UsageSpent, "quota_spent"),
        (Refusal::Blocked, "account_blocked"),
    ] {
        standin.set_refusal(Some(refusal));
        assert_eq!(refused(&client, "T4").code, code);
    }
    standin.set_refusal(None);

    // With no runtime on the account, 412 cannot mean too many.
    standin.inject(Route::AssignPost, Fault::status(412));
    assert_eq!(refused(&client, "T4").code, "quota_spent");
    assert!(standin.vms().is_empty());

    standin.open_in_browser(ACCOUNT, "NONE");
    standin.set_max_runtimes(1);
    let error = refused(&client, "T4");
    assert_eq!(error.code, "too_many_runtimes");
    assert!(error.message.contains("1 in use"), "{error:?}");
}

#[test]
fn a_runtime_behind_a_spoilt_answer_is_used_and_not_made_twice() {
    let (world, client) = colab();
    let standin = world.standin();
    let page = "<html>Sign in to this network</html>".to_owned();
    let faults = [
        Fault::status_after_acting(503),
        Fault::Answer { status: 200, headers: Vec::new(), body: page, act: true },
        Fault::omit("endpoint"),
        Fault::omit("runtimeProxyInfo.url"),
        Fault::omit("accelerator"),
    ];
    for (earlier, fault) in faults.into_iter().enumerate() {
        standin.inject(Route::AssignPost, fault.clone());
        assert_eq!(start(&client)["accelerator"], "T4", "{fault:?}");
        assert_eq!(standin.vms().len(), earlier + 1, "{fault:?}");
        stop(&client);
    }
    assert!(standin.assignments().is_empty());
}

#[test]
fn html_or_a_missing_field_is_named() {
    let (world, client) = colab();
    let standin = world.standin();
    for (fault, code, cause) in [
        (Fault::html(200), "provider_reply_invalid", "HTML"),
        (Fault::html(403), "provider_reply_invalid", "403"),
        (Fault::html(500), "provider_unreachable", "500"),
        (Fault::answer(302, &[("Location", "/login")], ""), "provider_reply_invalid", "302"),
        (Fault::omit("token"), "provider_reply_invalid", "`token`"),
    ] {
        let injected = standin.inject_always(Route::AssignGet, fault);
        let error = refused(&client, "T4");
        assert_eq!(error.code, code);
        assert!(error.message.contains(cause) && !error.message.contains('<'), "{error:?}");
        injected.release();
    }
    assert!(standin.requests_to(Route::AssignPost).is_empty());
}

#[test]
fn a_listing_that_cannot_be_read_forgets_no_runtime() {
    let (world, client) = colab();
    start(&client);
    for fault in [
        Fault::html(200),
        Fault::omit("assignments"),
        Fault::omit("assignments.endpoint"),
        Fault::omit("assignments.runtimeProxyInfo"),
    ] {
        let injected = world.standin().inject_always(Route::Assignments, fault);
        let error = client.fail("colab_reconcile", json!({"forget_stale": true}));
        assert_eq!(error.code, "provider_reply_invalid");
        injected.release();
    }
    assert_eq!(client.call("colab_sessions", json!({}))[0]["active"], true);
}

#[test]
fn a_short_retry_after_is_waited_out_and_a_long_one_passed_on() {
    let (world, client) = colab();
    let standin = world.standin();
    standin.inject(Route::AssignPost, Fault::retry_after(3600));
    let error = refused(&client, "T4");
    assert_eq!(error.code, "rate_limited");
    assert_eq!(error.details["retry_after_seconds"], 3600);

    let date = [("Retry-After", "Fri, 31 Dec 2100 23:59:59 GMT")];
    standin.inject(Route::AssignGet, Fault::answer(429, &date, ""));
    assert!(refused(&client, "T4").details["retry_after_seconds"].as_u64().unwrap() > 3600);

    standin.inject(Route::AssignPost, Fault::retry_after(2));
    start(&client);
    let [_, limited, repeated] = &standin.requests_to(Route::AssignPost)[..] else {
        panic!("expected three attempts: {:#?}", standin.requests())
    };
    assert!(repeated.at - limited.at >= 2.0, "repeated too soon");
}

#[test]
fn a_read_that_fails_in_passing_is_repeated() {
    let (world, client) = colab();
    let standin = world.standin();
    standin.set_balance(42.5);
    standin.inject(Route::CcuInfo, Fault::Disconnect);
    standin.inject(Route::CcuInfo, Fault::html(502));
    assert_eq!(capacity(&client)["balance"], 42.5);
    assert_eq!(standin.requests_to(Route::CcuInfo).len(), 3);
}

#[test]
fn a_request_that_hangs_is_given_up_and_holds_up_no_other() {
    let (world, client) = colab();
    let hang = world.standin().inject_always(Route::CcuInfo, Fault::Hang);
    let call = client.start("colab_capacity", json!({}));
    hang.wait_until_hit();
    start(&client);

    let error = call.wait().error();
    assert_eq!(error.code, "provider_unreachable");
    assert!(error.message.contains("no answer in 15 s"), "{error:?}");
}

#[test]
fn a_failing_keep_alive_shows_in_the_overview_until_it_recovers() {
    let (world, client) = colab();
    start(&client);
    let after_a_ping = || {
        client.call("colab_keepalive", json!({}));
        client.call("colab_run_status", json!({}))["sessions"][0].take()
    };
    let failing = world.standin().inject_always(Route::KeepAlive, Fault::status(500));
    let session = after_a_ping();
    assert_eq!(session["keepalive_status"], "degraded");
    assert!(session["last_keepalive_error"].to_string().contains("500"), "{session}");
    failing.release();
    assert_eq!(after_a_ping().get("keepalive_status"), None);
}

#[test]
fn a_ping_that_the_runtime_never_answers_is_a_success() {
    let (world, client) = colab();
    start(&client);
    let ping = || client.call("colab_keepalive", json!({}))["refresh_succeeded"].clone();
    let failing = world.standin().inject_always(Route::KeepAlive, Fault::status(500));
    assert_eq!(ping(), false);
    failing.release();
    world.standin().inject_always(Route::KeepAlive, Fault::HoldAfter);
    assert_eq!(ping(), true);
}

/// Runs a cell over TLS with `HTTPS_PROXY` set, and tells whether the requests
/// went through it, which all or none must.
fn goes_through_the_proxy(host: &str, no_proxy: &str) -> bool {
    let standin = StandIn::start_tls(host);
    let world = World::facing(&standin);
    world.sign_in(ACCOUNT);
    world.set("SSL_CERT_FILE", standin.ca_file()).set("HTTPS_PROXY", standin.proxy_url());
    let client = world.set("NO_PROXY", no_proxy).client();
    start(&client);
    let result = client.call("colab_execute", json!({"code": "print(6 * 7 * 1001)"}));
    assert!(result["outputs"].to_string().contains("42042"), "{result}");
    stop(&client);

    let requests = standin.requests();
    for route in [Route::Token, Route::AssignPost, Route::KernelStart, Route::Socket] {
        assert!(requests.iter().any(|request| request.route == route), "no {route:?}");
    }
    assert!(requests.iter().all(|request| request.proxied == requests[0].proxied), "{requests:#?}");
    requests[0].proxied
}

#[test]
fn https_proxy_carries_http_and_websockets() {
    assert!(goes_through_the_proxy("colab.test", "elsewhere.test"));
}

#[test]
fn no_proxy_exempts_http_and_websockets() {
    assert!(!goes_through_the_proxy("localhost", "elsewhere.test,localhost"));
}

#[test]
fn a_certificate_that_the_system_does_not_trust_gets_no_token() {
    let standin = StandIn::start_tls("localhost");
    let world = World::facing(&standin);
    world.sign_in(ACCOUNT);
    let error = world.client().fail("colab_capacity", json!({}));
    assert_eq!(error.code, "provider_unreachable");
    assert!(error.message.contains("certificate"), "{error:?}");
    assert!(standin.requests().is_empty());
}
