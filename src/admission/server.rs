//! Taking connections, and stopping gracefully.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::time::{interval, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::Level;

use super::options::Listen;
use super::tls::Certificate;
use super::{Gate, log};
use crate::base::parallel;

const CONNECTION_LIMIT: usize = 768;
const HEAD_LIMIT: usize = 32 << 10;
/// More would only let more requests be expanded at once.
const WORKER_LIMIT: usize = 4;
const BACKLOG: u32 = 1024;
const DISPATCH_INTERVAL: Duration = Duration::from_millis(100);
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// The API server drops an idle connection after 90 s. If we did so first, a review could fall into the gap.
const IDLE_TIME: Duration = Duration::from_secs(100);
const STOP_TIME: Duration = Duration::from_secs(10);

pub fn run(gate: &Arc<Gate>) -> Result<()> {
    let certificate = Certificate::load(&gate.options.tls_cert, &gate.options.tls_key)?;
    // The usual 1024 open files would not leave enough for registries that hang.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let workers = parallel::cores().min(WORKER_LIMIT);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // The turns bound the blocking threads.
    let runtime = builder.worker_threads(workers).max_blocking_threads(usize::from(u16::MAX)).enable_all().build()?;
    let result = runtime.block_on(listen(gate, certificate));
    // A layer that is half read is left: the cache takes only whole ones.
    runtime.shutdown_background();
    result
}

async fn listen(gate: &Arc<Gate>, mut certificate: Certificate) -> Result<()> {
    let options = &gate.options;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = bind(options.listen).await?;
    tokio::spawn(dispatch(Arc::clone(gate)));
    let settings = json!({
        "address": listener.local_addr()?, "mode": options.mode, "registries": options.registries,
        "in_cluster": gate.cluster.is_some(), "push_events": gate.pushes.is_some(),
    });
    log::record(Level::INFO, "listening", settings);
    let connections = GracefulShutdown::new();
    let room = Arc::new(Semaphore::new(CONNECTION_LIMIT));
    let mut second = interval(Duration::from_secs(1));
    loop {
        let next = async { (Arc::clone(&room).acquire_owned().await, listener.accept().await) };
        tokio::select! {
            (permit, accepted) = next => match accepted {
                Ok((stream, _)) => {
                    let served = serve(Arc::clone(gate), stream, certificate.acceptor.clone(), connections.watcher());
                    tokio::spawn(async move { (served.await, permit).0 });
                }
                // Out of file descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(50)).await,
            },
            _ = second.tick() => match certificate.reload() {
                Some(Ok(())) => log::record(Level::INFO, "certificate-reloaded", json!({})),
                Some(Err(error)) => log::record(Level::WARN, "certificate-kept", json!({ "error": format!("{error:#}") })),
                None => {}
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop(listener);
    log::record(Level::INFO, "stopping", json!({}));
    let _ = timeout(STOP_TIME + options.wait, connections.shutdown()).await;
    // A registry does not send an event twice, so those that are waiting get a chance too.
    let unfinished = || gate.pushes.as_ref().map(|pushes| pushes.seen.waiting()).unwrap_or_default();
    let drained = async {
        while !unfinished().is_empty() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let _ = timeout(STOP_TIME / 2, drained).await;
    let lost = unfinished();
    lost.iter().for_each(|image| gate.log_unjudged_push(image, "the server stopped before it was judged"));
    log::record(Level::INFO, "stopped", json!({ "unfinished_pushes": lost.len() }));
    Ok(())
}

async fn bind(listen: Listen) -> Result<TcpListener> {
    let address = match listen {
        Listen::At(address) => address,
        Listen::Everywhere(port) => match bind_both_families(port) {
            Ok(listener) => return Ok(listener),
            // The machine has no IPv6, or the port is taken, which the next try will say.
            Err(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
        },
    };
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

fn bind_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}

async fn dispatch(gate: Arc<Gate>) {
    loop {
        sleep(DISPATCH_INTERVAL).await;
        gate.images.dispatch();
    }
}

async fn serve(gate: Arc<Gate>, stream: TcpStream, acceptor: TlsAcceptor, watcher: Watcher) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await.ok()?.ok()?;
    let service = service_fn(move |request| {
        let reply = Arc::clone(&gate).route(request);
        async { Ok::<_, Infallible>(reply.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(HEAD_LIMIT);
    watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.ok()
}
