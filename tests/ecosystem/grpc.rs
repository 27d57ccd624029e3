//! A tonic service and client, with no tokio runtime. They are written as tonic's generator writes them.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_lite::StreamExt;
use hyper::http::uri::PathAndQuery;
use overspill::http::{self, Client};
use overspill::net::TcpListener;
use tonic::codegen::{BoxFuture, Service};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::support::*;

#[derive(Clone)]
pub struct Shout;

pub fn codec() -> ProstCodec<String, String> {
    ProstCodec::default()
}

async fn once(request: Request<String>) -> Result<Response<String>, Status> {
    match request.into_inner() {
        text if text.is_empty() => Err(Status::invalid_argument("say something")),
        text => Ok(Response::new(text.to_uppercase())),
    }
}

impl tonic::server::NamedService for Shout {
    const NAME: &str = "test.Shout";
}

impl Service<hyper::Request<tonic::body::Body>> for Shout {
    type Response = hyper::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: hyper::Request<tonic::body::Body>) -> Self::Future {
        let each = |request: Request<Streaming<String>>| async {
            Ok(Response::new(request.into_inner().map(|text| text.map(|text| text.to_uppercase()))))
        };
        Box::pin(async move {
            let mut grpc = tonic::server::Grpc::new(codec());
            Ok(match request.uri().path() {
                "/test.Shout/Once" => grpc.unary(service_fn(once), request).await,
                _ => grpc.streaming(service_fn(each), request).await,
            })
        })
    }
}

#[test]
fn unary_and_streaming_calls_work() {
    let test = async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        overspill::spawn(http::serve(listener, tonic::service::Routes::new(Shout)).into_future());
        let mut grpc = tonic::client::Grpc::with_origin(
            Client::builder().http2_only(true).build().unwrap(),
            origin,
        );
        let [once, each] = ["/test.Shout/Once", "/test.Shout/Each"].map(PathAndQuery::from_static);

        let long = "a".repeat(3 << 20);
        assert!(
            grpc.unary(Request::new(long.clone()), once.clone(), codec()).await?.into_inner()
                == long.to_uppercase()
        );
        let status = grpc.unary(Request::new(String::new()), once, codec()).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::InvalidArgument, "say something"));

        let (say, said) = async_channel::bounded(1);
        let mut heard = grpc.streaming(Request::new(said), each, codec()).await?.into_inner();
        for number in 0..100 {
            say.send(format!("word {number}")).await.unwrap();
            assert_eq!(heard.message().await?, Some(format!("WORD {number}")));
        }
        drop(say);
        heard.message().await
    };
    assert_eq!(
        runtime(2).block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap(),
        None
    );
}
