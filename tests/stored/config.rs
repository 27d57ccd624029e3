//! The stored config files.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use overspill::config::Config;

use crate::common::certs::Certs;
use crate::common::output_of;
use crate::common::raw::tree;
use crate::data::{new_site, restore_data_2};
use crate::fixture;
use crate::support::*;

/// Keys that `docs/config.md` has and `config-2.json` lacks, as members of a JSON object.
const NEWER_KEYS: &str = r#""MaxConnections": 100, "AllowAnyone": false,"#;

#[test]
fn config_1_means_what_it_did() {
    let config = Config::load(fixture("config-1.json")).unwrap();
    assert_eq!(config.http_port(), None);
    assert_settings(&config, ["MaxStoreSize: none", "MaxAge: none"]);
}

#[test]
fn config_2_means_what_it_did() {
    let config = Config::load(fixture("config-2.json")).unwrap();
    assert_eq!(config.http_port(), Some(7080));
    assert_settings(&config, ["MaxStoreSize: 1073741824", "MaxAge: 3153600000"]);
}

/// Checks the settings that the two files share, and the lines that describe the `bound`.
#[track_caller]
fn assert_settings(config: &Config, bound: [&str; 2]) {
    assert_eq!(config.listen_addr(), "localhost:7000");
    assert_eq!(config.metrics_addr().unwrap(), "localhost:19101");
    assert_eq!((config.max_open_files(), config.warnings().len()), (Some(1024), 0));
    let described = config.describe_file_server();
    let shared = [
        "DataDir: store",
        "use_netpoll_mode: false",
        "PageSize: 8192",
        "UserPoolIoSched: C",
        "IoThreads: 3",
        "PriorIoThreads: 2",
        "SetCpuAffinity: true",
        "WaitingQueueLen: 100",
        "SyncWrites: false",
        "MaxFileSize: 1048576",
        "Token: set",
        "ReadToken: set",
        "TlsCert: cert.pem",
        "LogDir: log",
        "LogCountPerFile: 500",
    ];
    for line in shared.into_iter().chain(bound) {
        assert!(described.lines().any(|it| it == line), "no {line:?} in {described}");
    }
}

/// `.ci/run` repeats this with the programs that the documented command installs.
#[test]
fn both_programs_take_every_documented_key_and_the_log_is_plain() {
    // Below the ports that the system gives out, and not the one of another run.
    let http_port = 20_000 + std::process::id() % 10_000;
    let config = fs::read_to_string(fixture("config-2.json"))
        .unwrap()
        .replacen('{', &format!("{{{NEWER_KEYS}"), 1)
        .replace(r#""HttpPort": 7080"#, &format!(r#""HttpPort": {http_port}"#))
        .replace(r#""MetricsHost": "localhost""#, &format!(r#""MetricsHost": "{}""#, own_host()));
    let rows = include_str!("../../docs/config.md").lines().filter(|row| row.starts_with("| `"));
    let keys = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let keys = Vec::from_iter(keys);
    assert!(keys.len() >= 24, "{keys:?}");
    for key in keys {
        assert!(config.contains(&format!("\"{key}\"")), "add {key} to NEWER_KEYS");
    }

    let certs = Certs::new();
    let folder = new_site();
    let site = folder.path();
    for name in ["ca", "cert", "key"] {
        fs::copy(certs.path(name), site.join(format!("{name}.pem"))).unwrap();
    }
    fs::write(site.join("config.json"), config).unwrap();
    restore_data_2(&site.join("store"));
    let program = |name, flag, addr: &str| {
        let mut command = example(name);
        command.args([flag, addr]).current_dir(site);
        command.env_remove("OVERSPILL_TOKEN").env_remove("OVERSPILL_LOG").env_remove("NO_COLOR");
        command
    };
    let mut server = Running::of(&mut program("file_server", "--listen", "127.0.0.1:0"));
    output_of(program("file_client", "--server", &server.addr).args(["rm", "builds/1/tool"]));
    assert!(!site.join("store/builds/1/tool").exists());

    let mut scrape = TcpStream::connect((own_host(), 19101)).unwrap();
    scrape.set_read_timeout(Some(crate::common::PATIENCE)).unwrap();
    scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(scrape).unwrap().contains("overspill_files_"));

    assert!(server.details().contains(&format!("HTTP: https://127.0.0.1:{http_port}/")));
    let log = fs::read_to_string(site.join("log").join(&tree(&site.join("log"))[0])).unwrap();
    assert!(log.contains(r#"DELETE "builds/1/tool""#) && !log.contains('\x1b'), "{log:?}");
}
