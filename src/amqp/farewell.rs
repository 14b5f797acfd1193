//! The end of a connection: its last frames reach the client, and no client can drag it out.
//!
//! Closing a socket with unread bytes resets it, and a reset can destroy the frame that says why
//! the connection ended. So whatever the client still sends is read and thrown away.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use dassie_codec::protocol::{AMQPClass, connection};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::decode::{Decoder, Phase};
use super::outbox::Outbox;
use super::transport::{self, READ_BYTES, Transport};

/// For the client to take what is still unwritten.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// For it to answer and hang up after that.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Farewell<S> {
    pub stream: S,
    pub decoder: Decoder,
    pub outbox: Outbox,
    /// The outbox ends with `connection.close`.
    pub expects_answer: bool,
}

impl<S: Transport> Farewell<S> {
    pub async fn run(mut self) {
        self.decoder.close();
        // An error or a timeout leaves nothing to do but what comes next anyway: drop the socket.
        if let Ok(Ok(())) = timeout(FLUSH_TIMEOUT, self.flush()).await {
            let _ = timeout(ANSWER_TIMEOUT, self.part()).await;
        }
    }

    async fn part(&mut self) -> io::Result<()> {
        if self.expects_answer {
            while self.decoder.phase() == Phase::Closing {
                poll_fn(|context| self.poll_discard(context)).await?;
            }
            if self.decoder.phase() == Phase::AskedToClose {
                let close_ok = AMQPClass::Connection(connection::AMQPMethod::CloseOk(connection::CloseOk {}));
                self.outbox.push_method(0, &close_ok).map_err(io::Error::other)?;
                self.flush().await?;
            }
        }
        self.stream.shutdown().await?;
        loop {
            poll_fn(|context| self.poll_discard(context)).await?;
        }
    }

    /// Reads meanwhile, since a client that is stuck in a write does not read.
    async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|context| {
            while self.outbox.poll_flush(&mut self.stream, context)?.is_pending() {
                ready!(self.poll_discard(context))?;
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    fn poll_discard(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        transport::poll_read(&mut self.stream, context, READ_BYTES, |input| drop(self.decoder.decode(input)))
    }
}
