//! What HTTP's requests tell the store's bound.

use super::*;

fn bounded(bytes: u64) -> Front {
    let front = Front::with(Service::builder().sync_writes(false).max_store_size(bytes));
    expect_stored(&front, 0, 0);
    front
}

#[track_caller]
fn expect_stored(front: &Front, bytes: u64, files: u64) {
    eventually("the accounts are right", || {
        let stats = front.store.service.stats();
        (stats.stored_bytes, stats.stored_files) == (Some(bytes), Some(files))
    });
}

#[test]
fn every_kind_of_read_keeps_a_file() {
    for read in ["GET /a", "HEAD /a", "PROPFIND /a\nDepth: 0", "PUT /a\nIf-None-Match: *"] {
        let front = bounded(200);
        ["PUT /a", "PUT /b"].iter().for_each(|put| _ = front.send(put, &[0; 100]));
        front.ask(read);
        front.send("PUT /c", &[0; 100]);
        eventually(read, || front.names() == ["a", "c"]);
    }
}

#[test]
fn a_folder_is_copied_whole_though_it_is_the_next_to_go() {
    let front = bounded(400);
    for put in ["PUT /d/1", "PUT /d/2", "PUT /x", "PUT /y"] {
        front.send(put, &[0; 100]);
    }
    front.expect(&[("COPY /d\nDestination: /e", 201)]);
    eventually("others go", || front.names() == ["d", "d/1", "d/2", "e", "e/1", "e/2"]);
    front.expect(&[("MOVE /d\nDestination: /e", 204)]);
    expect_stored(&front, 200, 2);
    front.expect(&[("DELETE /e", 204)]);
    expect_stored(&front, 0, 0);
}

#[test]
#[cfg(all(target_os = "linux", not(overspill_portable)))]
fn a_download_and_a_copy_wait_for_a_lease() {
    let front = Front::new();
    front.add("f", "leased");
    for (request, status) in [("GET /f", 200), ("COPY /f\nDestination: /g", 201)] {
        let (lease, mut connection) =
            (crate::systems::Lease::take(&front.path("f")), front.connect());
        connection.head(request);
        lease.await_request();
        drop(lease);
        assert_eq!(connection.reply().status, status);
    }
}
