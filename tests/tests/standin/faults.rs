use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use colab_mcp_tests::{
    ACCOUNT, DEADLINE, Fault, Program, Route, Side, StandIn, World, eventually, http, python,
};

use super::account::{Account, assign};

#[test]
fn faults_take_turns_and_run_out() {
    let standin = StandIn::start();
    let account = Account::sign_in(&standin, ACCOUNT);
    standin.inject(Route::CcuInfo, Fault::Pass);
    let limited = standin.inject_times(Route::CcuInfo, Fault::retry_after(3), 2);
    for fault in
        [Fault::html(200), Fault::omit("freeCcuQuotaInfo.remainingTokens"), Fault::Disconnect]
    {
        standin.inject(Route::CcuInfo, fault);
    }
    let ask = || account.get("ccu-info");

    assert_eq!(ask().json()["freeCcuQuotaInfo"]["remainingTokens"], "6000");
    assert_eq!(account.get("assignments").status, 200, "another route is untouched");
    assert_eq!((ask().status, ask().header("Retry-After")), (429, Some("3")));
    assert!(ask().body.starts_with("<!DOCTYPE html>"));
    assert_eq!(ask().json()["freeCcuQuotaInfo"].as_object().unwrap().len(), 1);
    assert!(account.send("GET", "ccu-info", &[]).is_err());
    assert_eq!((ask().status, limited.hits()), (200, 2));

    let log = standin.requests_to(Route::CcuInfo);
    let statuses: Vec<_> = log.iter().map(|request| request.status.unwrap_or(0)).collect();
    assert_eq!(statuses, [200, 429, 429, 200, 200, 0, 200]);
}

#[test]
fn a_request_can_be_lost_or_held_on_either_side_of_acting() {
    let standin = StandIn::start();
    let account = Account::sign_in(&standin, ACCOUNT);
    // The runtimes while the fault holds and after it, and whether an answer comes.
    for (fault, during, after, answered) in [
        (Fault::Hang, 0, 0, false),
        (Fault::HoldBefore, 0, 1, true),
        (Fault::HoldAfter, 2, 2, true),
        (Fault::LoseAnswer, 3, 3, false),
    ] {
        let injected = standin.inject(Route::AssignPost, fault.clone());
        thread::scope(|scope| {
            let request = scope.spawn(|| account.try_post(&assign(after as u32, "NONE")));
            injected.wait_until_hit();
            assert_eq!(standin.assignments().len(), during, "{fault:?}");
            injected.release();
            assert_eq!(request.join().unwrap().is_ok(), answered, "{fault:?}");
        });
        assert_eq!(standin.assignments().len(), after, "{fault:?}");
    }
}

fn connect(standin: &StandIn) -> TcpStream {
    let before = standin.traffic().connections;
    let stream = TcpStream::connect(standin.url().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    eventually("the link has the connection", || standin.traffic().connections > before);
    stream
}

#[test]
fn connections_can_be_stalled_cut_and_refused() {
    let standin = StandIn::start();
    let info = format!("{}/tokeninfo", standin.url());
    let mut stream = connect(&standin);
    assert_eq!(standin.stall_sockets(), 1);
    stream.write_all(b"GET /tokeninfo?stalled=1 HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    assert_eq!(http::get(&info).status, 400, "a new connection works");
    assert_eq!(standin.requests().len(), 1, "the stalled request never arrives");

    standin.cut_sockets();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    standin.refuse_connections(Side::Runtimes);
    assert_eq!(http::get(&info).status, 400);
    standin.refuse_connections(Side::ControlPlane);
    let refused = http::send("GET", &info, &[], None).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
    standin.accept_connections();
    assert_eq!(http::get(&info).status, 400);
}

/// Only lower bounds, which no load can break. The benchmark shows how close the link comes.
#[test]
fn nothing_crosses_the_link_faster_than_it_allows() {
    let standin = StandIn::start();
    let url = format!("{}/tokeninfo", standin.url());
    standin.set_link(Duration::from_millis(100), None);
    let start = Instant::now();
    http::get(&url);
    assert!(start.elapsed() >= Duration::from_millis(200), "one to connect and one to ask");

    standin.set_link(Duration::ZERO, Some(8.0));
    let (body, start) = ("x".repeat(250_000), Instant::now());
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| http::send("POST", &url, &[], Some(&body)).unwrap());
        }
    });
    assert!(start.elapsed() >= Duration::from_millis(500), "two connections share 1 MB/s");
    assert!((500_000..501_000).contains(&standin.traffic().bytes_up));
}

#[test]
fn tls_is_reached_through_the_proxy_by_a_client_that_trusts_it() {
    let standin = StandIn::start_tls("colab.test");
    let world = World::facing(&standin);
    world.set("HTTPS_PROXY", standin.proxy_url());
    let fetch = || {
        let mut command = world.command(python("colab"));
        command.args(["-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1])"]);
        command.arg(format!("{}/tun/m/assignments", standin.url()));
        Program::start(&world, command).finish().stderr
    };
    assert!(fetch().contains("CERTIFICATE_VERIFY_FAILED"));
    world.set("SSL_CERT_FILE", standin.ca_file());
    assert!(fetch().contains("HTTP Error 401"));
    assert!(standin.requests_to(Route::Assignments)[0].proxied);
}
