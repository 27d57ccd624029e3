//! What operators use: the profile's page and downloads, the alerts and the dashboard, each in its real tool.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::{fs, thread};

use overspill::metrics::Metrics;
use overspill::runtime::Stall;
use overspill::tokio::Runtime;

use crate::common::*;
use crate::{start, workers};

const OPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops");
/// It would end a cell, a frame's name or a script, and then change the page's title.
const HOSTILE: &str = "#a;]]></td></title></text><script>document.title='taken'</script> 1\nb";

/// An axum app on guarded tokio, in which one job hangs with a lock and another waits for that.
struct Outage {
    runtime: Runtime,
    reports: Mutex<mpsc::Receiver<Stall>>,
    address: SocketAddr,
    database: Gate,
}

impl Outage {
    fn begin() -> Self {
        let ((runtime, reports), database) = (start(workers(2)), Gate::default());
        let metrics = Metrics::new(runtime.overspill()).with_profile_at("/stalls");
        let app = axum::Router::new().fallback_service(metrics.with_blocked_threads_at("/blocked"));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async { axum::serve(listener, app).await });
        let lock = &*Box::leak(Box::new(Mutex::new(())));
        for (name, is_waiter) in [(HOSTILE, false), ("waiter", true)] {
            let gate = database.clone();
            runtime.spawn(overspill::bulkhead(name, async move { planted(lock, &gate) }));
            eventually("its line is known", || {
                let culprits = runtime.overspill().culprits();
                let named = culprits.iter().filter(|it| it.task().unwrap().label() == Some(name));
                named.flat_map(|it| it.lines()).any(|it| it.is_waiter() == is_waiter)
            });
        }
        Self { runtime, reports: reports.into(), address, database }
    }

    fn get(&self, path: &str) -> Vec<u8> {
        let (mut client, mut response) = (TcpStream::connect(self.address).unwrap(), Vec::new());
        write!(client, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        client.read_to_end(&mut response).unwrap();
        assert!(response.starts_with(b"HTTP/1.0 200 "), "{}", response.escape_ascii());
        response.split_off(response.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4)
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8(self.get(path)).unwrap()
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.database.open();
    }
}

#[inline(never)]
fn planted(lock: &Mutex<()>, database: &Gate) {
    let _held = lock.lock();
    database.wait();
}

#[test]
fn a_name_stays_one_frame_of_one_folded_stack() {
    let folded = Outage::begin().text("/stalls/folded");
    let line =
        folded.lines().find(|it| it.contains("taken") && it.contains("planted")).expect(&folded);
    let (stack, time) = line.rsplit_once(' ').unwrap();
    assert!(stack.split(';').next().unwrap().ends_with(r"</script> 1\nb"), "{line}");
    assert!(!stack.starts_with('#') && time.parse::<u64>().unwrap() > 0, "{line}");
}

#[test]
fn neither_the_pages_nor_tokios_wait_for_events_is_ever_blamed() {
    let outage = Outage::begin();
    thread::scope(|scope| {
        for path in ["/blocked", "/stalls", "/stalls/profile.pb.gz"] {
            let outage = &outage;
            scope.spawn(move || (0..20).for_each(|_| drop(outage.get(path))));
        }
    });
    // Each of these stalls ends just before its worker goes to sleep.
    for _ in 0..100 {
        finish(outage.runtime.handle().spawn(async { thread::sleep(2 * MS) })).unwrap();
    }
    assert!(outage.text("/blocked").contains("planted"));
    let reports: String =
        outage.reports.lock().unwrap().try_iter().map(|it| format!("{:?}", it.frames())).collect();
    for text in [outage.text("/stalls/folded"), reports] {
        assert!(!text.contains("epoll") && !text.contains("describe_blocked"), "{text}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_draws_the_page_and_runs_no_name() {
    let (outage, folder) = (Outage::begin(), tempfile::tempdir().unwrap());
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--disable-gpu", "--disable-background-networking"]);
    browser.args(["--disable-component-update", "--no-first-run", "--no-proxy-server"]);
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}", folder.path().display()));
    let page =
        output_of(browser.args(["--dump-dom", &format!("http://{}/stalls", outage.address)]));
    assert!(page.contains("<title>Stalls</title>"), "{page}");
    assert_eq!(page.matches("<script").count(), 1, "{page}");
    assert!(page.contains("2 thread(s) blocked") && page.contains("<td>waiter</td>"), "{page}");
    // The graph's script takes the fixed width off once it has laid the frames out.
    let svg = page.split_once("<svg").unwrap().1;
    assert!(!svg.split_once('>').unwrap().0.contains(" width="), "{svg}");
    assert!(svg.contains("planted") && svg.contains("&lt;script&gt;"), "{svg}");
}

#[test]
#[ignore = "needs Go"]
fn pprof_reads_the_profile_with_its_labels() {
    let (outage, file) = (Outage::begin(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, outage.get("/stalls/profile.pb.gz")).unwrap();
    let top = ["tool", "pprof", "-top", "-tagfocus=bulkhead=waiter"];
    let top = output_of(Command::new("go").args(top).arg(file.path()));
    assert!(top.contains("Type: stalled") && top.contains("operators::planted"), "{top}");
    assert!(top.contains("[waiting for a lock in futex]") && !top.contains("taken"), "{top}");
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should() {
    output_of(Command::new("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(OPS));
}

#[test]
#[ignore = "needs Prometheus"]
fn each_query_of_the_dashboard_and_the_alerts_finds_real_metrics() {
    let (outage, folder) = (Outage::begin(), tempfile::tempdir().unwrap());
    let metrics = outage.text("/metrics");
    let alerts = fs::read_to_string(format!("{OPS}/alerts.yml")).unwrap();
    let words = alerts.split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("overspill_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }

    let config = format!(
        "scrape_configs: [{{ job_name: app, scrape_interval: 200ms, static_configs: [targets: ['{}']] }}]",
        outage.address
    );
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server = Command::new("prometheus");
    server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&folder);
    server.arg(format!("--web.listen-address={address}")).stderr(Stdio::null());
    let _server = Killed(server.spawn().unwrap());

    let dashboard = fs::read_to_string(format!("{OPS}/dashboard.json")).unwrap();
    let dashboard: serde_json::Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap();
        let query = query.replace("$instance", ".*").replace("$__rate_interval", "1m");
        let legend = target["legendFormat"].as_str().unwrap().split("{{").nth(1);
        let label = legend.map_or("", |legend| legend.split("}}").next().unwrap());
        eventually(&format!("{query} has a series with `{label}`"), || {
            let mut ask = Command::new("promtool");
            let answer = ask.args(["query", "instant", &format!("http://{address}"), &query]);
            let answer = String::from_utf8(answer.output().unwrap().stdout).unwrap();
            answer.contains(" => ") && answer.contains(label)
        });
    }
}
