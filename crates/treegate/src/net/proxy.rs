//! The HTTP proxy: it makes tunnels, and passes on plain requests.
//!
//! A name is looked up once, and the connection goes to the very addresses that were judged.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, PoisonError};

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::host::{Destination, Host, HostPattern};
use super::reach::Hosts;
use super::{hello, upstream};

/// Further hosts are refused all the same, but not listed.
const MAX_LISTED: usize = 50;
const TLS_PORT: u16 = 443;

type Answer = Response<Either<Incoming, Full<Bytes>>>;

pub(super) struct Proxy {
    hosts: Hosts,
    local_ports: BTreeSet<u16>,
    users_proxies: Matcher,
    blocked: Mutex<Vec<HostPattern>>,
}

/// Why a request gets no connection.
enum Obstacle {
    /// This entry of `hosts` would allow it.
    Refused(HostPattern),
    Failed(io::Error),
}

/// How an allowed destination is reached.
enum Route {
    Straight(TcpStream),
    Through(Intercept),
}

/// A tunnel that has been granted. It begins once the client has its answer.
struct Tunnel {
    client: OnUpgrade,
    server: TcpStream,
    destination: Destination,
}

impl Proxy {
    pub fn new(hosts: Hosts, local_ports: BTreeSet<u16>) -> Self {
        let exceptions = ["NO_PROXY", "no_proxy"].into_iter().find_map(|it| std::env::var(it).ok());
        let users_proxies = match hosts.proxy.clone() {
            Some(address) => {
                Matcher::builder().all(address).no(exceptions.unwrap_or_default()).build()
            }
            None => Matcher::from_env(),
        };
        Self { hosts, local_ports, users_proxies, blocked: Mutex::default() }
    }

    pub fn blocked(&self) -> Vec<HostPattern> {
        self.blocked.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn serve(&self, client: TcpStream) {
        let granted = Mutex::new(None);
        let service = hyper::service::service_fn(|request| async {
            let (answer, tunnel) = self.answer(request).await;
            *granted.lock().unwrap_or_else(PoisonError::into_inner) = tunnel;
            Ok::<_, Infallible>(answer)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.preserve_header_case(true).half_close(true).auto_date_header(false);
        let _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
        if let Some(tunnel) = granted.into_inner().unwrap_or_else(PoisonError::into_inner) {
            let _ = self.tunnel(tunnel).await;
        }
    }

    async fn answer(&self, mut request: Request<Incoming>) -> (Answer, Option<Tunnel>) {
        let is_tunnel = request.method() == Method::CONNECT;
        let is_plain = request.uri().scheme_str() == Some("http");
        let Some(destination) = Destination::of(request.uri()).filter(|_| is_tunnel || is_plain)
        else {
            let text = "this is treegate's proxy, which takes CONNECT or a whole http:// address";
            return (own_answer(StatusCode::BAD_REQUEST, text), None);
        };
        let result = if is_tunnel {
            let client = hyper::upgrade::on(&mut request);
            self.connect(&destination).await.map(|server| {
                let tunnel = Tunnel { client, server, destination: destination.clone() };
                (Response::new(Either::Right(Full::default())), Some(tunnel))
            })
        } else {
            self.pass_on(request, &destination).await.map(|answer| (answer, None))
        };
        result.unwrap_or_else(|obstacle| (self.explain(obstacle, &destination), None))
    }

    async fn route(&self, destination: &Destination, scheme: &str) -> Result<Route, Obstacle> {
        if destination.host.is_localhost() {
            return match self.local_ports.contains(&destination.port) {
                true => Ok(Route::Straight(upstream::to_loopback(destination.port).await?)),
                false => Err(Obstacle::Refused(destination.clone().into())),
            };
        }
        if !self.hosts.has(destination) {
            return Err(Obstacle::Refused(HostPattern::of(destination.host.clone())));
        }
        let address = format!("{scheme}://{destination}").parse().map_err(io::Error::other)?;
        let users_proxy = self.users_proxies.intercept(&address);
        let found = match upstream::resolve(destination).await {
            // Behind a proxy, often only that knows the names of the outside.
            Err(_) if users_proxy.is_some() => Vec::new(),
            found => found?,
        };
        if let Some(barred) = found.iter().find(|it| !self.hosts.admits(destination, it.ip())) {
            let host = Host::Address(barred.ip().to_canonical());
            return Err(Obstacle::Refused(Destination { host, port: destination.port }.into()));
        }
        Ok(match users_proxy {
            Some(proxy) => Route::Through(proxy),
            None => Route::Straight(upstream::to_any(&found).await?),
        })
    }

    async fn connect(&self, destination: &Destination) -> Result<TcpStream, Obstacle> {
        Ok(match self.route(destination, "https").await? {
            Route::Straight(server) => server,
            Route::Through(proxy) => upstream::through(&proxy, destination).await?,
        })
    }

    async fn tunnel(&self, Tunnel { client, mut server, destination }: Tunnel) -> io::Result<()> {
        let parts = client.await.map_err(io::Error::other)?.downcast::<TokioIo<TcpStream>>();
        let parts = parts.map_err(|_| io::ErrorKind::Unsupported)?;
        let mut client = parts.io.into_inner();
        let mut early = &parts.read_buf[..];
        if destination.port == TLS_PORT && !self.hosts.has_any() {
            let (greeting, name) = hello::read(&mut (&mut early).chain(&mut client)).await?;
            let is_allowed = |host: &Host| {
                *host == destination.host
                    || self.hosts.has(&Destination { host: host.clone(), port: TLS_PORT })
            };
            if let Some(other) = name.filter(|it| !is_allowed(it)) {
                self.note(HostPattern::of(other));
                return Ok(());
            }
            server.write_all(&greeting).await?;
        }
        server.write_all(early).await?;
        upstream::relay(client, server).await;
        Ok(())
    }

    /// Each request gets a connection of its own, so none can follow another to a host that it was not judged for.
    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        destination: &Destination,
    ) -> Result<Answer, Obstacle> {
        let host = match destination.port {
            80 => destination.host.to_string(),
            _ => destination.to_string(),
        };
        let mut target = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
        let headers = request.headers_mut();
        drop_connection_headers(headers);
        headers.insert(header::HOST, HeaderValue::try_from(&host).map_err(io::Error::other)?);
        let server = match self.route(destination, "http").await? {
            Route::Straight(server) => server,
            Route::Through(proxy) if upstream::speaks_http(&proxy) => {
                target.insert_str(0, &format!("http://{host}"));
                let login = proxy.basic_auth().cloned();
                headers.extend(login.map(|it| (header::PROXY_AUTHORIZATION, it)));
                // The answer to it would repeat the request, with that login in it.
                if request.method() == Method::TRACE {
                    return Ok(own_answer(
                        StatusCode::METHOD_NOT_ALLOWED,
                        "TRACE is not passed on",
                    ));
                }
                upstream::to_proxy(&proxy).await?
            }
            Route::Through(proxy) => upstream::through(&proxy, destination).await?,
        };
        *request.uri_mut() = Uri::try_from(target).map_err(io::Error::other)?;

        let mut client = hyper::client::conn::http1::Builder::new();
        let handshake = client.preserve_header_case(true).handshake(TokioIo::new(server));
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let mut answer = sender.send_request(request).await.map_err(io::Error::other)?;
        drop_connection_headers(answer.headers_mut());
        Ok(answer.map(Either::Left))
    }

    fn explain(&self, obstacle: Obstacle, destination: &Destination) -> Answer {
        match obstacle {
            Obstacle::Failed(error) => own_answer(
                StatusCode::BAD_GATEWAY,
                &format!("treegate cannot reach {destination}: {error}"),
            ),
            Obstacle::Refused(entry) => {
                let text = format!(
                    "treegate's sandbox blocks {destination}. Only the user can allow it, with `--allow-host {entry}`"
                );
                self.note(entry);
                own_answer(StatusCode::FORBIDDEN, &text)
            }
        }
    }

    fn note(&self, entry: HostPattern) {
        let mut blocked = self.blocked.lock().unwrap_or_else(PoisonError::into_inner);
        if blocked.len() < MAX_LISTED && !blocked.contains(&entry) {
            blocked.push(entry);
        }
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// The `text` is in the status line too, since that is all that most programs show of a refused tunnel.
fn own_answer(status: StatusCode, text: &str) -> Answer {
    let mut answer = Response::new(Either::Right(format!("{text}\n").into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    if let Ok(reason) = ReasonPhrase::try_from(text.to_owned()) {
        answer.extensions_mut().insert(reason);
    }
    answer
}

fn drop_connection_headers(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"] {
        headers.remove(name);
    }
}
