//! Serving one command's connections, for as long as it runs.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::Resource;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::host::HostPattern;
use super::proxy::Proxy;
use super::reach::Reach;
use super::upstream::{self, relay};

/// The proxy's port on a command's own loopback. No common server uses it.
const PROXY_PORT: u16 = 19_128;
/// A command's further connections wait, so that it cannot take all of the [`SEATS`].
const MAX_CONNECTIONS: usize = 128;

/// One for each connection of any command. Each takes two descriptors, and half of those are left for treegate's own work.
static SEATS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((limit / 4).min(1 << 16) as usize)
});

/// Dropping it closes every connection.
pub(crate) struct Gateway {
    passed_ports: Vec<u16>,
    proxy: Option<(u16, Arc<Proxy>)>,
    seats: Arc<Semaphore>,
    /// It is `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Gateway {
    /// For a command with a loopback of its own. The backend has to [`serve`](Self::serve) each of the
    /// [`ports`](Self::ports) there.
    pub fn for_own_loopback(reach: Reach) -> io::Result<Self> {
        let port = (PROXY_PORT..).find(|it| !reach.ports.contains(it)).unwrap_or_default();
        Self::new(reach, port)
    }

    /// For a command on this machine's loopback. The backend has to keep it to the [`ports`](Self::ports).
    pub fn for_shared_loopback(reach: Reach) -> io::Result<Self> {
        if reach.hosts.is_none() {
            return Self::new(reach, 0);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let gateway = Self::new(reach, listener.local_addr()?.port())?;
        gateway.serve(listener).map(|()| gateway)
    }

    fn new(reach: Reach, proxy_port: u16) -> io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("tg-gateway").enable_all().build()?;
        let Reach { ports, hosts } = reach;
        Ok(Self {
            passed_ports: ports.iter().copied().collect(),
            proxy: hosts.map(|hosts| (proxy_port, Proxy::new(hosts, ports).into())),
            seats: Semaphore::new(MAX_CONNECTIONS).into(),
            runtime: Some(runtime),
        })
    }

    pub fn proxy_port(&self) -> Option<u16> {
        self.proxy.as_ref().map(|(port, _)| *port)
    }

    /// All the ports of its loopback that lead the command somewhere.
    pub fn ports(&self) -> Vec<u16> {
        self.passed_ports.iter().copied().chain(self.proxy_port()).collect()
    }

    pub fn serve(&self, listener: TcpListener) -> io::Result<()> {
        let Some(runtime) = &self.runtime else { return Ok(()) };
        let port = listener.local_addr()?.port();
        let proxy = self.proxy.clone().filter(|it| it.0 == port).map(|it| it.1);
        let seats = self.seats.clone();
        listener.set_nonblocking(true)?;
        let _entered = runtime.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        runtime.spawn(async move {
            while let Ok(seat) = seats.clone().acquire_owned().await {
                let Ok((client, _)) = listener.accept().await else {
                    // Descriptors may be short for a moment.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let shared_seat = SEATS.acquire().await;
                let _ = client.set_nodelay(true);
                let proxy = proxy.clone();
                tokio::spawn(async move {
                    if let Some(proxy) = proxy {
                        proxy.serve(client).await;
                    } else if let Ok(server) = upstream::to_loopback(port).await {
                        relay(client, server).await;
                    }
                    drop((seat, shared_seat));
                });
            }
        });
        Ok(())
    }

    /// What the proxy has refused so far, each as the entry of `hosts` that would allow it.
    pub fn blocked(&self) -> Vec<HostPattern> {
        self.proxy.as_ref().map(|(_, proxy)| proxy.blocked()).unwrap_or_default()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // A lookup cannot be cancelled, and nobody is to wait for it.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
