//! `colab-mcp auth`, the sign-ins that it can do without, and their tokens.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use colab_mcp_tests::{
    ACCOUNT, Client, Fault, Finished, OTHER_ACCOUNT, Program, Route, Side, StandIn, TOKEN_MARK,
    World, eventually, http, json,
};

const CLI_TOKEN: &str = ".config/colab-cli/token.json";
const GCLOUD_TOKEN: &str = ".config/gcloud/application_default_credentials.json";

fn signed_out() -> World {
    World::facing(&StandIn::start())
}

fn with_oauth_client() -> World {
    let world = signed_out();
    in_home(&world, ".colab-cli-oauth-config.json", world.standin().oauth_client());
    world
}

fn in_home(world: &World, path: &str, content: impl ToString) -> PathBuf {
    world.write(world.home().join(path), content.to_string())
}

fn executable(world: &World, path: PathBuf, script: &str) -> PathBuf {
    let path = world.write(path, script);
    fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

/// Starts `colab-mcp auth` and returns the link that it prints.
fn begin(world: &World) -> (Program, String) {
    let auth = world.start_cli(&["auth"]);
    let link = auth.wait_for_line("/o/oauth2/auth?");
    (auth, link)
}

fn sign_in(world: &World) -> Finished {
    let (auth, link) = begin(world);
    assert_eq!(world.standin().browse(&link).status, 200);
    auth.wait().success()
}

fn status(world: &World) -> Finished {
    world.cli(&["auth", "status"])
}

#[track_caller]
fn assert_signed_in_as(world: &World, account: &str) {
    let shown = status(world).success().stdout;
    assert!(shown.contains(&format!("Signed in as {account}.")), "{shown}");
}

#[track_caller]
fn assert_fails_with(finished: Finished, parts: &[&str]) {
    let said = finished.failure().stderr;
    assert!(parts.iter().all(|part| said.contains(part)), "expected {parts:?} in: {said}");
}

/// A call that needs a good token and no runtime.
fn use_token(client: &Client) {
    client.call("colab_capacity", json!({}));
}

fn field<'a>(url: &'a str, name: &str) -> &'a str {
    let value = url.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {url}"))
}

fn files_with_tokens(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let holds = |path: &PathBuf| {
        fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(TOKEN_MARK))
    };
    paths
        .flat_map(|path| if holds(&path) { vec![path] } else { files_with_tokens(&path) })
        .collect()
}

#[test]
fn a_running_server_takes_up_a_sign_in_by_loopback_redirect() {
    let world = with_oauth_client();
    let client = world.client();
    let refused = client.fail("colab_capacity", json!({}));
    assert_eq!(refused.code, "not_signed_in");
    assert!(refused.hint.contains("`colab-mcp auth`"), "{refused:?}");
    assert_eq!(client.call("colab_health", json!({}))["ready"], false);
    assert!(world.standin().requests().is_empty());

    assert!(sign_in(&world).stdout.contains(ACCOUNT));
    let asked = &world.standin().requests_to(Route::Authorize)[0].query;
    assert_eq!(asked["code_challenge_method"], "S256");
    use_token(&client);
    assert_eq!(client.call("colab_health", json!({}))["ready"], true);
    assert_eq!(world.standin().refreshes(), 0, "the sign-in's own token is used");

    let files = files_with_tokens(&world.home().join(".config"));
    assert_eq!(files.len(), 2, "a sign-in and an access token: {files:?}");
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    for file in files {
        assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700), "{file:?}");
    }
}

#[test]
fn the_link_is_opened_in_a_browser_unless_told_not_to() {
    let world = with_oauth_client();
    let script = "#!/bin/sh\necho \"$1\" >> opened\n";
    world.set("BROWSER", executable(&world, world.root().join("bin/browser"), script));
    let opened = || fs::read_to_string(world.work().join("opened")).unwrap_or_default();

    let auth = world.start_cli(&["auth", "--no-browser"]);
    world.standin().browse(&auth.wait_for_line("/o/oauth2/auth?"));
    auth.finish().success();

    let (_auth, link) = begin(&world);
    eventually("the browser is given the link", || opened().contains(&link));
    assert_eq!(opened().lines().count(), 1);
}

#[test]
fn with_no_browser_the_address_or_its_code_is_pasted() {
    let world = with_oauth_client();
    for (account, code_alone) in [(ACCOUNT, false), (OTHER_ACCOUNT, true)] {
        world.standin().set_browser_account(Some(account));
        let (mut auth, link) = begin(&world);
        let address = world.standin().consent(&link);
        auth.type_line("");
        auth.type_line(if code_alone { field(&address, "code") } else { &address });
        auth.wait().success();
        assert_signed_in_as(&world, account);
    }
}

#[test]
fn an_answer_to_another_sign_in_is_never_used() {
    let world = with_oauth_client();
    let (mut first, first_link) = begin(&world);
    let (mut second, _) = begin(&world);
    let (third, third_link) = begin(&world);
    let answer = world.standin().consent(&first_link);

    second.type_line(&answer);
    assert_fails_with(second.wait(), &["sign_in_failed", "`state` differs"]);

    // A stray redirect is turned away, and the wait goes on.
    let right = world.standin().consent(&third_link);
    let wrong = right.replace(field(&right, "state"), field(&answer, "state"));
    assert_eq!(http::get(&wrong).status, 400);
    assert!(world.standin().requests_to(Route::Token).is_empty());

    // A code alone has no state, so it is PKCE that refuses it.
    let [own, other] = [&first_link, &third_link].map(|link| field(link, "code_challenge"));
    first.type_line(field(&world.standin().consent(&first_link.replace(own, other)), "code"));
    assert_fails_with(first.wait(), &["sign_in_failed", "code verifier"]);
    assert_fails_with(status(&world), &["not_signed_in"]);

    http::get(&right);
    third.wait().success();
}

#[test]
fn refused_consent_leaves_the_earlier_sign_in() {
    let world = with_oauth_client();
    sign_in(&world);
    world.standin().set_browser_account(None);
    let (auth, link) = begin(&world);
    world.standin().browse(&link);
    assert_fails_with(auth.wait(), &["sign_in_failed", "access_denied"]);
    assert_signed_in_as(&world, ACCOUNT);
}

#[test]
fn with_no_oauth_client_it_says_how_to_get_one() {
    let world = World::signed_out();
    let ways = ["uv tool install google-colab-cli", "Desktop app", "COLAB_MCP_OAUTH_CONFIG"];
    assert_fails_with(world.cli(&["auth"]), &ways);

    world.set("COLAB_MCP_OAUTH_CONFIG", "client.json");
    assert_fails_with(world.cli(&["auth"]), &["oauth_client_missing", "client.json", "not exist"]);
    world.write("client.json", r#"{"web": {"client_id": "1"}}"#);
    assert_fails_with(world.cli(&["auth"]), &["client.json", "Web application"]);
}

#[test]
fn the_users_own_client_comes_before_an_installed_clis() {
    let world = signed_out();
    let signs_in_with = |file: &Path| {
        let said = sign_in(&world).stdout;
        assert!(said.contains(&format!("client in {}.", file.display())), "{said}");
    };
    let install_cli = |prefix: &str| {
        let packaged = format!("{prefix}/lib/python3.13/site-packages/colab_cli/oauth_config.json");
        in_home(&world, &packaged, world.standin().cli_oauth_client())
    };
    signs_in_with(&install_cli(".local/share/uv/tools/google-colab-cli"));

    let command = executable(&world, world.home().join("venv/bin/colab"), "#!/bin/sh\n");
    symlink(command, world.root().join("bin/colab")).unwrap();
    signs_in_with(&install_cli("venv"));

    let own = world.standin().oauth_client();
    signs_in_with(&in_home(&world, ".colab-cli-oauth-config.json", &own));

    world.set("COLAB_MCP_OAUTH_CONFIG", "~/named.json");
    signs_in_with(&in_home(&world, "named.json", format!("\u{feff}{own:#}").replace('\n', "\r\n")));
}

#[test]
fn existing_sign_ins_are_used_in_order_and_never_written() {
    let world = with_oauth_client();
    let mut theirs = Vec::new();
    let mut add = |path: &str, account: &str| {
        let content = world.standin().credentials(account).to_string();
        theirs.push((in_home(&world, path, &content), content));
        world.cli(&["auth", "accept"]).success();
        assert_signed_in_as(&world, account);
    };
    add(GCLOUD_TOKEN, "gcloud@example.test");
    world.set("GOOGLE_APPLICATION_CREDENTIALS", world.home().join("adc.json"));
    add("adc.json", "adc@example.test");
    add(CLI_TOKEN, "cli@example.test");
    sign_in(&world);
    assert_signed_in_as(&world, ACCOUNT);

    world.set("COLAB_MCP_AUTH", "adc");
    assert_signed_in_as(&world, "adc@example.test");
    world.set("COLAB_MCP_CREDENTIALS", "~/named.json");
    assert_fails_with(status(&world), &["not_signed_in", "named.json"]);
    add("named.json", "named@example.test");
    assert!(sign_in(&world).stdout.contains("not used while COLAB_MCP_CREDENTIALS is set"));

    for (path, content) in theirs {
        assert_eq!(fs::read_to_string(path).unwrap(), content);
    }
}

#[test]
fn the_account_does_not_slide_when_another_programs_sign_in_disappears() {
    let world = signed_out();
    let standin = world.standin();
    let cli_token = in_home(&world, CLI_TOKEN, standin.credentials(ACCOUNT));
    in_home(&world, GCLOUD_TOKEN, standin.credentials(OTHER_ACCOUNT));
    let client = world.client();
    let start = |name: &str| json!({"session": name, "gpu": "CPU", "timeout": 600});
    let job = json!({"argv": ["true"], "gpu": "CPU", "timeout": 0});
    assert_eq!(client.call("colab_start", start("a"))["account"], ACCOUNT);

    fs::remove_file(cli_token).unwrap();
    for (tool, arguments) in [("colab_start", start("b")), ("colab_job_start", job.clone())] {
        let refused = client.fail(tool, arguments);
        assert_eq!(refused.code, "account_mismatch");
        assert!(refused.message.contains(ACCOUNT) && refused.message.contains(OTHER_ACCOUNT));
    }
    assert_fails_with(world.cli(&["start", "b"]), &["`colab-mcp auth accept`"]);
    assert_eq!(standin.vms().len(), 1);

    assert!(world.cli(&["auth", "accept"]).success().stdout.contains(OTHER_ACCOUNT));
    assert_eq!(client.call("colab_job_start", job)["account"], OTHER_ACCOUNT);
    let submitted = world.cli(&["job", "submit", "--gpu", "CPU", "true"]).success().stderr;
    assert!(submitted.contains(&format!("account: {OTHER_ACCOUNT}")), "{submitted}");
}

#[test]
fn the_account_does_not_change_when_a_sign_in_appears_or_is_replaced() {
    let world = signed_out();
    let standin = world.standin();
    in_home(&world, GCLOUD_TOKEN, standin.credentials(ACCOUNT));
    assert_signed_in_as(&world, ACCOUNT);
    in_home(&world, CLI_TOKEN, standin.credentials(OTHER_ACCOUNT));
    assert_signed_in_as(&world, ACCOUNT);
    in_home(&world, CLI_TOKEN, "");
    assert_signed_in_as(&world, ACCOUNT);
    in_home(&world, CLI_TOKEN, standin.credentials(OTHER_ACCOUNT));
    in_home(&world, GCLOUD_TOKEN, standin.credentials(OTHER_ACCOUNT));
    assert_fails_with(status(&world), &["account_mismatch", CLI_TOKEN]);
    // A new sign-in of the same account is no change.
    in_home(&world, CLI_TOKEN, standin.credentials(ACCOUNT));
    assert_signed_in_as(&world, ACCOUNT);

    // A setting is a person's say, and a change of the file that it names is not.
    let named = in_home(&world, "named.json", standin.credentials(OTHER_ACCOUNT));
    world.set("COLAB_MCP_CREDENTIALS", named);
    assert_signed_in_as(&world, OTHER_ACCOUNT);
    in_home(&world, "named.json", standin.credentials(ACCOUNT));
    assert_fails_with(status(&world), &["account_mismatch", "named.json"]);
}

#[test]
fn adc_means_files_only() {
    let world = World::signed_out();
    world.set("COLAB_MCP_AUTH", "adc");
    assert_fails_with(status(&world), &["not_signed_in", "gcloud auth application-default login"]);
    assert_eq!(world.tripped(), [""; 0]);
}

#[test]
fn a_damaged_sign_in_is_named_and_no_other_account_takes_its_place() {
    let world = signed_out();
    in_home(&world, GCLOUD_TOKEN, world.standin().credentials(OTHER_ACCOUNT));
    let whole = world.standin().credentials(ACCOUNT).to_string();
    in_home(&world, CLI_TOKEN, &whole[..whole.len() - 2]);
    assert_fails_with(status(&world), &["not_signed_in", CLI_TOKEN, "`colab-mcp auth`"]);
}

#[test]
fn signing_out_holds_though_other_programs_are_signed_in() {
    let world = with_oauth_client();
    let theirs = in_home(&world, CLI_TOKEN, world.standin().credentials(OTHER_ACCOUNT));
    in_home(&world, GCLOUD_TOKEN, world.standin().credentials(OTHER_ACCOUNT));
    sign_in(&world);
    let client = world.client();
    use_token(&client);

    assert!(world.cli(&["auth", "logout"]).success().stdout.contains(CLI_TOKEN));
    assert_eq!(client.fail("colab_capacity", json!({})).code, "not_signed_in");
    assert_eq!(files_with_tokens(&world.state_dir()), Vec::<PathBuf>::new());
    assert!(theirs.exists());
    world.cli(&["auth", "logout"]).success();

    // Signing in to the other program again is a new wish.
    in_home(&world, CLI_TOKEN, world.standin().credentials(OTHER_ACCOUNT));
    assert_signed_in_as(&world, OTHER_ACCOUNT);
}

#[test]
fn signing_out_says_when_a_setting_keeps_us_signed_in() {
    let world = World::colab();
    assert_fails_with(
        world.cli(&["auth", "logout"]),
        &["still signed in", "COLAB_MCP_CREDENTIALS"],
    );
    assert_signed_in_as(&world, ACCOUNT);
}

#[test]
fn many_calls_in_several_processes_share_one_refresh() {
    let world = World::colab();
    let standin = world.standin();
    let clients = [world.client(), world.client(), world.client()];
    let all_at_once = || {
        let twice = clients.iter().chain(&clients);
        let calls: Vec<_> = twice.map(|client| client.start("colab_capacity", json!({}))).collect();
        calls.iter().for_each(|call| drop(call.wait().json()));
    };
    // A slow link keeps the first refresh under way while the others arrive.
    standin.set_link(std::time::Duration::from_millis(200), None);
    all_at_once();
    assert_eq!(standin.refreshes(), 1);

    // Colab now rejects that token, though by its date it is good.
    standin.expire_access_tokens();
    all_at_once();
    assert_eq!(standin.refreshes(), 2);
}

/// Makes the cached token due for its early refresh, as the passing of time would.
fn make_refresh_due(world: &World) {
    let [cache] = &files_with_tokens(&world.state_dir())[..] else { panic!("not one token") };
    let mut cached: colab_mcp_tests::Value = fs::read_to_string(cache).unwrap().parse().unwrap();
    assert!(cached["refresh_at"].as_str().unwrap() < cached["expires_at"].as_str().unwrap());
    cached["refresh_at"] = "2000-01-01T00:00:00Z".into();
    fs::write(cache, cached.to_string()).unwrap();
}

#[test]
fn a_token_is_refreshed_before_it_expires_and_serves_on_if_that_fails() {
    let world = World::colab();
    let (standin, client) = (world.standin(), world.client());
    use_token(&client);

    make_refresh_due(&world);
    use_token(&client);
    assert_eq!(standin.refreshes(), 2);

    make_refresh_due(&world);
    let outage = standin.inject_always(Route::Token, Fault::status(503));
    use_token(&client);
    assert_eq!(outage.hits(), 1);
    assert!(standin.requests().iter().all(|request| request.status != Some(401)));
}

#[test]
fn a_revoked_sign_in_says_to_sign_in_again() {
    let world = with_oauth_client();
    sign_in(&world);
    let client = world.client();
    use_token(&client);

    world.standin().revoke(ACCOUNT);
    let error = client.fail("colab_capacity", json!({}));
    assert_eq!(error.code, "sign_in_revoked");
    assert!(error.hint.contains("`colab-mcp auth`"), "{error:?}");
    assert_fails_with(status(&world), &["sign_in_revoked"]);

    sign_in(&world);
    use_token(&client);
}

#[test]
fn a_network_failure_keeps_the_sign_in() {
    let world = with_oauth_client();
    sign_in(&world);
    let standin = world.standin();
    for (fault, code) in [
        (Fault::Disconnect, "provider_unreachable"),
        (Fault::html(502), "provider_unreachable"),
        (Fault::html(200), "provider_reply_invalid"),
        (Fault::html(401), "provider_reply_invalid"),
        (Fault::omit("access_token"), "provider_reply_invalid"),
        (Fault::retry_after(60), "rate_limited"),
    ] {
        let outage = standin.inject_always(Route::Token, fault);
        assert_fails_with(status(&world), &[code]);
        outage.release();
    }
    standin.refuse_connections(Side::ControlPlane);
    assert_fails_with(status(&world), &["provider_unreachable"]);
    standin.accept_connections();
    assert_signed_in_as(&world, ACCOUNT);
}

#[test]
fn with_no_id_token_google_is_asked_whose_account_it_is() {
    let world = World::colab();
    let standin = world.standin();
    standin.inject_always(Route::Token, Fault::omit("id_token"));
    standin.inject(Route::TokenInfo, Fault::status(500));
    assert_fails_with(status(&world), &["provider_unreachable"]);
    assert_signed_in_as(&world, ACCOUNT);

    world.sign_in(OTHER_ACCOUNT);
    standin.inject(Route::TokenInfo, Fault::status(404));
    assert_signed_in_as(&world, "an unnamed Google account");
}

#[test]
fn a_token_that_colab_keeps_rejecting_is_replaced_only_once() {
    let world = World::colab();
    let client = world.client();
    let rejections = world.standin().inject_always(Route::CcuInfo, Fault::status(401));
    let error = client.fail("colab_capacity", json!({}));
    assert_eq!(error.code, "sign_in_failed");
    assert!(error.message.contains("permission"), "{error:?}");
    assert_eq!((rejections.hits(), world.standin().refreshes()), (2, 2));
}
