//! The name that a TLS client asks for.
//!
//! Many sites share the addresses of one delivery network, which goes by that name. Without a look at
//! it, a tunnel to an allowed host would lead to all of them.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::host::Host;

/// Reads a client's greeting. It returns the bytes, and the name in them if there is one. Anything but TLS is an error.
pub(super) async fn read(
    client: &mut (impl AsyncRead + Unpin),
) -> io::Result<(Vec<u8>, Option<Host>)> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::new();
    let mut parsed = 0;
    loop {
        if parsed == bytes.len() && client.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        parsed += acceptor.read_tls(&mut &bytes[parsed..])?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            let name = accepted.client_hello().server_name().map(Host::parse);
            let name = name.map(|it| it.ok_or(io::ErrorKind::InvalidData)).transpose()?;
            return Ok((bytes, name));
        }
    }
}
