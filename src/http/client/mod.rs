//! The client: finds a request its connection, and gives that back when the response has been read.

mod dial;
mod http2;
mod replay;
mod sharing;
mod transport;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};

use self::dial::{Dialler, Origin, Outgoing, Sender};
use self::replay::Replay;
use self::sharing::{Channel, Connections, Stream};
use super::body::{Carrier, End};
use super::{Body, BoxError, failed};
use crate::client::{self, Lease, Pool};
use crate::sync::Mutex;
use crate::time;

/// After a whole response, how long its connection gets to finish sending the request.
const FINISH_SENDING: Duration = Duration::from_secs(30);
/// How often a request is tried, while the server processes none of it.
const ATTEMPTS: u32 = 16;
/// From the third attempt on, each follows a pause that doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(128);
/// A caller that gives up on an HTTP/2 connection which has been silent this long, or for half a timeout,
/// retires it.
const PATIENCE: Duration = Duration::from_millis(250);

/// An HTTP client. Clones share a [pool](crate::client::Pool) of connections.
///
/// It sends a request as it is, and follows no redirect. A server processes a request at most once: it
/// is sent again only if none of it was written, or an HTTP/2 server says that it was not processed.
/// An HTTP/1 connection is reused once its response has been read to the end, and an HTTP/2 one is
/// shared. It is a tower service too, as tonic's generated clients want.
///
/// ```
/// use hyper::Request;
/// use overspill::http::Client;
///
/// # overspill::block_on(async {
/// # let app = axum::Router::new().route("/echo", axum::routing::post(async |text: String| text));
/// # let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let addr = listener.local_addr()?;
/// # overspill::spawn(overspill::http::serve(listener, app).into_future());
/// let client = Client::builder().build()?;
/// let request = Request::post(format!("http://{addr}/echo")).body("hello".to_owned()).unwrap();
/// let response = client.request(request).await?;
/// assert_eq!(response.status(), 200);
/// assert_eq!(response.into_body().bytes(1 << 20).await?, "hello");
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    connections: Arc<Connections>,
    response_timeout: Option<Duration>,
    body_timeout: Option<Duration>,
}

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    pool: client::Builder,
    dialler: Dialler,
    response_timeout: Option<Duration>,
    body_timeout: Option<Duration>,
}

impl ClientBuilder {
    /// The limits of its pool. A further HTTP/2 connection is opened only when the others have all the
    /// streams that the server allows. If none can be, requests queue within the response timeout.
    pub fn pool(mut self, pool: client::Builder) -> Self {
        self.pool = pool;
        self
    }

    /// Speaks HTTP/2 without asking first, as gRPC does. Otherwise it is used only where TLS agrees on it.
    pub fn http2_only(mut self, on: bool) -> Self {
        self.dialler.http2_only = on;
        self
    }

    /// Allows `https`. Unless `connector` has protocols of its own, it asks for `h2` and `http/1.1`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, connector: crate::tls::Connector) -> Self {
        self.dialler.tls = Some(connector);
        self
    }

    /// How long it may take to send a request and get the head of its response. The default is
    /// 5 minutes; `None` is never.
    pub fn response_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.response_timeout = timeout.into();
        self
    }

    /// How long a reader may wait for the next part of a response's body. The default is 5 minutes;
    /// use `None` for streams that may be quiet.
    pub fn body_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.body_timeout = timeout.into();
        self
    }

    /// Makes the client.
    ///
    /// # Errors
    /// If an option is out of range, or there is no current runtime.
    pub fn build(self) -> io::Result<Client> {
        let Self { pool, mut dialler, response_timeout, body_timeout } = self;
        let (http2_only, timeouts) = (dialler.http2_only, [response_timeout, body_timeout]);
        dialler.patience = timeouts.into_iter().flatten().fold(PATIENCE, |it, by| it.min(by / 2));
        #[cfg(feature = "tls")]
        if let Some(tls) = dialler.tls.take_if(|tls| !tls.has_alpn()) {
            dialler.tls =
                Some(if http2_only { tls.alpn(["h2"]) } else { tls.alpn(["h2", "http/1.1"]) });
        }
        let connections = Connections::new(pool.build(dialler)?, http2_only);
        Ok(Client { connections, response_timeout, body_timeout })
    }
}

impl Client {
    /// Options for a client.
    pub fn builder() -> ClientBuilder {
        let timeout = Some(Duration::from_secs(300));
        ClientBuilder {
            pool: Pool::builder(),
            dialler: Dialler::default(),
            response_timeout: timeout,
            body_timeout: timeout,
        }
    }

    /// A `GET` of `uri`.
    pub async fn get(&self, uri: &str) -> io::Result<Response<Body>> {
        self.request(Request::get(uri).body(String::new()).map_err(invalid)?).await
    }

    /// Sends a request, whose URI must be absolute. Its body may be a `String`, or any `http_body::Body`.
    pub async fn request<B>(&self, request: Request<B>) -> io::Result<Response<Body>>
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.send(request.map(boxed)).await
    }

    /// The pool's counts.
    pub fn stats(&self) -> client::Stats {
        self.connections.stats()
    }

    async fn send(&self, mut request: Request<Outgoing>) -> io::Result<Response<Body>> {
        let (origin, uri) = (origin(request.uri())?, request.uri().clone());
        let (mut replay, mut attempts) = (None, 0);
        loop {
            let channel = self.connections.get(&origin).await?;
            let sending = async {
                match channel {
                    Channel::Http1(lease) => send_http1(lease, request, &uri).await,
                    Channel::Http2(stream) => send_http2(stream, request, &uri, &mut replay).await,
                }
            };
            let timeout = self.response_timeout.unwrap_or(Duration::MAX);
            let late = |_| {
                io::Error::new(io::ErrorKind::TimedOut, format!("no response within {timeout:?}"))
            };
            let sent = match self.response_timeout {
                None => sending.await,
                Some(_) => time::timeout(timeout, sending).await.map_err(late)?,
            };
            attempts += 1;
            request = match sent? {
                Sent::Answered(response, carrier) => {
                    let mut response = response.map(|it| Body::new(it, self.body_timeout));
                    carrier.into_iter().for_each(|it| response.body_mut().report_to(it));
                    return Ok(response);
                }
                Sent::Unprocessed(_, why) if attempts == ATTEMPTS => {
                    let why = format!("not processed in {ATTEMPTS} attempts: {}", failed(why));
                    return Err(io::Error::new(io::ErrorKind::ConnectionAborted, why));
                }
                Sent::Unprocessed(request, _) => request,
            };
            if attempts > 1 {
                time::sleep(LONGEST_PAUSE.min(Duration::from_millis(1 << (attempts - 2)))).await;
            }
        }
    }
}

/// How an attempt ended.
enum Sent {
    /// With what the response's body needs to keep.
    Answered(Response<Incoming>, Option<Arc<dyn Carrier>>),
    Unprocessed(Request<Outgoing>, hyper::Error),
}

async fn send_http1(
    mut lease: Lease<Dialler>,
    mut request: Request<Outgoing>,
    uri: &Uri,
) -> io::Result<Sent> {
    let Sender::Http1(sender, driver) = &mut *lease else { unreachable!("HTTP/2 is shared") };
    // A gateway may pass on a request that came in another version.
    *request.version_mut() = Version::HTTP_11;
    let authority = uri.authority().expect("it has an origin");
    let host = || HeaderValue::from_str(authority.as_str()).expect("an authority is ASCII");
    request.headers_mut().entry(HOST).or_insert_with(host);
    let tunnels = request.method() == Method::CONNECT;
    *request.uri_mut() = match uri.path_and_query() {
        _ if tunnels => authority.clone().into(),
        path => path.cloned().map_or_else(Uri::default, Uri::from),
    };
    let response = match sender.try_send_request(request).await {
        Ok(response) => response,
        // hyper gives a request back only if it has written none of it.
        Err(mut error) => {
            return match error.take_message() {
                Some(request) => Ok(Sent::Unprocessed(request, error.into_error())),
                None => Err(failed(error.into_error())),
            };
        }
    };
    let status = response.status();
    if status == StatusCode::SWITCHING_PROTOCOLS || tunnels && status.is_success() {
        driver.detach();
        return Ok(Sent::Answered(response, None));
    }
    Ok(Sent::Answered(response, Some(Arc::new(Loan(Mutex::new(lease))))))
}

/// The first call leaves the request's body in `replay`.
async fn send_http2(
    mut stream: Stream,
    request: Request<Outgoing>,
    uri: &Uri,
    replay: &mut Option<Replay>,
) -> io::Result<Sent> {
    let (mut head, body) = request.into_parts();
    head.uri = uri.clone();
    let (replay, body) = match replay {
        Some(replay) => (replay, body),
        None => {
            let replay = replay.insert(Replay::new(body));
            let body = replay.rewind().expect("none of it has been read");
            (replay, body)
        }
    };
    stream.unanswered = true;
    stream.connection.health.asked();
    let sent = stream.connection.sender.try_send_request(Request::from_parts(head.clone(), body));
    let sent = sent.await;
    stream.unanswered = false;
    match sent {
        Ok(response) => Ok(Sent::Answered(response, Some(Arc::new(stream)))),
        Err(error) if error.message().is_some() || stream.connection.was_refused(error.error()) => {
            let error = error.into_error();
            let Some(body) = replay.rewind() else {
                let why = "not processed, but too much of the body had gone to send it again";
                let why = format!("{why}: {}", failed(error));
                return Err(io::Error::new(io::ErrorKind::ConnectionAborted, why));
            };
            Ok(Sent::Unprocessed(Request::from_parts(head, body), error))
        }
        Err(error) => Err(failed(error.into_error())),
    }
}

/// An HTTP/1 connection, while its response is read.
struct Loan(Mutex<Lease<Dialler>>);

impl Carrier for Loan {
    fn ended(self: Arc<Self>, end: End) {
        if let (End::Whole, Some(loan)) = (end, Arc::into_inner(self)) {
            give_back(loan.0.into_inner());
        }
    }
}

fn give_back(mut lease: Lease<Dialler>) {
    match &*lease {
        Sender::Http1(sender, _) if sender.is_closed() => {}
        Sender::Http1(sender, _) if !sender.is_ready() => {
            let runtime = lease.runtime();
            let release_when_ready = async move {
                if let Sender::Http1(sender, _) = &mut *lease
                    && let Ok(Ok(())) = time::timeout(FINISH_SENDING, sender.ready()).await
                {
                    lease.release();
                }
            };
            drop(runtime.map(|runtime| runtime.spawn(release_when_ready)));
        }
        _ => lease.release(),
    }
}

fn origin(uri: &Uri) -> io::Result<Origin> {
    match (uri.scheme_str(), uri.authority()) {
        (_, Some(authority)) if authority.as_str().contains('@') => {
            Err(invalid("credentials belong in an `Authorization` header, not in the URI"))
        }
        (_, Some(authority))
            if authority.port().is_none()
                && authority.as_str().trim_end_matches(':') != authority.host() =>
        {
            Err(invalid("the URI's port is not a number up to 65535"))
        }
        (Some(scheme @ ("http" | "https")), Some(authority)) => {
            Ok(Origin { secure: scheme == "https", authority: authority.clone() })
        }
        _ => Err(invalid("the URI must start with `http://` or `https://`, and a host")),
    }
}

fn boxed(
    body: impl hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
) -> Outgoing {
    // An empty one takes no allocation.
    if body.is_end_stream() { Outgoing::default() } else { body.map_err(Into::into).boxed_unsync() }
}

fn invalid(why: impl Into<BoxError>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

impl<B> tower_service::Service<Request<B>> for Client
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Response<Body>>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (client, request) = (self.clone(), request.map(boxed));
        Box::pin(async move { client.send(request).await })
    }
}
