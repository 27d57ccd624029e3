//! The `http` example, with real clients and behind a real balancer.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::common::*;
use crate::support::*;

fn get(http: &Running, path: &str) -> String {
    http.exchange(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
}

fn curl(words: &str) -> String {
    output_of(
        Command::new("curl").args(["-sS", "--noproxy", "*", "-m", "30"]).args(words.split(' ')),
    )
}

#[test]
fn its_routes_answer_and_a_signal_lets_a_blocked_one_finish() {
    let mut http = Running::start("http", "--workers 1");
    assert!(
        http.exchange(b"POST /reverse HTTP/1.0\r\nContent-Length: 3\r\n\r\nabc")
            .ends_with("\r\n\r\ncba")
    );
    for path in ["/block", "/block?ms=-1", "/block?ms=60001", "/ws"] {
        assert!(get(&http, path).starts_with("HTTP/1.0 400"), "{path}");
    }
    let blocked = http.send(b"GET /block?ms=500 HTTP/1.1\r\n\r\n");
    assert!(get(&http, "/").ends_with("hello\n"));
    http.stop(Signal::INT);
    assert!(io::read_to_string(blocked).unwrap().ends_with("blocked for 500 ms\n"));
}

#[test]
fn two_thousand_requests_that_block_leave_another_route_answering() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let http = Running::start("http", "--workers 2");
    let mut waiting =
        Vec::from_iter((0..2000).map(|_| http.send(b"GET /block?ms=60000 HTTP/1.1\r\n\r\n")));
    waiting.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    eventually("all past the limit are shed", || {
        let mut head = [0; 12];
        waiting.retain(|mut stream| stream.read(&mut head).is_err() || &head != b"HTTP/1.1 503");
        assert!(get(&http, "/").ends_with("hello\n"));
        waiting.len() == 256
    });
    // Shedding is the route's work too, so until they expire it may have had more of its share.
    eventually("only the blocked requests keep threads", || http.status("Threads") < 256 + 16);
}

#[test]
#[ignore = "needs curl, wrk and h2load"]
fn real_clients_get_only_successes() {
    let http = Running::start("http", "");
    let url = format!("http://{}/", http.addr);
    assert_eq!(curl(&format!("-w %{{http_version}} {url}")), "hello\n1.1");
    assert_eq!(
        curl(&format!("-w %{{http_version}} --http2-prior-knowledge -d abc {url}reverse")),
        "cba2"
    );
    let report =
        output_of(Command::new("wrk").args(["-t1", "-c50", "-d1s", "--timeout", "30s", &url]));
    assert!(
        report.contains("Requests/sec")
            && !report.contains("errors")
            && !report.contains("Non-2xx"),
        "{report}"
    );
    let report = output_of(Command::new("h2load").args(["-n2000", "-c4", "-m50", &url]));
    assert!(report.contains("2000 succeeded") && report.contains("2000 2xx"), "{report}");
}

#[test]
#[ignore = "needs Python's websockets"]
fn pythons_websockets_get_their_echo() {
    let http = Running::start("http", "");
    assert_eq!(output_of(python("websocket.py").arg(format!("ws://{}/ws", http.addr))), "ok\n");
}

#[cfg(feature = "metrics")]
#[test]
fn a_blocked_request_is_on_the_page_and_in_the_metrics_by_line() {
    let http = Running::start("http", "--workers 1");
    let mut blocked = TcpStream::connect(&http.addr).unwrap();
    blocked.write_all(b"GET /block?ms=60000 HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    eventually("the page shows it", || {
        let page = get(&http, "/blocked");
        page.contains("1 of GET /block, the oldest for ") && page.contains("<- your code")
    });
    eventually("the profile has it", || get(&http, "/stalls/folded").contains("\nGET /block;"));
    assert!(get(&http, "/stalls").contains("<td>GET /block</td>"));
    eventually("its line is counted", || {
        let page = get(&http, "/metrics");
        let mut lines = page.lines().filter(|it| it.starts_with("overspill_line_stalls_total{"));
        lines.any(|it| it.contains("app::block") && it.ends_with("label=\"GET /block\"} 1"))
    });
}

#[cfg(all(feature = "metrics", feature = "config", feature = "files"))]
#[test]
#[ignore = "needs Python's prometheus_client"]
fn the_official_parser_reads_both_servers_metrics() {
    let samples = |url: String| output_of(python("metrics.py").arg(curl(&url)));
    let http = Running::start("http", "--workers 1");
    get(&http, "/block?ms=300");
    let found = samples(format!("http://{}/metrics", http.addr));
    for sample in [
        "overspill_task_stalls_total HTTP connection GET /block 1.0\n",
        "overspill_pool_capacity reverse 100.0\n",
    ] {
        assert!(found.contains(sample), "{found}");
    }

    let site = crate::files::Site::new(&format!(
        r#"{{"MetricsHost": "{}", "MetricsPort": 19100}}"#,
        own_host()
    ));
    let server = site.start();
    output_of(&mut site.client(&server, "upload 1 3 10"));
    let found = samples(format!("http://{}:19100/metrics", own_host()));
    for sample in [
        "overspill_files_uploaded_bytes_total files 30.0\n",
        "overspill_pool_capacity files disk 16.0\n",
    ] {
        assert!(found.contains(sample), "{found}");
    }
}

/// Makes requests on one connection for as long as `go_on` says so.
fn load(front: &str, request: &str, answer: &str, go_on: impl Fn() -> bool) -> io::Result<()> {
    let mut stream = TcpStream::connect(front)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    while go_on() {
        stream.write_all(request.as_bytes())?;
        let (mut response, mut buf) = (String::new(), [0; 512]);
        while !response.ends_with(answer) {
            let len = stream.read(&mut buf)?;
            response += str::from_utf8(&buf[..len]).unwrap();
            if len == 0 || !response.starts_with("HTTP/1.1 200") {
                return Err(io::Error::other(format!("{request:?} got {response:?}")));
            }
        }
    }
    Ok(())
}

/// How many sockets it has beside the two of its signal pipe and its listener.
fn connections(app: &Running) -> usize {
    let links = std::fs::read_dir(format!("/proc/{}/fd", app.child.id())).unwrap().flatten();
    let targets = links.filter_map(|link| std::fs::read_link(link.path()).ok());
    let sockets: std::collections::HashSet<_> =
        targets.filter(|it| it.to_string_lossy().starts_with("socket:")).collect();
    sockets.len().saturating_sub(3)
}

/// HAProxy, with the config that is shipped.
fn balancer([front, one, two]: [&str; 3], admin: &std::path::Path) -> Killed {
    let mut haproxy = Command::new("/usr/sbin/haproxy");
    haproxy.args(["-q", "-db", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/haproxy.cfg")]);
    haproxy.envs([("FRONT", front), ("APP_1", one), ("APP_2", two)]).env("ADMIN", admin);
    let haproxy = Killed(haproxy.spawn().unwrap());
    eventually("it listens", || TcpStream::connect(front).is_ok());
    haproxy
}

#[test]
#[ignore = "needs haproxy"]
fn haproxy_keeps_a_process_whose_health_route_takes_longer_than_the_pause_between_checks() {
    let runtime = runtime(1);
    let slow = axum::routing::get(async || (thread::sleep(250 * MS), "well\n").1);
    let listener = runtime.block_on(overspill::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let app = listener.local_addr().unwrap().to_string();
    let serving = overspill::http::serve(listener, axum::Router::new().route("/", slow));
    runtime.spawn(serving.into_future());
    let (front, folder) = (format!("{}:18083", own_host()), tempfile::tempdir().unwrap());
    let _haproxy = balancer([&front, &app, &app], &folder.path().join("admin"));
    // Long enough for each of the two to fail its checks.
    let sent = AtomicUsize::new(0);
    load(&front, "GET / HTTP/1.1\r\nHost: x\r\n\r\n", "well\n", || sent.fetch_add(1, SeqCst) < 6)
        .unwrap();
}

#[test]
#[ignore = "needs haproxy"]
fn behind_haproxy_two_processes_restart_in_turn_and_no_request_fails() {
    let [front, one, two] = [18080, 18081, 18082].map(|port| format!("{}:{port}", own_host()));
    let start = |addr: &String| {
        Running::of(
            example("http").args(["--listen", addr, "--workers", "1"]).stderr(Stdio::null()),
        )
    };
    let mut apps = [&one, &two].map(start);
    let folder = tempfile::tempdir().unwrap();
    let set_state = |app: usize, state: &str| {
        let mut admin =
            std::os::unix::net::UnixStream::connect(folder.path().join("admin")).unwrap();
        admin
            .write_all(format!("set server apps/app{} state {state}\n", app + 1).as_bytes())
            .unwrap();
        assert_eq!(io::read_to_string(admin).unwrap().trim(), "");
    };
    let _haproxy = balancer([&front, &one, &two], &folder.path().join("admin"));

    let (done, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
    let kinds = [
        ("GET / HTTP/1.1\r\nHost: x\r\n\r\n", "hello\n"),
        ("GET /block?ms=20 HTTP/1.1\r\nHost: x\r\n\r\n", "20 ms\n"),
        ("POST /reverse HTTP/1.1\r\nHost: x\r\nContent-Length: 3\r\n\r\nabc", "cba"),
    ];
    thread::scope(|scope| {
        let go_on = || (sent.fetch_add(1, SeqCst), !done.load(SeqCst)).1;
        let front = &front;
        let clients = Vec::from_iter(
            kinds
                .repeat(4)
                .into_iter()
                .map(|(request, answer)| scope.spawn(move || load(front, request, answer, go_on))),
        );
        let restarts = scope.spawn(|| {
            for turn in 0..6 {
                let (app, before) = (&mut apps[turn % 2], sent.load(SeqCst));
                eventually("the load flows", || sent.load(SeqCst) > before + 200);
                set_state(turn % 2, "maint");
                app.stop(Signal::TERM);
                *app = start(&app.addr);
                set_state(turn % 2, "ready");
                // More than health checks would bring: the balancer trusts it again.
                eventually("it is back in use", || connections(app) >= 3);
            }
        });
        let restarted = restarts.join();
        done.store(true, SeqCst);
        clients.into_iter().for_each(|client| client.join().unwrap().unwrap());
        restarted.unwrap();
    });
}
