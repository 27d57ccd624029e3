//! One app, served by our runtime and by guarded tokio.

use std::any::Any;
use std::convert::Infallible;
use std::sync::mpsc;

use axum::extract::Request;
use axum::response::Response;
use overspill::http::RouteLabelLayer;
use overspill::runtime::{Builder, Stall};
use overspill::{Handle, Runtime};

use crate::crowd::Crowd;
use crate::support::{Router, Site};
use crate::workers;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// With tokio beside it, so that the same handlers run on both.
    Ours,
    Guarded,
}

pub struct Served {
    pub crowd: Crowd,
    pub runtime: Handle,
    pub reports: mpsc::Receiver<Stall>,
    _owner: Box<dyn Any>,
}

pub fn each_way(test: impl Fn(Way)) {
    for way in [Way::Ours, Way::Guarded] {
        println!("{way:?}");
        test(way);
    }
}

impl Way {
    /// On two workers, with the default settings.
    pub fn serve(self, app: Router) -> Served {
        self.serve_with(app, |it| it)
    }

    pub fn serve_with(self, app: Router, options: impl FnOnce(Builder) -> Builder) -> Served {
        let (sender, reports) = mpsc::channel();
        let options = |it| options(it).on_stall(move |stall| _ = sender.send(stall.clone()));
        if self == Self::Ours {
            let runtime = options(Runtime::builder().workers(2).tokio(true)).build().unwrap();
            let site = Site::on(runtime, app, |it| it);
            let (crowd, runtime) = (Crowd::new(&site, false), site.runtime.handle().clone());
            return Served { crowd, runtime, reports, _owner: Box::new(site) };
        }
        let tokio = workers(2).overspill(options).build().unwrap();
        let crowd = serve_on_tokio(&tokio, app.layer(RouteLabelLayer::new()));
        Served { crowd, runtime: tokio.overspill().clone(), reports, _owner: Box::new(tokio) }
    }

    pub fn block_in_place<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Ours => overspill::block_in_place(work),
            Self::Guarded => tokio::task::block_in_place(work),
        }
    }

    #[track_caller]
    pub fn spawn_blocking(
        self,
        work: impl FnOnce() + Send + 'static,
    ) -> futures_lite::future::Boxed<()> {
        if self == Self::Ours {
            let closure = overspill::spawn_blocking(work);
            return Box::pin(async { closure.await.unwrap() });
        }
        let closure = tokio::task::spawn_blocking(work);
        Box::pin(async { closure.await.unwrap() })
    }
}

pub fn serve_on_tokio<S>(runtime: &overspill::tokio::Runtime, service: S) -> Crowd
where
    S: tower::Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = runtime.block_on(async { socket.listen(4096) }).unwrap();
    let crowd = Crowd::at(listener.local_addr().unwrap(), false);
    // As in `main`, the accept loop is on a thread of its own. It ends when the runtime does.
    let (tokio, (running, stopped)) = (runtime.handle().clone(), async_channel::bounded::<()>(1));
    tokio.spawn(async move { (std::future::pending::<()>().await, running) });
    let serve =
        async { _ = axum::serve(listener, axum::ServiceExt::into_make_service(service)).await };
    std::thread::spawn(move || {
        tokio.block_on(futures_lite::future::or(async { _ = stopped.recv().await }, serve))
    });
    crowd
}
