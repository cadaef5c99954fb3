//! Serving one command's connections, for as long as it runs.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::Resource;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::host::HostPattern;
use super::inside::{Entrance, Loopback, Route};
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
    services: BTreeMap<u16, Route>,
    entrance: Option<Entrance>,
    proxy: Option<(u16, Arc<Proxy>)>,
    seats: Arc<Semaphore>,
    /// It is `None` only while it is dropped.
    runtime: Option<Runtime>,
}

/// Where the connections to one port go.
#[derive(Clone)]
enum Onward {
    Proxy(Arc<Proxy>),
    /// To this port of the user's loopback.
    Users(u16),
    Inside(Route),
}

impl Onward {
    async fn serve(self, client: tokio::net::TcpStream) {
        match self {
            Self::Proxy(proxy) => proxy.serve(client).await,
            Self::Users(port) => {
                if let Ok(server) = upstream::to_loopback(port).await {
                    relay(client, server).await;
                }
            }
            Self::Inside(route) => _ = route.serve(client).await,
        }
    }
}

impl Gateway {
    /// For a command with a loopback of its own. The backend has to [`serve`](Self::serve) each of the
    /// [`ports`](Self::ports) there.
    pub fn for_own_loopback(reach: Reach) -> io::Result<Self> {
        let is_free =
            |port: &u16| !reach.ports.contains(port) && !reach.services.contains_key(port);
        let port = (PROXY_PORT..).find(is_free).unwrap_or_default();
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
        let Reach { mut ports, hosts, services, entrance } = reach;
        ports.retain(|it| !services.contains_key(it));
        Ok(Self {
            passed_ports: ports.iter().copied().collect(),
            services,
            entrance,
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
        self.passed_ports
            .iter()
            .chain(self.services.keys())
            .copied()
            .chain(self.proxy_port())
            .collect()
    }

    /// Opens the command's entrance, if it has one, to its own `loopback`.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only there has it one"))]
    pub fn has_entered(&self, loopback: Arc<dyn Loopback>) {
        if let Some(entrance) = &self.entrance {
            entrance.open(loopback, self.ports().into_iter().collect());
        }
    }

    pub fn serve(&self, listener: TcpListener) -> io::Result<()> {
        let port = listener.local_addr()?.port();
        let proxy = self.proxy.clone().filter(|it| it.0 == port).map(|it| Onward::Proxy(it.1));
        let service = self.services.get(&port).cloned().map(Onward::Inside);
        self.accept(listener, proxy.or(service).unwrap_or(Onward::Users(port)))
    }

    pub(super) fn forward(&self, listener: TcpListener, route: Route) -> io::Result<()> {
        self.accept(listener, Onward::Inside(route))
    }

    fn accept(&self, listener: TcpListener, onward: Onward) -> io::Result<()> {
        let Some(runtime) = &self.runtime else { return Ok(()) };
        // The connections to a database stay open, and must not keep a command from the proxy.
        let seats = match onward {
            Onward::Inside(_) => Semaphore::new(MAX_CONNECTIONS * 4).into(),
            Onward::Proxy(_) | Onward::Users(_) => self.seats.clone(),
        };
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
                let onward = onward.clone();
                tokio::spawn(async move {
                    onward.serve(client).await;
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
