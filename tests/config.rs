//! Config files as people save them.

use overspill::config::Config;
use overspill::server::Mode;

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.json");
    std::fs::write(&path, bytes).unwrap();
    Config::load(path).map_err(|error| error.to_string())
}

#[test]
fn every_spelling_gives_the_same_settings() {
    let clean = r#"{"Port": 7000, "servers": [{"use_netpoll_mode": false}]}"#;
    let expected = load(clean).unwrap();
    assert_eq!(
        (expected.mode(), &*expected.listen_addr()),
        (Mode::ThreadPerConnection, "127.0.0.1:7000")
    );

    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let spellings: [Vec<u8>; 6] = [
        "{\r\n \"Port\": 7000, // 端口\r\n \"servers\": [{ \"use_netpoll_mode\": false, },], /* end */\r\n}".into(),
        b"{\"Port\": 7000, // caf\xe9\n \"use_netpoll_mode\": false}".into(),
        r#"{"PORT": "7000", "Servers": [{"Use_Netpoll_Mode": "False"}], "host": ""}"#.into(),
        r#"{"Port": " 7000.0 ", "use_netpoll_mode": false, "servers": null, "Host": null}"#.into(),
        format!("\u{feff}{clean}").into(),
        utf16,
    ];
    spellings.iter().for_each(|bytes| assert_eq!(load(bytes).unwrap(), expected));
}

#[test]
fn absent_empty_and_zero_mean_the_default() {
    for text in ["{}", r#"{"Port": 0, "Host": "", "servers": [{}]}"#, r#"{"Port": ""}"#] {
        let config = load(text).unwrap();
        assert_eq!((config.mode(), &*config.listen_addr()), (Mode::Reactor, "127.0.0.1:9999"));
    }
    assert_eq!(load(r#"{"Host": "::1"}"#).unwrap().listen_addr(), "[::1]:9999");
}

#[test]
fn an_error_names_the_file_and_the_cause() {
    for (text, cause) in [
        (r#"{"Prot": 1}"#, r#""Prot" is not a known key"#),
        (r#"{"servers": [{"netpoll": true}]}"#, r#""netpoll" is not a known key"#),
        (r#"{"Port": 70000}"#, r#""Port" must be a whole number, up to 65535, not 70000"#),
        (r#"{"use_netpoll_mode": "maybe"}"#, r#"must be true or false, not "maybe""#),
        (r#"{"servers": {}}"#, "must be a list of objects"),
        (r#"{"Port": 1, "port": 2}"#, r#""port" is given twice"#),
        (r#"{"use_netpoll_mode": true, "servers": [{"use_netpoll_mode": false}]}"#, "disagrees"),
        ("{\n// fine\n\"Port\" 1}", "line 3"),
        ("[]", "an object of settings"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains("config.json: ") && error.contains(cause), "{text}: {error}");
    }
    assert!(Config::load("absent.json").unwrap_err().to_string().starts_with("absent.json: "));
}

#[cfg(feature = "files")]
#[test]
fn the_file_services_keys_give_its_settings() {
    let describe = |text: &str| load(text).unwrap().describe_file_server();
    for (text, lines) in [
        (
            include_str!("configs/file-server-commented.json"),
            "PageSize: 4096\nUserPoolIoSched: G\nIoThreads: 16\nWaitingQueueLen: 1000000\n",
        ),
        (
            include_str!("configs/file-client.json"),
            "DataDir: data\nuse_netpoll_mode: true\nPageSize: 4096\nUserPoolIoSched: none\n",
        ),
        (include_str!("configs/file-client.json"), "LogDir: logs\nLogCountPerFile: 2000000\n"),
        (include_str!("configs/mode-switch.json"), "use_netpoll_mode: false\n"),
        (
            r#"{"iothreads": 0, "PriorIoThreads": ""}"#,
            "UserPoolIoSched: C\nIoThreads: 16\nPriorIoThreads: 1\n",
        ),
        (r#"{"UserPoolIoSched": "c", "PriorIoThreads": "0"}"#, "PriorIoThreads: 0\n"),
        (r#"{"SyncWrites": "", "MaxFileSize": 0}"#, "SyncWrites: true\nMaxFileSize: 68719476736\n"),
    ] {
        assert!(describe(text).contains(lines), "{}", describe(text));
    }
    assert_eq!(load(r#"{"UserPoolIoSched": 7}"#).unwrap().warnings().len(), 1);
    assert_eq!(load(r#"{"Host": "0.0.0.0"}"#).unwrap().server_addr(), "127.0.0.1:9999");
}

#[cfg(feature = "files")]
#[test]
fn sizes_and_ages_are_read_as_people_write_them() {
    let describe = |key: &str, value: &str| {
        load(format!(r#"{{"{key}": {value}}}"#)).map(|config| config.describe_file_server())
    };
    for (key, values, meaning) in [
        ("MaxStoreSize", &["0", "null", r#""""#, r#""0 GB""#][..], "none"),
        ("MaxStoreSize", &["1500000000", "1.5e9", r#""1.5 GB""#, r#""1500mb""#], "1500000000"),
        ("MaxStoreSize", &[r#""2 GiB""#, r#""2G""#, r#""2Gi""#, "2147483648.0"], "2147483648"),
        ("MaxAge", &["0", "null", r#""0d""#], "none"),
        ("MaxAge", &["5400", r#""5400""#, r#""90m""#, r#""1h 30m""#, r#""1.5 hours""#], "5400"),
    ] {
        for value in values {
            let described = describe(key, value).unwrap();
            assert!(described.contains(&format!("{key}: {meaning}\n")), "{value}: {described}");
        }
    }
    for (key, values) in [
        ("MaxStoreSize", ["-1", "0.5", "true", r#""1,5 GB""#, r#""80%""#, r#""99999 PB""#]),
        ("MaxAge", ["-1", "1e99", "true", r#""6M""#, r#""1h 30""#, r#""2024-01-02""#]),
    ] {
        for value in values {
            let error = describe(key, value).unwrap_err();
            assert!(error.contains(key) && error.contains(value), "{error}");
        }
    }
}

#[test]
fn a_token_is_never_repeated() {
    assert!(load(b"{\"Token\": \"caf\xe9\"}").unwrap_err().contains("not UTF-8"));
    assert!(!load(r#"{"servers": {"Token": "123456"}}"#).unwrap_err().contains("123456"));
    assert!(!load(r#"{"Token": 123456}"#).unwrap_err().contains("123456"));
    assert!(!format!("{:?}", load(r#"{"Token": "123456"}"#).unwrap()).contains("123456"));
}
