//! What `api.txt` cannot show: that the release's `async fn`s can be spawned, and which types its sealed
//! traits take. This file passes by compiling.
#![allow(dead_code, reason = "nothing here runs")]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::time::Duration;

use overspill::{client, files, fs, http, net, pool, server, task, time, tls};

/// Any value, for the type checker alone.
fn any<T>() -> T {
    unreachable!()
}

fn is_send(_: impl Future + Send) {}

macro_rules! send {
    ($($future:expr),* $(,)?) => { $(is_send($future);)* };
}

fn addresses() {
    fn takes(_: impl net::ToSocketAddrs) {}
    macro_rules! takes {
        ($($type:ty),*) => { $(takes(any::<$type>());)* };
    }
    takes![SocketAddr, SocketAddrV4, SocketAddrV6, &SocketAddr, &[SocketAddr], &str, String];
    takes![(IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16), (&str, u16), (String, u16)];
}

fn unpinned(timeout: time::Timeout<std::future::Pending<()>>) -> impl Unpin {
    timeout
}

fn sockets(udp: net::UdpSocket, tcp: net::TcpStream, unix: net::UnixStream) {
    send![net::lookup_host(""), net::UdpSocket::bind(""), udp.connect("")];
    send![udp.send(any()), udp.send_to(any(), "")];
    send![udp.recv(any()), udp.recv_from(any()), udp.peek_from(any())];
    send![net::TcpListener::bind(""), net::TcpListener::bind_reuse_port("")];
    send![net::TcpListener::accept(any()), net::UnixListener::accept(any())];
    send![net::TcpStream::connect(""), tcp.readable(), tcp.writable(), tcp.peek(any())];
    send![net::UnixStream::connect(""), unix.readable(), unix.writable(), unix.peek(any())];
    send![tls::Acceptor::accept(any(), tcp), tls::Connector::connect(any(), "", unix)];
    send![server::ConnHandle::send(any(), ""), client::Pool::<client::Tcp>::get(any(), "")];
}

fn tasks(tasks: task::TaskPool, pool: pool::Pool, io: pool::IoPool) {
    send![task::yield_now(), time::Interval::tick(any())];
    send![tasks.submit(async {}), tasks.submit_timeout(async {}, Duration::ZERO)];
    send![tasks.wait_idle(), tasks.shutdown(None)];
    send![pool.submit_async(|| ()), pool.spawn_async(|| ())];
    send![io.run(|| Ok(())), io.spawn_async(|| ())];
    send![pool::FuncPool::invoke_async(any(), 0)];
}

fn paths() {
    send![fs::read(""), fs::read_to_string(""), fs::write("", ""), fs::write_atomic("", "")];
    send![fs::metadata(""), fs::rename("", ""), fs::remove_file(""), fs::read_dir("")];
    send![fs::create_dir(""), fs::create_dir_all(""), fs::remove_dir(""), fs::remove_dir_all("")];
}

fn open_files(file: fs::File, dir: fs::Dir) {
    send![fs::File::open(""), fs::File::create(""), fs::File::open_with("", any())];
    send![file.read_at(any(), 0), file.read_exact_at(any(), 0), file.write_all_at("", 0)];
    send![file.sync_all(), file.sync_data(), file.set_len(0), file.metadata()];
    send![fs::Dir::open(""), fs::Dir::open_on("", any()), dir.open_file(""), dir.create_file("")];
    send![dir.read(""), dir.write("", ""), dir.write_atomic("", ""), dir.metadata("")];
    send![dir.rename("", ""), dir.remove_file(""), dir.remove_dir("")];
    send![dir.create_dir_all(""), dir.read_dir("")];
}

fn clients(files: files::Client, web: http::Client, request: hyper::Request<axum::body::Body>) {
    send![files.ping(), files.stat(""), files.delete(""), files.list("").next_entry()];
    send![files.upload("").bytes(""), files.upload("").file("")];
    send![files.download("").bytes(), files.download("").file("")];
    send![web.get(""), web.request(request), http::Body::bytes(any(), 0)];
}
