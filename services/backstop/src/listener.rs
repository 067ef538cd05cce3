//! Accepts connections, with or without TLS.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LISTEN_BACKLOG: u32 = 8192;

pub struct TlsFiles<'a> {
    pub certificate_chain: &'a Path,
    pub private_key: &'a Path,
}

struct TlsConnection {
    stream: Box<TlsStream<TcpStream>>,
    peer: SocketAddr,
}

/// Resolves to `None` if the handshake fails or times out.
type Handshake = BoxFuture<'static, Option<TlsConnection>>;

pub struct Listener {
    tcp: TcpListener,
    tls: Option<TlsAcceptor>,
    handshakes: FuturesUnordered<Handshake>,
}

impl Listener {
    pub async fn bind(address: &str, tls_files: Option<TlsFiles<'_>>) -> anyhow::Result<Self> {
        let tls = tls_files.map(build_tls_acceptor).transpose().context("cannot use the TLS certificate and key")?;
        let tcp = bind_tcp(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { tcp, tls, handshakes: FuturesUnordered::new() })
    }
}

impl axum::serve::Listener for Listener {
    type Io = Either<TcpStream, Box<TlsStream<TcpStream>>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let _ = stream.set_nodelay(true);
                    let Some(acceptor) = &self.tls else { return (Either::Left(stream), peer) };
                    self.handshakes.push(start_handshake(acceptor, stream, peer));
                }
                Some(connection) = self.handshakes.next() => {
                    if let Some(TlsConnection { stream, peer }) = connection {
                        return (Either::Right(stream), peer);
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn bind_tcp(address: &str) -> anyhow::Result<TcpListener> {
    let address = tokio::net::lookup_host(address).await?.next().context("it has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(LISTEN_BACKLOG)?)
}

fn build_tls_acceptor(files: TlsFiles<'_>) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(files.certificate_chain)?.collect::<Result<_, _>>()?;
    let provider = rustls::crypto::CryptoProvider::get_default().context("no cryptography is installed")?;
    let mut config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(files.private_key)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn start_handshake(acceptor: &TlsAcceptor, stream: TcpStream, peer: SocketAddr) -> Handshake {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))
        .map(move |result| Some(TlsConnection { stream: Box::new(result.ok()?.ok()?), peer }))
        .boxed()
}
