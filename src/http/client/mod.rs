//! The client: finds a request its connection, and gives that back when the response has been read.

mod dial;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::header::{HOST, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};

use self::dial::{Dialler, Origin, Outgoing, Sender};
use super::{Body, BoxError, failed};
use crate::client::{self, Lease, Pool};
use crate::runtime::Handle;
use crate::time;

/// After a whole response, how long its connection gets to finish sending the request.
const FINISH_SENDING: Duration = Duration::from_secs(30);
/// How many connections a request tries, when each turns out to be closed before any of it is sent.
const ATTEMPTS: usize = 8;

/// An HTTP client. Clones share a [pool](crate::client::Pool) of connections.
///
/// It sends a request as it is, at most once: it follows no redirect and retries nothing. A
/// connection is reused once its response has been read to the end. It is a tower service too, as
/// tonic's generated clients want.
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
    pool: Pool<Dialler>,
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
    /// The limits of its pool. An HTTP/2 connection is back in the pool as soon as it has a request;
    /// past the server's limit on streams, requests queue on it within the response timeout.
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
        let asks_none = !connector.has_alpn();
        self.dialler.tls =
            Some(if asks_none { connector.alpn(["h2", "http/1.1"]) } else { connector });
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
        let Self { pool, dialler, response_timeout, body_timeout } = self;
        Ok(Client { pool: pool.build(dialler)?, response_timeout, body_timeout })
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
        self.pool.stats()
    }

    async fn send(&self, mut request: Request<Outgoing>) -> io::Result<Response<Body>> {
        let (origin, uri) = (origin(request.uri())?, request.uri().clone());
        for _ in 0..ATTEMPTS {
            let sending = send_on(self.pool.get(&origin).await?, request, &uri);
            let sent = match self.response_timeout {
                None => sending.await,
                Some(timeout) => time::timeout(timeout, sending).await.map_err(|_| {
                    io::Error::new(
                        io::ErrorKind::TimedOut,
                        format!("no response within {timeout:?}"),
                    )
                })?,
            };
            match sent {
                Ok((response, lease)) => {
                    let mut response =
                        response.map(|incoming| Body::new(incoming, self.body_timeout));
                    if let Some(lease) = lease {
                        response
                            .body_mut()
                            .report_to(std::sync::Arc::new(Loan(crate::sync::Mutex::new(lease))));
                    }
                    return Ok(response);
                }
                // hyper gives a request back only if it has written none of it.
                Err(mut error) => {
                    request = error.take_message().ok_or_else(|| failed(error.into_error()))?
                }
            }
        }
        Err(io::Error::new(
            io::ErrorKind::ConnectionAborted,
            "every connection closed before it took the request",
        ))
    }
}

/// Sends the request. The lease is returned if the response's body still needs the connection.
async fn send_on(
    mut lease: Lease<Dialler>,
    mut request: Request<Outgoing>,
    uri: &Uri,
) -> Result<(Response<Incoming>, Option<Lease<Dialler>>), TrySendError<Request<Outgoing>>> {
    match &mut *lease {
        Sender::Http1(sender, driver) => {
            // A gateway may pass on a request that came in another version.
            *request.version_mut() = Version::HTTP_11;
            let authority = uri.authority().expect("it has an origin");
            let host = || HeaderValue::from_str(authority.as_str()).expect("an authority is ASCII");
            request.headers_mut().entry(HOST).or_insert_with(host);
            *request.uri_mut() = match uri.path_and_query() {
                _ if request.method() == Method::CONNECT => authority.clone().into(),
                path => path.cloned().map_or_else(Uri::default, Uri::from),
            };
            let tunnels = request.method() == Method::CONNECT;
            let response = sender.try_send_request(request).await?;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS
                || tunnels && response.status().is_success()
            {
                driver.detach();
                return Ok((response, None));
            }
            Ok((response, Some(lease)))
        }
        Sender::Http2(sender) => {
            *request.uri_mut() = uri.clone();
            let response = sender.try_send_request(request);
            lease.release();
            Ok((response.await?, None))
        }
    }
}

struct Loan(crate::sync::Mutex<Lease<Dialler>>);

impl super::body::Carrier for Loan {
    fn ended(self: std::sync::Arc<Self>, end: super::body::End) {
        if let (super::body::End::Whole, Some(loan)) = (end, std::sync::Arc::into_inner(self)) {
            give_back(loan.0.into_inner());
        }
    }
}

fn give_back(mut lease: Lease<Dialler>) {
    match &*lease {
        Sender::Http1(sender, _) if sender.is_closed() => {}
        Sender::Http1(sender, _) if !sender.is_ready() => {
            let release_when_ready = async move {
                if let Sender::Http1(sender, _) = &mut *lease
                    && let Ok(Ok(())) = time::timeout(FINISH_SENDING, sender.ready()).await
                {
                    lease.release();
                }
            };
            drop(Handle::try_current().map(|runtime| runtime.spawn(release_when_ready)));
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
