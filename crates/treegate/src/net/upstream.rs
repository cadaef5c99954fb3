//! Connections to the outside: straight to an address, or through the user's own proxy.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Intercept;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tower_service::Service;

use super::host::{Destination, Host};

const PATIENCE: Duration = Duration::from_secs(15);
const BUFFER_BYTES: usize = 64 << 10;

/// IPv4 comes first, since a route for IPv6 is more often there and broken.
pub(super) async fn resolve(destination: &Destination) -> io::Result<Vec<SocketAddr>> {
    let port = destination.port;
    let mut addresses: Vec<_> = match &destination.host {
        Host::Address(address) => vec![(*address, port).into()],
        Host::Name(name) => tokio::net::lookup_host((name.as_str(), port)).await?.collect(),
    };
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

pub(super) async fn to_loopback(port: u16) -> io::Result<TcpStream> {
    to_any(&[(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]).await
}

/// The error is that of the first address.
pub(super) async fn to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = None;
    for address in addresses {
        match tokio::time::timeout(PATIENCE, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Err(error)) => failure = failure.or(Some(error)),
            Err(timeout) => failure = failure.or(Some(timeout.into())),
        }
    }
    Err(failure.unwrap_or(io::ErrorKind::NotFound.into()))
}

/// Whether the user's proxy takes a plain request as it is, with its whole address.
pub(super) fn speaks_http(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str() == Some("http")
}

/// A connection to the user's proxy itself.
pub(super) async fn to_proxy(proxy: &Intercept) -> io::Result<TcpStream> {
    Ok(connector().call(proxy.uri().clone()).await.map_err(of_users_proxy)?.into_inner())
}

/// A tunnel through the user's proxy. That gets the name, by which its own rules go.
pub(super) async fn through(proxy: &Intercept, destination: &Destination) -> io::Result<TcpStream> {
    let address = proxy.uri().clone();
    let target: Uri = format!("https://{destination}").parse().map_err(io::Error::other)?;
    let stream = match address.scheme_str() {
        Some("http") => {
            let tunnel = Tunnel::new(address, connector());
            let mut tunnel =
                proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            tunnel.call(target).await.map_err(of_users_proxy)?
        }
        Some("socks5" | "socks5h") => {
            let mut tunnel = SocksV5::new(address, connector());
            if let Some((user, password)) = proxy.raw_auth() {
                tunnel = tunnel.with_auth(user.into(), password.into());
            }
            tunnel.call(target).await.map_err(of_users_proxy)?
        }
        _ => return Err(of_users_proxy("its address must begin with http:// or socks5://")),
    };
    Ok(stream.into_inner())
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(PATIENCE));
    connector
}

fn of_users_proxy(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the user's own proxy failed: {error}"))
}

/// Passes bytes both ways until both sides have closed, or one has failed.
pub(super) async fn relay(mut client: TcpStream, mut server: impl AsyncRead + AsyncWrite + Unpin) {
    let size = BUFFER_BYTES;
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await;
}
