//! Starts an app on one of the ways: its runtime, its router and its jobs.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::thread;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use overspill::http::RouteLabelLayer;
use overspill::runtime::Builder;
use socket2::{Domain, Socket, Type};
use tokio::sync::oneshot;

use crate::app::{App, Kind};
use crate::common::MS;
use crate::interpret::{HOOK_HAS_RUN, NUMBER, Start, answer};
use crate::way::{LOW_CAP, Way};
use crate::world::World;

const WORKERS: usize = 2;

pub struct Server {
    pub addr: SocketAddr,
    runtime: Runtime,
    /// On tokio, the thread that awaits `axum::serve`, as `main` would; and what stops that thread.
    main: Option<(thread::JoinHandle<()>, oneshot::Sender<()>)>,
}

enum Runtime {
    Tokio(tokio::runtime::Runtime),
    Guarded(overspill::tokio::Runtime),
    Ours(overspill::Runtime),
}

impl Server {
    pub fn start(app: &App, world: &Arc<World>) -> Self {
        let listener = listen();
        let addr = listener.local_addr().unwrap();
        let runtime = runtime(app, world.way);
        let router = router(app, world);
        let main = match &runtime {
            Runtime::Tokio(tokio) => Some(axum_serve(tokio.handle().clone(), listener, router)),
            Runtime::Guarded(tokio) => Some(axum_serve(tokio.handle().clone(), listener, router)),
            Runtime::Ours(ours) => {
                let listener =
                    ours.block_on(async { overspill::net::TcpListener::from_std(listener) });
                overspill::http::serve(listener.unwrap(), router).start(ours).unwrap();
                None
            }
        };
        Self { addr, runtime, main }
    }

    /// Calls `work` where it can spawn.
    pub fn enter(&self, work: impl FnOnce()) {
        let work = async { work() };
        match &self.runtime {
            Runtime::Tokio(runtime) => runtime.block_on(work),
            Runtime::Guarded(runtime) => runtime.block_on(work),
            Runtime::Ours(runtime) => runtime.block_on(work),
        }
    }

    /// Spawns one job, and returns where its answer will come.
    pub fn spawn_job(&self, app: &App, world: &Arc<World>, part: usize) -> mpsc::Receiver<String> {
        let (sender, receiver) = mpsc::channel();
        let (way, world) = (world.way, world.clone());
        let (steps, has_task_local) = (app.parts[part].steps.clone(), app.has_task_local);
        let job = async move {
            let start = Start::here();
            let work = answer(world, part, start, steps);
            let answer =
                if has_task_local { NUMBER.scope(start.number, work).await } else { work.await };
            _ = sender.send(answer);
            String::new()
        };
        self.enter(|| drop(way.spawn(part, Box::pin(job))));
        receiver
    }

    /// What has the counters and the bulkheads. Plain tokio has none.
    pub fn overspill(&self) -> Option<&overspill::Handle> {
        match &self.runtime {
            Runtime::Tokio(_) => None,
            Runtime::Guarded(runtime) => Some(runtime.overspill()),
            Runtime::Ours(runtime) => Some(runtime.handle()),
        }
    }

    /// As when `main` returns.
    pub fn exit(self) {
        if let Some((main, stop)) = self.main {
            drop(stop);
            main.join().unwrap();
        }
        drop(self.runtime);
    }
}

/// With a backlog that holds a whole crowd, since plain tokio may answer none of it for a while.
fn listen() -> TcpListener {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    socket.listen(1024).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket.into()
}

fn runtime(app: &App, way: Way) -> Runtime {
    let hook = || HOOK_HAS_RUN.set(true);
    match way {
        Way::PlainTokio => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            if app.has_thread_hook {
                builder.on_thread_start(hook);
            }
            Runtime::Tokio(builder.worker_threads(WORKERS).enable_all().build().unwrap())
        }
        Way::GuardedTokio => {
            let mut builder = overspill::tokio::Builder::new_multi_thread().worker_threads(WORKERS);
            if app.has_thread_hook {
                builder = builder.on_thread_start(hook);
            }
            Runtime::Guarded(builder.overspill(|ours| options(app, ours)).build().unwrap())
        }
        Way::Renamed => {
            let mut builder = overspill_tokio::runtime::Builder::new_multi_thread();
            if app.has_thread_hook {
                builder.on_thread_start(hook);
            }
            builder.worker_threads(WORKERS).enable_all().overspill(|ours| options(app, ours));
            Runtime::Guarded(builder.build().unwrap())
        }
        Way::Ours => {
            let mut builder = options(app, overspill::Runtime::builder().workers(WORKERS));
            if app.has_thread_hook {
                builder = builder.around_thread(move |body| {
                    hook();
                    body();
                });
            }
            Runtime::Ours(builder.build().unwrap())
        }
        Way::OursWithTokio => {
            let builder = options(app, overspill::Runtime::builder().workers(WORKERS));
            Runtime::Ours(builder.tokio(true).build().unwrap())
        }
    }
}

/// The defaults, but with no reports on standard error, and with idle threads that expire in less than 2 s.
fn options(app: &App, builder: Builder) -> Builder {
    let builder =
        builder.capture_stacks(app.has_stacks).report_to_stderr(false).keep_alive(20 * MS);
    if app.has_low_cap { builder.max_temporary_threads(LOW_CAP) } else { builder }
}

fn router(app: &App, world: &Arc<World>) -> Router {
    let mut router = Router::new();
    for (index, part) in app.parts.iter().enumerate() {
        if part.kind == Kind::Route {
            let (world, steps) = (world.clone(), part.steps.clone());
            let handler = async move |start: Option<Extension<Start>>| {
                let start = start.map_or_else(Start::here, |Extension(start)| start);
                answer(world, index, start, steps).await
            };
            router = router.route(&format!("/{index}"), get(handler));
        }
    }
    if app.has_pool {
        router = router.layer(from_fn_with_state(world.clone(), use_pool));
    }
    if matches!(world.way, Way::GuardedTokio | Way::Renamed) {
        router = router.layer(RouteLabelLayer::new());
    }
    if app.has_task_local {
        router = router.layer(from_fn(set_task_local));
    }
    router
}

/// As a look-up of the session would.
async fn use_pool(State(world): State<Arc<World>>, request: Request, next: Next) -> Response {
    let permit = world.pool.acquire().await.unwrap();
    world.way.sleep(2 * MS).await;
    drop(permit);
    next.run(request).await
}

async fn set_task_local(mut request: Request, next: Next) -> Response {
    let start = Start::here();
    request.extensions_mut().insert(start);
    NUMBER.scope(start.number, next.run(request)).await
}

fn axum_serve(
    tokio: tokio::runtime::Handle,
    listener: TcpListener,
    router: Router,
) -> (thread::JoinHandle<()>, oneshot::Sender<()>) {
    let (stop, stopped) = oneshot::channel();
    let main = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::select! {
            served = axum::serve(listener, router.into_make_service()) => served.unwrap(),
            _ = stopped => {}
        }
    };
    (thread::spawn(move || tokio.block_on(main)), stop)
}
