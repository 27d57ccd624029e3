//! The crate's own client.

mod integrity;
mod resume;

use std::io::{ErrorKind, Write};
use std::{fs, thread};

use overspill::files::{Client, Service};
use overspill::server::Server;
use serde_json::json;

use crate::support::*;

#[track_caller]
fn round_trip(store: &Store, options: overspill::files::ClientBuilder) {
    let (local, contents) = (store.data.with_file_name("local"), pattern(3_000_000));
    store.run(options, async |client| {
        fs::write(&local, &contents)?;
        let mut reports = Vec::new();
        client
            .upload("f")
            .on_progress(|done, total| reports.push((done, total)))
            .file(&local)
            .await?;
        assert!(
            reports.is_sorted()
                && reports.len() > 2
                && reports.ends_with(&[(3_000_000, 3_000_000)])
        );
        fs::write(&local, "replace me")?;
        assert_eq!(client.download("f").file(&local).await?, client.stat("f").await?.size());
        assert!(fs::read(&local)? == contents);
        assert_eq!(client.download("f").range(5..=9).bytes().await?, contents[5..=9]);
        client.upload("empty").bytes("").await?;
        client.download("empty").file(&local).await?;
        assert_eq!(fs::read(&local)?, b"");
        assert_eq!(client.stat("absent").await.unwrap_err().kind(), ErrorKind::NotFound);
        client.delete("f").await.and(client.ping().await)
    });
    assert_eq!(store.server.stats().accepted, 1);
}

#[test]
fn files_stream_both_ways_on_one_connection() {
    in_every_setup(|service, server| round_trip(&Store::with(service, server), Client::builder()));
}

#[cfg(feature = "tls")]
#[test]
fn files_stream_under_tls_and_a_mismatch_says_so() {
    let certs = certs::Certs::new();
    in_every_setup(|service, server| {
        let store = Store::with(service.token("t"), server.tls(certs.acceptor()));
        round_trip(&store, Client::builder().token("t").tls(certs.connector()));
        let error =
            store.run(Client::builder(), async |client| Ok(client.ping().await.unwrap_err()));
        assert!(error.to_string().contains("use TLS"), "{error}");
    });
}

#[test]
fn it_works_over_a_unix_socket() {
    let store = Store::new();
    let path = tempfile::tempdir().map(|folder| (folder.path().join("socket"), folder)).unwrap();
    store.service.serve(&store.runtime, Server::builder().bind_unix(&path.0).unwrap()).unwrap();
    let ping =
        async { Client::builder().build(format!("unix:{}", path.0.display()))?.ping().await };
    store.runtime.block_on(ping).unwrap();
}

#[test]
fn a_large_upload_that_is_refused_shows_the_real_reason() {
    in_every_setup(|service, server| {
        let store = Store::with(service.max_file_size(12 << 20).token("w").read_token("r"), server);
        let body = vec![0; (12 << 20) + 1];
        for (token, name, skip, kind, cause) in [
            ("w", "f", 0, ErrorKind::FileTooLarge, "may have 12582912"),
            ("w", "../f", 1, ErrorKind::InvalidInput, "must be relative"),
            ("r", "f", 1, ErrorKind::PermissionDenied, "cannot upload or delete"),
            ("x", "f", 1, ErrorKind::PermissionDenied, "token is wrong"),
        ] {
            let upload = async |client: Client| {
                Ok(client.upload(name).bytes(&body[skip..]).await.unwrap_err())
            };
            let error = store.run(Client::builder().token(token), upload);
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        }
        store.run(Client::builder().token("w"), async |client| {
            client.upload("f").bytes(&body[1..]).await
        });
    });
}

#[test]
fn ranges_of_two_versions_are_not_spliced_and_a_name_is_not_taken_twice() {
    Store::new().run(Client::builder(), async |client| {
        client.upload("f").if_absent().bytes("one").await?;
        let taken = client.upload("f").if_absent().bytes("two").await;
        assert_eq!(taken.unwrap_err().kind(), ErrorKind::AlreadyExists);
        let version = client.stat("f").await?.version();
        assert_eq!(client.download("f").if_version(version).range(1..).bytes().await?, b"ne");
        client.upload("f").bytes("two").await?;
        let stale = client.download("f").if_version(version).bytes().await;
        assert_eq!(stale.unwrap_err().kind(), ErrorKind::StaleNetworkFileHandle);
        Ok(())
    });
}

#[test]
fn a_response_may_take_every_form_of_the_json_mapping() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let mut raw = Raw(listener.accept().unwrap().0);
        raw.try_response().unwrap();
        let entry =
            json!({"name": "7.0", "size": 7.0, "directory": null, "modified_unix_ms": "-1e3"});
        raw.send(&frame(
            json!({"status": 1, "message": null, "entries": [entry], "new": [1.5]}),
            b"",
        ));
    });
    let options = Client::builder().encoding(overspill::files::Encoding::Json);
    let entry = runtime(1).block_on(async { options.build(addr)?.list("").next_entry().await });
    let entry = entry.unwrap().unwrap();
    assert_eq!((entry.name(), entry.size()), ("7.0", 7));
    assert_eq!(entry.modified() + 1000 * MS, std::time::UNIX_EPOCH);
    server.join().unwrap();
}

#[test]
fn a_move_makes_its_folders_and_replaces_only_a_file_with_a_file() {
    let store = Store::new();
    store.run(Client::builder(), async |client| {
        for name in ["a", "b", "full/f"] {
            client.upload(name).bytes(name).await?;
        }
        client.create_dir_all("deep/empty").await?;
        client.create_dir_all("deep/empty").await?;
        assert_eq!(client.create_dir_all("a/b").await.unwrap_err().kind(), ErrorKind::InvalidInput);
        let before = tree(&store.data);
        for (from, to, kind) in [
            ("a", "full", ErrorKind::AlreadyExists),
            ("full", "a", ErrorKind::AlreadyExists),
            ("deep", "full", ErrorKind::AlreadyExists),
            ("full", "deep/empty", ErrorKind::AlreadyExists),
            ("full", "full/new/inner", ErrorKind::PermissionDenied),
            ("absent", "new/name", ErrorKind::NotFound),
            ("a", "../out", ErrorKind::InvalidInput),
            ("", "new", ErrorKind::InvalidInput),
        ] {
            assert_eq!(client.rename(from, to).await.unwrap_err().kind(), kind, "{from} to {to}");
            assert_eq!(tree(&store.data), before, "{from} to {to}");
        }
        client.rename("a", "b").await?;
        client.rename("full", "new/place").await?;
        assert_eq!(client.download("b").bytes().await?, b"a");
        assert_eq!(client.download("new/place/f").bytes().await?, b"full/f");
        Ok(())
    });
}

#[test]
fn a_listing_goes_through_every_page() {
    let store = Store::with(Service::builder(), Server::builder());
    (0..2100).for_each(|number| fs::write(store.data.join(format!("{number:04}")), "").unwrap());
    store.run(Client::builder(), async |client| {
        let mut listing = client.list("");
        for number in 0..2100 {
            assert_eq!(listing.next_entry().await?.unwrap().name(), format!("{number:04}"));
        }
        assert_eq!(listing.next_entry().await?, None);
        Ok(())
    });
}

#[test]
fn a_server_that_stops_halfway_leaves_the_local_file_as_it_was() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), runtime(1));
    let local = folder.path().join("local");
    fs::write(&local, "old").unwrap();
    for (stalls, kind) in [(false, ErrorKind::UnexpectedEof), (true, ErrorKind::TimedOut)] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let server = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            std::io::Read::read_exact(&mut stream, &mut [0; 9]).unwrap();
            let header = json!({"status": "OK", "size": 1 << 20, "fromTheFuture": 1});
            let _ = stream.write_all(&frame(header, &pattern(400_000)));
            stalls.then_some(stream)
        });
        let options = Client::builder().stall_timeout(if stalls { 200 * MS } else { PATIENCE });
        let download = async { options.build(addr)?.download("f").file(&local).await };
        assert_eq!(runtime.block_on(download).unwrap_err().kind(), kind);
        server.join().unwrap();
        eventually("the temporary file goes", || tree(folder.path()).len() == 1);
        assert_eq!(fs::read(&local).unwrap(), b"old");
    }
}

#[test]
fn a_client_works_on_each_runtime_in_turn() {
    let (store, mut client) = (Store::new(), None);
    for contents in ["first", "second", "third"] {
        runtime(1).block_on(async {
            let build = || Client::builder().build(store.server.local_addr()).unwrap();
            let client = client.get_or_insert_with(build);
            client.upload("f").bytes(contents).await.unwrap();
            assert_eq!(client.download("f").bytes().await.unwrap(), contents.as_bytes());
        });
    }
}
