//! Tokens, browsers, and names that try to leave the store.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_token_comes_as_bearer_or_as_the_password_and_a_read_token_changes_nothing() {
    let front = Front::with(Service::builder().token("sécret").read_token("look"));
    front.add("f", "x");
    assert!(front.ask("GET /f").header("www-authenticate").starts_with("Basic "));
    front.expect(&[
        ("GET /f", 401),
        ("GET /missing", 401),
        ("OPTIONS /", 401),
        ("PROPFIND /\nDepth: 1\nAuthorization: Bearer wrong", 401),
        // "look:", and "anyone:look".
        ("GET /f\nAuthorization: Basic bG9vazo=", 401),
        ("GET /f\nAuthorization: Basic YW55b25lOmxvb2s=", 200),
        ("PROPFIND /\nDepth: 1\nAuthorization: bearer look", 207),
    ]);
    for method in ["PUT", "DELETE", "MKCOL", "MOVE", "COPY"] {
        front
            .expect(&[(&format!("{method} /f\nDestination: /g\nAuthorization: Bearer look"), 403)]);
    }
    assert_eq!(front.names(), ["f"]);
    front.expect(&[("DELETE /f\nHost: any.example\nAuthorization: Bearer sécret", 204)]);
}

#[test]
fn without_a_token_no_other_sites_page_gets_in_and_tools_do() {
    let front = Front::start(Service::builder(), |store, listener| {
        store.service.http().allow_host("cache.example").serve(listener)?.start(&store.runtime)
    });
    front.add("f", "x");
    for from_a_page in [
        "Origin: http://other.example",
        "Origin: null",
        "Host: localhost:80\nOrigin: http://localhost:3000",
        "Referer: http://other.example/page",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
        "Host: rebound.example:80",
        "Host: rebound.example\nOrigin: http://rebound.example\nSec-Fetch-Site: same-origin",
        "Host: 127.0.0.1.rebound.example",
        "Host: localhost.rebound.example",
        "Host: rebound.example\nX-Forwarded-For: 10.0.0.1\nX-Forwarded-Host: localhost",
        "Host: rebound.example\nVia: 1.1 proxy\nAccept-Language: en",
    ] {
        for request in ["GET /f", "GET /", "PUT /g", "DELETE /f", "OPTIONS /f"] {
            front.expect(&[(&format!("{request}\n{from_a_page}"), 403)]);
        }
    }
    assert_eq!(front.names(), ["f"]);
    for welcome in [
        "Host: LOCALHOST:8080",
        "Host: [::1]:8080",
        "Host: [::1]",
        "Host: Cache.example:8080",
        "Host: public.example\nVia: 1.1 proxy\nUser-Agent: ccache/4.7",
        "Sec-Fetch-Site: none",
        "Host: localhost:8080\nReferer: http://localhost:8080/folder/",
    ] {
        front.expect(&[(&format!("GET /f\n{welcome}"), 200)]);
    }
}

#[test]
fn a_stored_file_is_never_a_page_and_a_name_is_only_text() {
    let front = Front::new();
    front.add("<i>&/\"'><script>\x01.html", "<script>");
    let href = "/%3Ci%3E%26/%22%27%3E%3Cscript%3E%01.html";
    let file = front.ask(&format!("GET {href}"));
    assert_eq!(file.text(), "<script>");
    assert_eq!(file.header("content-type"), "application/octet-stream");
    assert_eq!(file.header("x-content-type-options"), "nosniff");
    assert_eq!(file.header("cross-origin-resource-policy"), "same-origin");

    let page = front.ask("GET /%3Ci%3E%26/");
    assert_eq!(page.between("<title>", "</title>"), ["/&lt;i&gt;&amp;/"]);
    let link = format!("{href}\">&quot;&apos;&gt;&lt;script&gt;\u{fffd}.html");
    assert_eq!(page.between("<a href=\"", "</a>")[1..], [link]);
    assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
    assert_eq!(front.ask("PROPFIND /%3Ci%3E%26\nDepth: 1").hrefs(), ["/%3Ci%3E%26/", href]);
}

#[test]
fn no_method_leads_out_of_the_store() {
    let front = Front::new();
    front.add("../outside/secret", "secret");
    front.add("f", "x");
    symlink("../outside", front.path("out")).unwrap();
    for (name, status) in [
        ("/../outside/secret", 400),
        ("/%2e%2e%2foutside/secret", 400),
        ("/a%00", 400),
        ("/%ff", 400),
        ("/.overspill-tmp-1", 400),
        ("/out/secret", 403),
    ] {
        for method in ["GET", "HEAD", "PUT", "DELETE", "PROPFIND", "MKCOL", "MOVE", "COPY"] {
            front.expect(&[(&format!("{method} {name}\nDestination: /g"), status)]);
        }
        for method in ["MOVE", "COPY"] {
            front.expect(&[(&format!("{method} /f\nDestination: {name}"), status)]);
        }
    }
    front.expect(&[("DELETE /", 400), ("MOVE /f\nDestination: /", 400), ("POST /f", 405)]);

    // A link inside a tree is copied and removed as a link.
    front.add("d/f", "x");
    symlink("../../outside", front.path("d/out")).unwrap();
    front.expect(&[("COPY /d\nDestination: /e", 201), ("GET /e/out/secret", 403)]);
    front.expect(&[("DELETE /d", 204), ("DELETE /e", 204)]);
    front.expect_names(["f", "out"]);
    assert_eq!(fs::read(front.path("../outside/secret")).unwrap(), b"secret");
}

#[test]
fn a_mounted_store_needs_a_token_or_the_word_that_anyone_may() {
    let front = Front::mounted(Service::builder());
    front.add("f", "x");
    front.expect(&[("GET /store/f", 403), ("DELETE /store/f\nHost: a.example\nVia: 1.1 x", 403)]);
    assert!(front.ask("GET /store/f").text().contains("allow_anyone"));

    let front = Front::mounted(Service::builder().allow_anyone(true));
    front.expect(&[("PUT /store/f", 201), ("GET /store/f\nOrigin: http://other.example", 403)]);
}

#[test]
fn no_other_spelling_of_a_path_gets_past_an_apps_rule() {
    let front = Front::start(Service::builder().allow_anyone(true), |store, listener| {
        let app = axum::Router::new()
            .route("/store/pri-vate/{*name}", axum::routing::any(hyper::StatusCode::FORBIDDEN))
            .nest_service("/store", store.service.http());
        overspill::http::serve(listener, app).start(&store.runtime)
    });
    front.add("pri-vate/k", "key");
    front.add("a b~", "public");
    front.expect(&[("GET /store/pri-vate/k", 403), ("GET /store/a%20b%7E", 200)]);
    for start in
        ["pri-vate%2F", "/pri-vate/", "./pri-vate/", "%2e/pri-vate/", "%70ri-vate/", "pri%2Dvate/"]
    {
        front.expect(&[(&format!("GET /store/{start}k"), 400)]);
    }
}

#[test]
fn a_secret_is_never_served_listed_changed_or_evicted() {
    let folder = folder_on_disk();
    let data = folder.path().join("data");
    fs::create_dir_all(data.join("tls")).and(fs::write(data.join("tls/key1"), "key")).unwrap();
    symlink("key1", data.join("tls/key")).and(symlink("tls", data.join("alias"))).unwrap();
    fs::hard_link(data.join("tls/key1"), data.join("same")).unwrap();
    let service = Service::builder().secret_file(data.join("tls/key")).max_store_size(10);
    let store = Store::in_folder(folder, service, Server::builder());
    let listener = store.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let http = store.service.http().serve(listener).unwrap().start(&store.runtime).unwrap();
    let front = Front { http, store };
    eventually("it is counted", || front.store.service.stats().stored_files == Some(0));

    front.expect(&[("PUT /f", 201)]);
    for name in ["tls/key", "tls/key1", "alias/key1", "same"] {
        for method in ["GET", "HEAD", "PROPFIND", "PUT", "DELETE", "MOVE", "COPY"] {
            front.expect(&[(&format!("{method} /{name}\nDestination: /g"), 403)]);
        }
        front.expect(&[(&format!("MOVE /f\nDestination: /{name}"), 403)]);
        front.store.raw().send(&request("DIGEST", name)).expect("DENIED");
    }
    front.expect(&[
        ("DELETE /tls", 403),
        ("MOVE /tls\nDestination: /g", 403),
        ("MOVE /f\nDestination: /tls", 403),
        ("COPY /tls\nDestination: /copy", 201),
    ]);
    assert!(tree(&front.path("copy")).is_empty());
    assert_eq!(front.ask("PROPFIND /tls\nDepth: 1").hrefs(), ["/tls/"]);
    for name in ["g", "h"] {
        assert_eq!(front.send(&format!("PUT /{name}"), &[0; 10]).status, 201);
    }
    assert_eq!(fs::read(front.path("tls/key")).unwrap(), b"key");

    // A renewal points the link at a new file.
    front.add("tls/key2", "");
    fs::remove_file(front.path("tls/key")).and(symlink("key2", front.path("tls/key"))).unwrap();
    front.expect(&[("GET /tls/key2", 403)]);
}

#[test]
#[cfg(feature = "metrics")]
fn the_metrics_keep_other_sites_pages_out_and_let_scrapers_in() {
    let front = Front::start(Service::builder(), |store, listener| {
        let metrics = overspill::metrics::Metrics::new(&store.runtime);
        let metrics = metrics
            .with_blocked_threads_at("/blocked")
            .with_profile_at("/stalls")
            .allow_host("app.example");
        overspill::http::serve(listener, metrics).start(&store.runtime)
    });
    for (headers, status) in [
        ("Origin: http://other.example", 403),
        ("Host: rebound.example", 403),
        ("Host: rebound.example\nAccept: text/plain;version=0.0.4\nAccept-Language: en", 403),
        ("Host: pod.example:9100\nAccept: text/plain;version=0.0.4;q=0.5,*/*;q=0.1", 200),
        ("Host: app.example", 200),
        ("Host: localhost", 200),
    ] {
        for path in ["/metrics", "/blocked", "/stalls", "/stalls/folded"] {
            front.expect(&[(&format!("GET {path}\n{headers}"), status)]);
        }
    }
}
