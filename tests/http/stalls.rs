//! Handlers that block, and how they are named.

use overspill::Runtime;
use overspill::http::Client;

use crate::support::*;

#[test]
fn a_stall_is_named_by_its_method_and_route_and_holds_up_no_other_stream() {
    for http2 in [false, true] {
        let (gate, (report, reports)) = (Gate::default(), std::sync::mpsc::channel());
        let runtime =
            Runtime::builder().workers(1).on_stall(move |stall| _ = report.send(stall.to_string()));
        let blocked = gate.clone();
        let app =
            hello().nest("/users", Router::new().route("/{id}", get(async move || blocked.wait())));
        let site = Site::on(runtime.build().unwrap(), app, |it| it);
        site.run(Client::builder().http2_only(http2), async |client| {
            text(&client, &site.url("/")).await?;
            let (other, url) = (client.clone(), site.url("/users/alice?key=secret"));
            let stalled = overspill::spawn(async move { text(&other, &url).await });
            eventually("it blocks", || gate.arrived() == 1);
            assert_eq!(text(&client, &site.url("/")).await?, "hello");
            gate.open();
            stalled.await?
        });
        let said = std::iter::repeat_with(|| reports.recv_timeout(PATIENCE).unwrap())
            .find(|it| it.contains("users"));
        assert!(
            said.unwrap().starts_with("HTTP connection \"GET /users/{id}\" serving 127.0.0.1:")
        );
        #[cfg(feature = "metrics")]
        {
            let page = overspill::metrics::Metrics::new(&site.runtime).render();
            assert!(
                page.contains("handler=\"HTTP connection\",label=\"GET /users/{id}\"} 1\n"),
                "{page}"
            );
            assert!(!page.contains("alice") && !page.contains("secret"));
        }
    }
}

#[test]
fn a_repeated_path_keeps_its_own_routers_label_and_its_layers_state() {
    let (gate, (report, reports)) = (Gate::default(), std::sync::mpsc::channel());
    let runtime =
        Runtime::builder().workers(1).on_stall(move |stall| _ = report.send(stall.to_string()));
    let blocked = gate.clone();
    let handler =
        async move |query: axum::extract::RawQuery| query.0.map_or((), |_| blocked.wait());
    let one_at_a_time = tower::ServiceBuilder::new()
        .layer(axum::error_handling::HandleErrorLayer::new(async |_| "shed"))
        .load_shed()
        .concurrency_limit(1);
    let site = Site::on(
        runtime.build().unwrap(),
        hello().route("/slow", get(handler.clone()).layer(one_at_a_time)),
        |it| it,
    );
    let listener = site.runtime.block_on(overspill::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let other = overspill::http::serve(listener, Router::new().route("/{any}", get(handler)));
    let other = format!("http://{}/slow?block", other.start(&site.runtime).unwrap().local_addr());
    site.run(Client::builder(), async |client| {
        for (url, label) in [(site.url("/slow?block"), "GET /slow"), (other, "GET /{any}")] {
            let before = gate.arrived();
            text(&client, &site.url("/slow")).await?;
            text(&client, &site.url("/")).await?;
            let client = client.clone();
            overspill::spawn(async move { text(&client, &url).await });
            eventually("it blocks", || gate.arrived() > before);
            while !reports.recv_timeout(PATIENCE).unwrap().contains(label) {}
        }
        assert_eq!(text(&client, &site.url("/slow")).await?, "shed");
        gate.open();
        Ok(())
    });
}

#[cfg(feature = "metrics")]
#[test]
fn labels_stay_text_and_are_limited_in_number_and_diverted_runs_count() {
    let runtime = runtime(1);
    let block = |label: String| {
        let task = runtime.spawn(async {
            overspill::task::set_label(label);
            std::thread::sleep(if overspill::Handle::current().stats().diverted_runs > 0 {
                MS
            } else {
                50 * MS
            });
        });
        task.join().unwrap();
    };
    eventually("it has a habit", || {
        (block("a\"} 1\n\\".into()), runtime.stats().diverted_runs > 1).1
    });
    (0..300).for_each(|number| block(number.to_string()));
    eventually("all are counted", || {
        runtime.culprits().iter().map(|it| it.stalls()).sum::<u64>() > 300
    });
    assert_eq!(runtime.culprits().len(), 257);
    assert!(
        overspill::metrics::Metrics::new(&runtime).render().contains(r#"label="a\"} 1\n\\"} "#)
    );
}

#[cfg(feature = "metrics")]
#[test]
fn a_servers_bytes_and_a_workers_runs_are_counted() {
    let site = Site::on(runtime(1), hello(), |it| it);
    let metrics = overspill::metrics::Metrics::new(&site.runtime);
    metrics.watch_server("web", &site.server);
    let stream = site.send(GET);
    let answer = read_through(&stream, "hello");
    for (name, value) in [
        ("connections", 1),
        ("received_bytes_total", GET.len()),
        ("sent_bytes_total", answer.len()),
    ] {
        eventually(name, || {
            metrics
                .render()
                .contains(&format!("overspill_server_{name}{{server=\"web\"}} {value}\n"))
        });
    }
    eventually("runs", || site.runtime.worker_stats()[0].runs >= 2);
}
