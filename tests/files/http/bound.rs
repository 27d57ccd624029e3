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
fn a_copy_that_does_not_fit_beside_its_source_changes_nothing() {
    let front = bounded(1_000_000);
    for name in (0..10).map(|number| format!("d/{number}")).chain(["e/old".into()]) {
        front.send(&format!("PUT /{name}"), &[0; 80_000]);
    }
    let before = front.names();
    front.expect(&[("COPY /d\nDestination: /e", 507), ("COPY /d\nDestination: /new", 507)]);
    assert_eq!(front.names(), before);
}

#[test]
fn small_files_and_their_folders_count_in_whole_blocks() {
    let front = bounded(40 * 4096);
    for number in 0..100 {
        front.send(&format!("PUT /{number}/f"), &[0; 10]);
    }
    expect_stored(&front, 20 * 10, 20);
    front.send("PUT /as/long/as/the/bound", &[0; 40 * 4096]);
    expect_stored(&front, 40 * 4096, 1);
}

/// A field of a protobuf message, of less than 128 bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

#[test]
fn a_bazel_action_hits_only_with_all_its_outputs_and_keeps_them() {
    let hash = |digit: &str| digit.repeat(64);
    let digest = |digit: &str| [field(1, hash(digit).as_bytes()), vec![2 << 3, 100]].concat();
    let (file, log, tree, in_tree) = ("1", "2", "3", "4");
    let tree_message = field(1, &field(1, &field(2, &digest(in_tree))));
    let result = [
        field(2, &field(2, &digest(file))),
        field(3, &field(3, &digest(tree))),
        field(6, &digest(log)),
    ];
    let (front, action) = (bounded(1000), format!("/bazel/ac/{}", hash("a")));
    let put_output = |digit: &str| {
        let body = if digit == tree { &tree_message[..] } else { &[0; 100] };
        assert_eq!(front.send(&format!("PUT /bazel/cas/{}", hash(digit)), body).status, 201);
    };
    [file, log, tree, in_tree].into_iter().for_each(put_output);
    front.send(&format!("PUT {action}"), &result.concat());
    for number in 0..20 {
        assert_eq!(front.ask(&format!("GET {action}")).body, result.concat());
        front.send(&format!("PUT /other/{number}"), &[0; 100]);
    }
    for digit in [file, log, tree, in_tree] {
        front.expect(&[(&format!("DELETE /bazel/cas/{}", hash(digit)), 204)]);
        front.expect(&[(&format!("GET {action}"), 404), (&format!("HEAD {action}"), 404)]);
        put_output(digit);
    }
    // What ccache stores under such a name is no result.
    front.send(&format!("PUT {action}"), b"\xcc\xac\x01 an entry");
    front.expect(&[(&format!("GET {action}"), 200)]);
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
