//! Checksums and permissions, from an upload to its download.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use overspill::files::Client;

use crate::support::*;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Cuts a file short as a failing disk would, which leaves its time as it was.
fn lose_the_end(file: &File) -> std::io::Result<()> {
    let time = file.metadata()?.modified()?;
    file.set_len(9).and(file.set_modified(time))
}

#[test]
fn a_damaged_file_is_an_error_and_replaces_nothing() {
    let store = Store::new();
    let (stored, local) = (store.data.join("f"), store.data.with_file_name("local"));
    fs::write(&local, "old").unwrap();
    let changes: [fn(&File) -> _; 2] = [|it| it.write_all_at(b"\xff\0", 5), lose_the_end];
    for (size, change) in [10, 1_500_000].into_iter().flat_map(|size| changes.map(|it| (size, it)))
    {
        // With no checksum of its own: the server works one out.
        store.raw().send(&upload("f", size, &pattern(size))).expect("OK");
        change(&File::options().write(true).open(&stored).unwrap()).unwrap();
        store.run(Client::builder(), async |client| {
            for error in [
                client.download("f").bytes().await.unwrap_err(),
                client.download("f").resume().file(&local).await.unwrap_err(),
                client.download("f").writer(std::io::sink()).await.unwrap_err(),
            ] {
                assert!(
                    error.kind() == ErrorKind::InvalidData && error.to_string().contains("damaged")
                );
            }
            client.download("f").range(..3).bytes().await
        });
        assert_eq!(fs::read(&local).unwrap(), b"old");
        assert_eq!(temporaries(local.parent().unwrap()), 0);
    }
}

#[test]
fn a_file_that_is_rewritten_or_replaced_by_hand_is_not_damaged() {
    let store = Store::new();
    let (stored, other) = (store.data.join("f"), store.data.join("other"));
    store.run(Client::builder(), async |client| {
        for (path, new) in [(&stored, "three"), (&other, "two")].repeat(20) {
            client.upload("f").bytes("one").await?;
            fs::write(path, new).and(fs::rename(path, &stored))?;
            assert_eq!(client.download("f").bytes().await?, new.as_bytes());
        }
        Ok(())
    });
}

#[test]
fn an_upload_is_no_more_readable_than_its_source_or_the_file_it_replaces() {
    let store = Store::new();
    let (stored, local) = (store.data.join("f"), store.data.with_file_name("local"));
    fs::create_dir(&local).unwrap();
    let umask = !mode(&local);
    fs::remove_dir(&local).unwrap();
    store.run(Client::builder(), async |client| {
        for (source, old, expected) in [
            (0o644, None, 0o666),
            (0o755, None, 0o755),
            (0o6755, None, 0o755),
            (0o400, None, 0o600),
            (0o640, Some(0o644), 0o640),
            (0o644, Some(0o600), 0o600),
            (0o755, Some(0o640), 0o750),
            (0o644, Some(0o755), 0o666),
        ] {
            // The larger goes by way of a part.
            for size in [1, 1 << 20] {
                let _ = (fs::remove_file(&stored), fs::remove_file(&local));
                fs::write(&local, vec![0; size]).map(|()| set_mode(&local, source))?;
                old.inspect(|&old| {
                    fs::write(&stored, "").map(|()| set_mode(&stored, old)).unwrap()
                });
                client.upload("f").resume().file(&local).await?;
                assert_eq!(mode(&stored), expected & !umask, "{source:o} over {old:?}");
                fs::remove_file(&local)?;
                client.download("f").resume().file(&local).await?;
                assert_eq!(mode(&local), expected & !umask, "{source:o} over {old:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_file_that_is_made_private_during_an_upload_stays_private() {
    let (store, body) = (Store::new(), pattern(600_000));
    let (mut raw, stored) = (store.raw(), store.data.join("f"));
    raw.send(&upload("f", body.len(), &body[..400_000]));
    eventually("it begins", || temporaries(&store.data) == 1);
    fs::write(&stored, "secret").unwrap();
    set_mode(&stored, 0o600);
    raw.send(&body[400_000..]).expect("OK");
    assert_eq!(mode(&stored), 0o600);
}

#[test]
fn a_download_keeps_the_local_files_permissions_and_adds_execution() {
    let store = Store::new();
    let (stored, local) = (store.data.join("f"), store.data.with_file_name("local"));
    fs::write(&stored, "").and(fs::write(&local, "")).unwrap();
    for (theirs, ours, expected) in [(0o755, 0o640, 0o750), (0o644, 0o777, 0o777)] {
        set_mode(&stored, theirs);
        set_mode(&local, ours);
        store.run(Client::builder(), async |client| client.download("f").file(&local).await);
        assert_eq!(mode(&local), expected);
    }
}
