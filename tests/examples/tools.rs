//! `file_server`'s HTTP port, used by real tools with the settings in `docs/files/http.md`.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use serde_json::Value;

use crate::common::raw::tree;
use crate::common::*;
use crate::files::Site;
use crate::http_store::HttpStore;
use crate::support::*;

const WITH_TOKEN: &str = r#""Token": "secret", "ReadToken": "reader""#;
const PROGRAM: &str = "int main(void) { return 42; }";

/// A program that is killed when this is dropped.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A command in the site's folder, with none of the user's settings or proxies.
fn tool(site: &Site, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(site.path("")).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", site.path(""));
    command
}

/// HAProxy with `ops/haproxy-cache.cfg`, and its address.
fn haproxy(stores: [&HttpStore; 3], port: u16) -> (Background, String) {
    let (mut haproxy, front) =
        (Command::new("/usr/sbin/haproxy"), format!("{}:{port}", own_host()));
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/haproxy-cache.cfg");
    haproxy.args(["-q", "-db", "-f", config]).env("FRONT", &front);
    haproxy.envs(["STORE_1", "STORE_2", "STORE_3"].into_iter().zip(stores.map(|it| &it.addr)));
    let haproxy = Background(haproxy.stdin(Stdio::null()).spawn().unwrap());
    eventually("it listens", || TcpStream::connect(&front).is_ok());
    (haproxy, front)
}

/// Links and runs what a compiler's cache has given, and removes it.
fn check_object(site: &Site) {
    output_of(&mut tool(site, "cc main.o -o main"));
    assert_eq!(Command::new(site.path("main")).status().unwrap().code(), Some(42));
    fs::remove_file(site.path("main.o")).unwrap();
}

#[test]
#[ignore = "needs curl"]
fn curl_stores_resumes_lists_and_removes() {
    let (store, contents) = (HttpStore::start(WITH_TOKEN), pattern(3 << 20));
    let (site, url) = (&store.site, format!("http://{}/builds", store.addr));
    let curl = |words: &str| tool(site, &format!("curl -sS -o out -w %{{http_code}} {words}"));
    let status = |words: &str| output_of(&mut curl(words));
    fs::write(site.path("local"), &contents).unwrap();

    assert_eq!(status(&format!("-T local {url}/a")), "401");
    assert_eq!(status(&format!("-u :reader -T local {url}/a")), "403");
    assert_eq!(status(&format!("-u :secret -T local {url}/a")), "201");
    assert_eq!(status(&format!("-u :secret -H If-None-Match:* -T local {url}/a")), "412");
    let mut chunked = curl(&format!("--oauth2-bearer secret -T - {url}/b"));
    assert_eq!(output_of(chunked.stdin(fs::File::open(site.path("local")).unwrap())), "201");

    fs::write(site.path("out"), &contents[..1_000_001]).unwrap();
    assert_eq!(status(&format!("-u :reader -C - {url}/a")), "206");
    assert!(fs::read(site.path("out")).unwrap() == contents);
    assert_eq!(
        status(&format!("-u :reader --http2-prior-knowledge --etag-save tag {url}/b")),
        "200"
    );
    assert!(fs::read(site.path("out")).unwrap() == contents);
    assert_eq!(status(&format!("-u :reader --etag-compare tag {url}/b")), "304");

    assert_eq!(status(&format!("-u :secret -X DELETE {url}/a")), "204");
    assert_eq!(status(&format!("-u :reader {url}/a")), "404");
    assert_eq!(status(&format!("-u :reader {url}/")), "200");
    let page = fs::read_to_string(site.path("out")).unwrap();
    assert!(page.contains("/builds/b") && !page.contains("/builds/a"), "{page}");
}

#[test]
#[ignore = "needs ccache and cc"]
fn ccache_hits_from_a_second_empty_cache() {
    let store = HttpStore::start(WITH_TOKEN);
    let site = &store.site;
    fs::write(site.path("main.c"), PROGRAM).unwrap();
    for (cache, token, outcome) in
        [("first", "secret", "cache_miss\t1"), ("second", "reader", "remote_storage_hit\t1")]
    {
        let ccache = |words: &str| {
            let remote = format!(
                "http://{}/ccache|bearer-token={token}|connect-timeout=60000|operation-timeout=60000",
                store.addr
            );
            let mut ccache = tool(site, &format!("ccache {words}"));
            output_of(
                ccache.env("CCACHE_DIR", site.path(cache)).env("CCACHE_REMOTE_STORAGE", remote),
            )
        };
        ccache("cc -c main.c -o main.o");
        let stats = ccache("--print-stats");
        for expected in [outcome, "remote_storage_error\t0"] {
            assert!(stats.lines().any(|line| line == expected), "{cache}: {stats}");
        }
        check_object(site);
    }
}

#[test]
#[ignore = "needs cc, and an sccache with WebDAV, which Debian 12's lacks"]
fn sccache_hits_from_a_second_empty_cache() {
    let store = HttpStore::start(WITH_TOKEN);
    compile_twice_with_sccache(&store.addr, 1);
}

#[test]
#[ignore = "needs haproxy, cc, and an sccache with WebDAV"]
fn sccache_hits_through_haproxy() {
    let stores = [(); 3].map(|()| HttpStore::start(WITH_TOKEN));
    let (_haproxy, front) = haproxy(stores.each_ref(), 18091);
    compile_twice_with_sccache(&front, 30);
    let has_a_file = |store: &HttpStore| !tree(&store.site.path("data")).is_empty();
    assert!(stores.iter().all(has_a_file));
}

/// The first time must store each of the programs, and the second must find them all.
fn compile_twice_with_sccache(addr: &str, programs: u64) {
    let (site, sockets) = (&Site::new(""), tempfile::tempdir().unwrap());
    for (cache, token, outcome) in
        [("first", "secret", "/cache_writes"), ("second", "reader", "/cache_hits/counts/C~1C++")]
    {
        let socket = sockets.path().join(cache);
        let sccache = |line: &str| {
            let mut sccache = tool(site, line);
            sccache.env("SCCACHE_DIR", site.path(cache)).env("SCCACHE_SERVER_UDS", &socket);
            sccache.env("SCCACHE_WEBDAV_ENDPOINT", format!("http://{addr}"));
            sccache.env("SCCACHE_WEBDAV_KEY_PREFIX", "sccache").env("SCCACHE_WEBDAV_TOKEN", token);
            sccache
        };
        let foreground = [("SCCACHE_START_SERVER", "1"), ("SCCACHE_NO_DAEMON", "1")];
        let mut server = Background(sccache("sccache").envs(foreground).spawn().unwrap());
        eventually("it listens", || {
            assert_eq!(server.0.try_wait().unwrap(), None);
            std::os::unix::net::UnixStream::connect(&socket).is_ok()
        });
        for number in 0..programs {
            fs::write(site.path("main.c"), format!("int variable{number}; {PROGRAM}")).unwrap();
            output_of(&mut sccache("sccache cc -c main.c -o main.o"));
        }
        // It writes to the store after it has answered.
        eventually(outcome, || {
            let stats = output_of(&mut sccache("sccache --show-stats --stats-format json"));
            let stats: Value = serde_json::from_str(&stats).unwrap();
            assert!(stats["cache_location"].as_str().unwrap().starts_with("webdav"), "{stats}");
            stats["stats"].pointer(outcome).is_some_and(|count| count == programs)
        });
        check_object(site);
    }
}

#[test]
#[ignore = "needs rclone"]
fn rclone_syncs_moves_copies_and_checks_a_tree() {
    let store = HttpStore::start(WITH_TOKEN);
    let site = &store.site;
    let rclone = |words: &str| {
        let mut rclone = tool(site, &format!("rclone --retries 1 --low-level-retries 1 {words}"));
        rclone
            .env("RCLONE_CONFIG_STORE_TYPE", "webdav")
            .env("RCLONE_CONFIG_STORE_VENDOR", "owncloud")
            .env("RCLONE_CONFIG_STORE_BEARER_TOKEN", "secret");
        output_of(rclone.env("RCLONE_CONFIG_STORE_URL", format!("http://{}", store.addr)))
    };
    let files = ["empty", "a/large", "a/b/c d+e%20#?", "a/<é&>'\"", "stale/file"];
    for (name, size) in files.into_iter().zip([0, 2 << 20, 1, 50_000, 9]) {
        fs::create_dir_all(site.path("in").join(name).parent().unwrap()).unwrap();
        fs::write(site.path("in").join(name), pattern(size)).unwrap();
    }
    rclone("sync in store:one/tree");
    fs::remove_dir_all(site.path("in/stale")).unwrap();
    fs::write(site.path("in/empty"), "no longer").unwrap();
    // A change that keeps the size, made a few seconds later.
    let same_size = site.path("in").join(files[2]);
    fs::write(&same_size, "!").unwrap();
    fs::File::open(&same_size).unwrap().set_modified(SystemTime::now() + 3000 * MS).unwrap();
    let inode = || site.path("data/one/tree/a/large").metadata().unwrap().ino();
    let unchanged = inode();
    rclone("sync in store:one/tree");
    eventually("the trees agree", || tree(&site.path("data/one/tree")) == tree(&site.path("in")));
    assert_eq!(fs::read(site.path("data/one/tree").join(files[2])).unwrap(), b"!");
    assert_eq!(inode(), unchanged);

    // Only what stays on the server keeps its mode.
    let large = |folder: &str| site.path(folder).join("a/large");
    fs::set_permissions(large("data/one/tree"), PermissionsExt::from_mode(0o700)).unwrap();
    rclone("move store:one/tree store:two/moved");
    rclone("copy store:two/moved store:copied");
    for folder in ["two/moved", "copied"] {
        rclone(&format!("check --download in store:{folder}"));
        let mode = fs::metadata(large(&format!("data/{folder}"))).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700, "{folder}");
    }
    assert!(!site.path("data/one/tree").exists());
    rclone("purge store:two");
    assert_eq!(rclone("lsf store:"), "copied/\none/\n");
}

#[test]
#[ignore = "needs haproxy and curl"]
fn with_one_of_three_servers_stopped_the_keys_of_the_others_still_hit() {
    const KEYS: usize = 90;
    let [one, two, three] = [(); 3].map(|()| HttpStore::start(WITH_TOKEN));
    let (site, (_haproxy, front)) = (Site::new(""), haproxy([&one, &two, &three], 18090));
    fs::write(site.path("value"), "value").unwrap();
    let statuses = |words: &str| {
        let line = format!(
            "curl -sS -u :secret -o out -w %{{http_code}}\\n {words}http://{front}/c/[1-{KEYS}]"
        );
        Vec::from_iter(output_of(&mut tool(&site, &line)).lines().map(str::to_owned))
    };
    assert_eq!(statuses("-T value "), ["201"; KEYS]);
    assert_eq!(statuses(""), ["200"; KEYS]);
    let shares = [&one, &two, &three].map(|store| tree(&store.site.path("data/c")).len());
    assert!(shares.iter().sum::<usize>() == KEYS && !shares.contains(&0), "{shares:?}");

    let lost = |key| two.site.path(&format!("data/c/{key}")).exists();
    let lost = Vec::from_iter((1..=KEYS).map(lost));
    let either = |if_lost, otherwise| {
        Vec::from_iter(lost.iter().map(|&it| if it { if_lost } else { otherwise }))
    };
    drop(two);
    assert_eq!(statuses(""), either("404", "200"));
    // Once the checks have noticed, each lost key has a new home.
    eventually("the lost keys hit again", || {
        assert!(statuses("-T value ").iter().all(|status| status.starts_with("20")));
        statuses("") == ["200"; KEYS]
    });
    for (key, _) in (1..).zip(&lost).filter(|(_, lost)| !**lost) {
        let has = |store: &HttpStore| store.site.path(&format!("data/c/{key}")).exists();
        assert!(has(&one) != has(&three), "key {key} has moved");
    }
}

#[test]
#[ignore = "needs haproxy and curl"]
fn haproxy_keeps_a_bazel_cache_on_one_server() {
    let stores = [(); 3].map(|()| HttpStore::start(WITH_TOKEN));
    let (site, (_haproxy, front)) = (Site::new(""), haproxy(stores.each_ref(), 18092));
    fs::write(site.path("value"), "value").unwrap();
    let names = format!("http://{front}/bazel/{{ac,cas}}/{}[10-29]", "a".repeat(62));
    output_of(&mut tool(&site, &format!("curl -fsS -u :secret -T value {names}")));
    let mut shares = stores.each_ref().map(|store| tree(&store.site.path("data/bazel")).len());
    shares.sort();
    assert_eq!(shares, [0, 0, 42]);
}

#[test]
#[ignore = "needs curl, and root or sudo"]
fn with_no_token_another_user_is_refused_unless_anyone_is_allowed() {
    let as_nobody = |line: String| {
        let mut command = Command::new("env");
        match rustix::process::geteuid().is_root() {
            true => std::os::unix::process::CommandExt::uid(&mut command, 65534),
            false => command.args(["sudo", "-n", "-u", "nobody"]),
        };
        output_of(command.args(["sh", "-c", &line]).current_dir("/"))
    };
    for (allowed, status, native) in [(false, "403", "DENIED"), (true, "200", "OK")] {
        let store = HttpStore::start(&format!(r#""AllowAnyone": {allowed}"#));
        assert_eq!(store.ask("PUT /key", "", b"key").unwrap(), 201);
        let curl = "curl -q -s --noproxy '*' -m 60";
        let url = format!("http://{}/key", store.addr);
        assert_eq!(as_nobody(format!("{curl} -o /dev/null -w %{{http_code}} {url}")), status);
        // The second header cannot be read, which ends the connection.
        let frames = r#"\0\0\0\024{"operation":"PING"}\0\0\0\002{]"#;
        let answer = as_nobody(format!(
            "printf '{frames}' | {curl} telnet://{} | tr -cd A-Z",
            store.server.addr
        ));
        assert!(answer.starts_with(native), "{answer}");
    }
}
