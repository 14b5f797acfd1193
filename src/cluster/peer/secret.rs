//! The cluster's secret, as TLS 1.3 in which both ends prove that they know it.
//!
//! Every node derives the same Ed25519 key from the secret, presents it as a raw public key
//! (RFC 7250), and accepts no other. So there is no certificate to issue or to renew.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::hkdf;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Link;

/// Whoever can reach a node learns the public key, and can try guesses against it at leisure.
const MIN_BYTES: usize = 16;
const MAX_BYTES: usize = 4096;
const SALT: &[u8] = b"dassie cluster key 1";
/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("cannot read the cluster's secret in {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("the cluster's secret in {} must have {MIN_BYTES} to {MAX_BYTES} bytes; `openssl rand -hex 32` makes one", .0.display())]
    Length(PathBuf),
    #[error("cannot derive a key from the cluster's secret: {0}")]
    Tls(#[from] rustls::Error),
}

#[derive(Clone)]
pub struct Secret {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Secret {
    /// A byte order mark and white space around the secret are no part of it.
    pub fn read(path: &Path) -> Result<Self, SecretError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|cause| SecretError::Unreadable(path.into(), cause))?;
        let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if secret.len() < MIN_BYTES || bytes.len() > MAX_BYTES {
            return Err(SecretError::Length(path.into()));
        }
        Ok(Self::derive(secret)?)
    }

    fn derive(secret: &[u8]) -> Result<Self, rustls::Error> {
        let failed = || rustls::Error::General("no Ed25519 key".into());
        let mut seed = [0; 32];
        let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, SALT).extract(secret);
        extracted.expand(&[], hkdf::HKDF_SHA256).and_then(|key| key.fill(&mut seed)).map_err(|_| failed())?;

        #[allow(deprecated, reason = "ring has no post-quantum key exchange, as the manual says")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let private = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
        let private = provider.key_provider.load_private_key(private.into())?;
        let public = private.public_key().ok_or_else(failed)?.to_vec();
        let key = Arc::new(CertifiedKey::new(vec![public.clone().into()], private));
        let same_key = Arc::new(SameKey { public, algorithms: provider.signature_verification_algorithms });

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(same_key.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key.clone())));
        client.resumption = Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(same_key)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        server.send_tls13_tickets = 0;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub async fn connect(&self, socket: TcpStream) -> io::Result<Link> {
        let name = ServerName::from(socket.peer_addr()?.ip());
        Ok(Link::from(self.connector.connect(name, socket).await.map_err(explain)?))
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Link> {
        Ok(Link::from(self.acceptor.accept(socket).await.map_err(explain)?))
    }
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(
            rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied),
        ) => "it has another secret".to_owned(),
        Some(other) => format!("it does not speak the cluster's protocol ({other})"),
        None => return error,
    };
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}

#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

impl SameKey {
    fn compare(&self, presented: &CertificateDer<'_>) -> Verdict<()> {
        if **presented == *self.public { Ok(()) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }
}

/// The half that the verifiers of both ends have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            let key = SubjectPublicKeyInfoDer::from(&self.public[..]);
            verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.compare(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.compare(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const OURS: &[u8] = b"0123456789abcdef";

    /// Whether each end accepts the other.
    async fn meet(client: &Secret, server: &Secret) -> (bool, bool) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let dialled = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (client, server) = tokio::join!(client.connect(dialled), server.accept(listener.accept().await.unwrap().0));
        (client.is_ok(), server.is_ok())
    }

    #[tokio::test]
    async fn a_secret_saved_with_a_mark_and_a_line_end_is_the_same() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, ["\u{feff}".as_bytes(), OURS, b"\r\n"].concat()).unwrap();
        assert_eq!(meet(&Secret::read(file.path()).unwrap(), &Secret::derive(OURS).unwrap()).await, (true, true));
    }

    #[tokio::test]
    async fn a_client_that_accepts_the_server_is_still_refused_without_the_secret() {
        let (ours, mut theirs) = (Secret::derive(OURS).unwrap(), Secret::derive(b"fedcba9876543210").unwrap());
        assert_eq!(meet(&theirs, &ours).await, (false, false));

        let mut trusting = ClientConfig::clone(ours.connector.config());
        trusting.client_auth_cert_resolver = theirs.connector.config().client_auth_cert_resolver.clone();
        theirs.connector = Arc::new(trusting).into();
        assert_eq!(meet(&theirs, &ours).await, (true, false));
    }
}
