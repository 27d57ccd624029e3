//! The store over HTTP, with the part of WebDAV that build caches and sync tools use.

mod access;
mod bazel;
mod body;
mod conditions;
mod digests;
mod download;
mod listing;
mod properties;
mod refusal;
mod tree;
mod unsupported;
mod upload;
mod url;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use hyper::body::Body;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};

pub use self::body::HttpBody;
use self::refusal::Refusal;
use self::upload::RequestBody;
use super::stats::Count;
use super::{Service, Shared};
use crate::files::LOG;
use crate::files::store::Stored;
use crate::http::pages::{self, Hosts};
use crate::http::{FileQueue, ForFiles, Peer, Serve};
use crate::net::TcpListener;

const METHODS: HeaderValue =
    HeaderValue::from_static("OPTIONS, GET, HEAD, PUT, DELETE, PROPFIND, MKCOL, MOVE, COPY");

/// With this a client states a file's time of modification, and the store says that it has taken it.
const STATED_TIME: HeaderName = HeaderName::from_static("x-oc-mtime");

/// On every response. A browser then runs nothing from the store, shows no stored file as a page,
/// lends none to another site, and asks again before it reuses one.
const FOR_BROWSERS: [(HeaderName, HeaderValue); 4] = [
    (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    (
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'"),
    ),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        HeaderValue::from_static("same-origin"),
    ),
    (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
];

/// A [`Service`]'s store over HTTP and WebDAV, as a tower service. Needs the feature `http`.
///
/// It shares the service's pool, limits, durability and counters, and takes its tokens as `Bearer`
/// or as `Basic`'s password. `docs/files/http.md` in the repository has the methods, and the settings
/// for each client.
///
/// ```
/// use axum::{Router, routing::get};
/// use overspill::{Runtime, files::Service, http, net::TcpListener};
///
/// # let folder = tempfile::tempdir()?;
/// let runtime = Runtime::new()?;
/// let files = Service::builder().token("secret").open(folder.path())?;
/// let app = Router::new().route("/", get(async || "hello")).nest_service("/store", files.http());
/// let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
/// let server = http::serve(listener, app).start(&runtime)?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct HttpService {
    shared: Arc<Shared>,
    hosts: Hosts,
}

/// What [`HttpService::serve`] adds to each request.
#[derive(Clone)]
struct Connection {
    peer: Option<SocketAddr>,
    tls: bool,
    is_own_user: bool,
    files: Option<FileQueue>,
}

/// A request that has been admitted, without its body.
struct Exchange<'a> {
    shared: &'a Arc<Shared>,
    hosts: &'a Hosts,
    head: &'a Parts,
}

type Answer = Result<Response<HttpBody>, Refusal>;

impl Service {
    /// The same store, over HTTP.
    pub fn http(&self) -> HttpService {
        HttpService { shared: self.0.clone(), hosts: Hosts::default() }
    }
}

impl HttpService {
    /// Adds a name, without a port, by which clients reach it.
    ///
    /// A service with no token refuses a `Host` that is not an IP address, `localhost` or one of
    /// these, since a web page can point its own site's name at any address.
    #[must_use]
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts = self.hosts.with(name.into());
        self
    }

    /// A server for this alone. Set options on it, and await it or [start](Serve::start) it.
    ///
    /// Unlike one that it is mounted in, this sends cached files with no copy, logs who asked, and with no
    /// token serves its own user.
    ///
    /// # Errors
    /// If the address is beyond loopback and there is no token.
    #[track_caller]
    pub fn serve(self, listener: TcpListener) -> io::Result<Serve<TcpListener, Self>> {
        let addr = listener.local_addr()?;
        let (access, is_loopback) = (&self.shared.access, addr.ip().to_canonical().is_loopback());
        if !is_loopback {
            access.require_token(addr)?;
        }
        let options = ForFiles {
            pause_at: self.shared.max_connections,
            asks_for_user: access.is_for_own_user(),
            warning_without_tls: (!is_loopback).then(|| super::access::no_tls(addr)),
        };
        Ok(crate::http::serve(listener, self).for_files(options).peer_as(Connection::with))
    }

    async fn respond(self, head: Parts, body: impl RequestBody) -> Response<HttpBody> {
        let exchange = Exchange { shared: &self.shared, hosts: &self.hosts, head: &head };
        let answer = exchange.answer(body).await;
        self.shared.count(Count::Requests, 1);
        let mut response = answer.unwrap_or_else(|refusal| exchange.refuse(refusal));
        for (name, value) in FOR_BROWSERS {
            response.headers_mut().insert(name, value);
        }
        response
    }
}

impl<B> tower_service::Service<Request<B>> for HttpService
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response<HttpBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<HttpBody>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (service, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move { Ok(service.respond(head, body).await) })
    }
}

impl Connection {
    fn with(peer: &Peer) -> Self {
        #[cfg(feature = "tls")]
        let tls = peer.tls().is_some();
        #[cfg(not(feature = "tls"))]
        let tls = false;
        Self {
            peer: peer.addr(),
            tls,
            is_own_user: peer.is_own_user(),
            files: peer.files().cloned(),
        }
    }
}

impl Exchange<'_> {
    /// All but a download are boxed, so that its future stays small.
    async fn answer(&self, body: impl RequestBody) -> Answer {
        let may_write = self.admit()?;
        match self.head.method.as_str() {
            "GET" | "HEAD" => self.download().await,
            "PROPFIND" => Box::pin(self.find_properties(body)).await,
            "OPTIONS" => Ok(options()),
            "PUT" | "DELETE" | "MKCOL" | "MOVE" | "COPY" if !may_write => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "this token cannot change the store"))
            }
            "PUT" | "DELETE" | "MKCOL" | "MOVE" | "COPY" => Box::pin(self.change(body)).await,
            _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "the store has no such method")),
        }
    }

    async fn change(&self, body: impl RequestBody) -> Answer {
        self.refuse_unsupported()?;
        match self.head.method.as_str() {
            "PUT" => self.upload(body).await,
            "DELETE" => self.delete(body).await,
            "MKCOL" => self.make_folder(body).await,
            _ => self.move_or_copy(body).await,
        }
    }

    fn refuse(&self, refusal: Refusal) -> Response<HttpBody> {
        if refusal.status.is_server_error() {
            self.shared.count(Count::Failed, 1);
            tracing::warn!(target: LOG, "{self}: {refusal}");
        } else {
            self.shared.count(Count::Refused, 1);
            if refusal.status != StatusCode::NOT_FOUND {
                tracing::info!(target: LOG, "{self}: {refusal}");
            }
        }
        refusal.into_response()
    }

    fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        pages::header(self.head, name)
    }

    fn connection(&self) -> Option<&Connection> {
        self.head.extensions.get()
    }
}

fn empty(status: StatusCode) -> Response<HttpBody> {
    let mut response = Response::new(HttpBody::default());
    *response.status_mut() = status;
    response
}

/// The answer to a request that has put something at a name.
fn stored(outcome: &Stored) -> Response<HttpBody> {
    let status = if outcome.replaced { StatusCode::NO_CONTENT } else { StatusCode::CREATED };
    let mut response = empty(status);
    if outcome.has_stated_time {
        response.headers_mut().insert(STATED_TIME, HeaderValue::from_static("accepted"));
    }
    response
}

fn options() -> Response<HttpBody> {
    let mut response = empty(StatusCode::OK);
    response.headers_mut().insert(header::ALLOW, METHODS);
    response.headers_mut().insert("dav", HeaderValue::from_static("1"));
    response
}

/// Who asked for what, for the log. The path is quoted, since it is a client's text.
impl fmt::Display for Exchange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(peer) = self.connection().and_then(|connection| connection.peer) {
            write!(f, "{peer} ")?;
        }
        write!(f, "{} {:?}", self.head.method, self.head.uri.path())
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
