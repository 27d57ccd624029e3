//! Names that must work, and names that must not.

use std::fs;
use std::os::unix::fs::symlink;

use overspill::files::{Client, Encoding};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

#[test]
fn ordinary_names_are_stored_and_returned_as_they_are() {
    let (long, deep) = ("n".repeat(255), vec!["d"; 128].join("/"));
    for encoding in [Encoding::Protobuf, Encoding::Json] {
        let store = Store::new();
        store.run(Client::builder().encoding(encoding), async |client| {
            for name in [
                " a b ",
                "café",
                "cafe\u{301}",
                "文件/夹",
                &long,
                &deep,
                "..a",
                "a\n\"\\{",
                ".hidden",
            ] {
                client.upload(name).bytes(name).await?;
                assert_eq!(fs::read(store.data.join(name))?, name.as_bytes());
                assert_eq!(client.download(name).bytes().await?, name.as_bytes());
                assert_eq!(client.stat(name).await?.size(), name.len() as u64);
            }
            assert_eq!(client.list("文件/").next_entry().await?.unwrap().name(), "夹");
            Ok(())
        });
    }
}

#[test]
fn nothing_leads_out_of_the_folder_or_to_a_special_file() {
    let store = Store::new();
    let (data, outside) = (&store.data, store.data.parent().unwrap());
    fs::write(outside.join("secret"), "secret")
        .and(fs::write(data.join("plain"), "plain"))
        .unwrap();
    symlink("../secret", data.join("link")).and(symlink("..", data.join("up"))).unwrap();
    symlink(outside.join("new"), data.join("dangling")).unwrap();
    mkfifoat(CWD, data.join("fifo"), Mode::RWXU).unwrap();
    let (before, mut raw) = (tree(outside), store.raw());

    let absolute = outside.join("secret").display().to_string();
    let (long, deep) = ("n".repeat(256), vec!["d"; 129].join("/"));
    let invalid =
        ["../secret", "a/../../secret", &absolute, "a\0b", ".overspill-tmp-1", &long, &deep];
    let denied = ["link", "up/secret", "up/new/file", "dangling", "fifo"];
    for (names, status) in [(&invalid[..], "INVALID"), (&denied, "DENIED")] {
        for name in names {
            for bytes in [
                upload(name, 1, b"x"),
                request("DOWNLOAD", name),
                request("STAT", name),
                request("DELETE", name),
            ] {
                let message = raw.send(&bytes).expect(status)["message"].to_string();
                assert!(!message.contains(outside.to_str().unwrap()), "{message}");
            }
        }
    }
    for name in ["", ".", "new/", "plain/beneath"] {
        raw.send(&upload(name, 1, b"x")).expect("INVALID");
    }
    raw.send(&request("DELETE", "")).expect("INVALID");
    raw.send(&request("DOWNLOAD", "")).expect("INVALID");
    raw.send(&request("DOWNLOAD", "plain/beneath")).expect("NOT_FOUND");
    raw.send(&request("LIST", "up")).expect("DENIED");
    let listed = raw.send(&request("LIST", "")).expect("OK");
    assert!(listed["entries"][0]["name"] == "plain" && listed["entries"][1].is_null(), "{listed}");
    assert_eq!(
        (tree(outside), fs::read(outside.join("secret")).unwrap()),
        (before, b"secret".into())
    );
}

#[test]
fn a_link_that_stays_inside_is_followed() {
    let store = Store::new();
    let mut raw = store.raw();
    raw.send(&upload("v1/f", 3, b"abc")).expect("OK");
    symlink("v1", store.data.join("latest")).unwrap();
    assert_eq!(raw.send(&request("DOWNLOAD", "latest/f")).expect_body(), b"abc");
    assert_eq!(raw.send(&request("LIST", "")).expect("OK")["entries"][0]["directory"], true);
    raw.send(&request("DELETE", "latest")).expect("OK");
    assert_eq!(tree(&store.data).len(), 2);
}

#[test]
#[ignore = "writes 4 GiB"]
fn a_file_over_4_gib_is_stored_and_returned() {
    use std::io::Read;
    let (block, blocks) = (pattern((1 << 20) + 1), 4100);
    let store = Store::with(
        overspill::files::Service::builder().sync_writes(false),
        overspill::server::Server::builder(),
    );
    let (mut raw, mut received) = (store.raw(), block.clone());
    raw.send(&upload("big", block.len() * blocks, b""));
    (0..blocks).for_each(|_| _ = raw.send(&block));
    raw.expect("OK");
    assert_eq!(
        raw.send(&request("DOWNLOAD", "big")).expect("OK")["size"],
        (block.len() * blocks).to_string()
    );
    for _ in 0..blocks {
        raw.0.read_exact(&mut received).unwrap();
        assert!(received == block);
    }
}
