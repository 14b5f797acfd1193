//! Takes a client from its accepted socket through the handshake to its end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use dassie_codec::protocol::{AMQPClass, connection};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{Instrument, debug, info, warn, warn_span};

use super::connection::Connection;
use super::decode::{DecodeLimits, Decoder};
use super::farewell::Farewell;
use super::handshake::{self, HANDSHAKE_FRAME_MAX, Handshake, HandshakeError};
use super::intake::{Account, Intake};
use super::outbox::Outbox;
use super::reader::Reader;
use super::transport::{Origin, Transport};
use crate::access::Access;
use crate::engine::refusal::Code;
use crate::net::{self, Listener, Stopping};
use crate::node::Handle;

/// For the names and properties of the two largest messages.
const UNFINISHED_SLACK_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_connections: usize,
    /// How many clients beyond that are told why they cannot stay. Any more are just dropped.
    pub max_turned_away: usize,
    pub handshake_timeout: Duration,
    pub max_message_bytes: u64,
}

/// What all AMQP connections share.
pub struct Server {
    node: Handle,
    access: Access,
    limits: Limits,
    intake: Arc<Intake>,
    cluster_name: String,
    seats: Arc<Semaphore>,
    doorstep: Arc<Semaphore>,
    stopping: Stopping,
}

impl Server {
    pub fn new(node: Handle, access: Access, limits: Limits, stopping: Stopping) -> Arc<Self> {
        Arc::new(Self {
            intake: Intake::new(node.intake_bytes()),
            cluster_name: format!("dassie@{}", rustix::system::uname().nodename().to_string_lossy()),
            seats: Arc::new(Semaphore::new(limits.max_connections)),
            doorstep: Arc::new(Semaphore::new(limits.max_turned_away)),
            node,
            access,
            limits,
            stopping,
        })
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) {
        listener.serve(self.stopping.clone(), |stream, address| self.clone().admit(stream, address)).await;
    }

    fn admit(self: Arc<Self>, stream: TcpStream, address: SocketAddr) -> Option<impl Future<Output = ()> + use<>> {
        let origin = Origin { address, local_address: net::canonical(stream.local_addr().ok()?), tls: None };
        let (place, has_seat) = match self.seats.clone().try_acquire_owned() {
            Ok(seat) => (seat, true),
            Err(_) => (self.doorstep.clone().try_acquire_owned().ok()?, false),
        };
        let task = async move {
            // Each stage is boxed, so that a connection pays only for the one it is in.
            let farewell = match Box::pin(self.open(stream, origin, has_seat)).await {
                Ok((connection, ahead)) => Box::pin(connection.run(ahead)).await,
                Err(farewell) => farewell,
            };
            if let Some(farewell) = farewell {
                Box::pin(farewell.run()).await;
            }
            drop(place);
        };
        Some(task.instrument(warn_span!("amqp", client = %address)))
    }

    /// The open connection and the bytes that it has sent ahead, or else what is left to say.
    async fn open<S: Transport>(
        &self,
        mut stream: S,
        origin: Origin,
        has_seat: bool,
    ) -> Result<(Connection<S>, Vec<u8>), Option<Farewell<S>>> {
        let Limits { handshake_timeout, max_connections, .. } = self.limits;
        let mut unread = Vec::new();
        let handshake = Handshake { stream: &mut stream, unread: &mut unread };
        let outcome = tokio::select! {
            () = self.stopping.clone().wait() => return Err(None),
            outcome = timeout(handshake_timeout, handshake.run(origin, &self.cluster_name, &self.access)) => outcome,
        };
        let peer = match outcome {
            Ok(Ok(peer)) => peer,
            Ok(Err(error)) => return Err(self.refuse(stream, unread, error)),
            Err(_) => {
                warn!("handshake not finished within {handshake_timeout:?}");
                return Err(None);
            }
        };

        let (frame_max, heartbeat_seconds) = (peer.frame_max, peer.heartbeat_seconds);
        let (user, vhost) = (peer.user.clone(), peer.vhost.clone());
        // Only here do all clients expect a refusal, and pass its text on.
        let opened = if has_seat {
            self.node.open(peer).await
        } else {
            let text = format!("connection refused: node connection limit ({max_connections}) is reached");
            Err(Code::NotAllowed.because(text))
        };
        let session = match opened {
            Ok(session) => session,
            Err(refusal) => return Err(self.refuse(stream, unread, HandshakeError::Refused(refusal, handshake::OPEN))),
        };
        info!(user, vhost, "connection opened");

        let mut outbox = Outbox::new(frame_max);
        let open_ok = AMQPClass::Connection(connection::AMQPMethod::OpenOk(connection::OpenOk {}));
        outbox.push_method(0, &open_ok).map_err(|_| None)?;
        let reader = Reader::new(self.decoder(frame_max), Account::new(self.intake.clone()));
        Ok((Connection::new(stream, session, reader, outbox, heartbeat_seconds), unread))
    }

    fn refuse<S>(&self, stream: S, mut unread: Vec<u8>, error: HandshakeError) -> Option<Farewell<S>> {
        match error {
            HandshakeError::Probe => debug!("{error}"),
            _ => warn!("handshake failed: {error}"),
        }
        let (last_word, expects_answer) = match error {
            HandshakeError::Probe | HandshakeError::HungUp | HandshakeError::Io(_) => return None,
            HandshakeError::OtherProtocol(_) | HandshakeError::Login { refusal: None, .. } => (None, false),
            HandshakeError::Closed => {
                (Some(AMQPClass::Connection(connection::AMQPMethod::CloseOk(connection::CloseOk {}))), false)
            }
            HandshakeError::Login { refusal: Some(refusal), .. } => (Some(refusal.connection_close((0, 0))), true),
            HandshakeError::Refused(refusal, blame) => (Some(refusal.connection_close(blame)), true),
        };
        let mut outbox = Outbox::new(HANDSHAKE_FRAME_MAX);
        if let Some(method) = last_word {
            outbox.push_method(0, &method).ok()?;
        }
        let mut decoder = self.decoder(HANDSHAKE_FRAME_MAX);
        decoder.close();
        decoder.decode(&mut unread);
        Some(Farewell { stream, decoder, outbox, expects_answer })
    }

    fn decoder(&self, frame_max: u32) -> Decoder {
        let max_message_bytes = self.limits.max_message_bytes;
        let two_messages = 2 * max_message_bytes as usize + UNFINISHED_SLACK_BYTES;
        Decoder::new(DecodeLimits {
            frame_max,
            max_message_bytes,
            max_unfinished_bytes: two_messages.max(self.node.intake_bytes()),
        })
    }
}
