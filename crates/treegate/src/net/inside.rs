//! The way into the loopback of a service, or of a command whose ports are shown to the user.

use std::collections::BTreeSet;
use std::io;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// A loopback that is not this machine's.
pub(crate) trait Loopback: Send + Sync {
    fn connect(&self, port: u16) -> io::Result<Connection>;

    /// The ports at which something listens there.
    fn listening(&self) -> BTreeSet<u16>;
}

pub(crate) enum Connection {
    Direct(TcpStream),
    /// A program passes the bytes on.
    Relayed(UnixStream),
}

/// It leads to a command's loopback once the sandbox has made that.
#[derive(Clone, Default)]
pub(crate) struct Entrance(Arc<Mutex<Option<Inside>>>);

#[derive(Clone)]
struct Inside {
    loopback: Arc<dyn Loopback>,
    /// The ports at which treegate itself listens there.
    served: BTreeSet<u16>,
}

/// A port behind an entrance.
#[derive(Clone)]
pub(crate) struct Route {
    pub entrance: Entrance,
    pub port: u16,
    /// It is set by the first connection.
    pub is_used: Arc<AtomicBool>,
}

impl Entrance {
    pub fn to(loopback: Arc<dyn Loopback>) -> Self {
        let entrance = Self::default();
        entrance.open(loopback, BTreeSet::new());
        entrance
    }

    pub(super) fn open(&self, loopback: Arc<dyn Loopback>, served: BTreeSet<u16>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Inside { loopback, served });
    }

    /// The ports that the command has opened.
    pub fn listening(&self) -> BTreeSet<u16> {
        self.inside().map(|it| &it.loopback.listening() - &it.served).unwrap_or_default()
    }

    fn inside(&self) -> Option<Inside> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Route {
    /// Passes bytes between the `client` and the port, until both have closed.
    pub(super) async fn serve(self, client: tokio::net::TcpStream) -> io::Result<()> {
        self.is_used.store(true, Ordering::SeqCst);
        let loopback = self.entrance.inside().ok_or(io::ErrorKind::NotConnected)?.loopback;
        match tokio::task::spawn_blocking(move || loopback.connect(self.port)).await?? {
            Connection::Direct(server) => {
                server.set_nodelay(true)?;
                server.set_nonblocking(true)?;
                super::upstream::relay(client, tokio::net::TcpStream::from_std(server)?).await;
            }
            Connection::Relayed(server) => {
                server.set_nonblocking(true)?;
                super::upstream::relay(client, tokio::net::UnixStream::from_std(server)?).await;
            }
        }
        Ok(())
    }
}

/// The ports that listen in a `table` such as Linux's `/proc/net/tcp`.
pub(crate) fn listening_in(table: &str) -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    table.lines().filter_map(port).collect()
}
