//! A short-lived AMQP connection inside the process, so that a request meets every check that a client does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dassie_codec::TableBuf;
use dassie_codec::protocol::{AMQPClass, channel, connection};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use crate::engine::io::{Batch, Command, Output, Peer};
use crate::engine::refusal::Code;
use crate::http::caller::Caller;
use crate::http::error::{Error, Result};
use crate::node::{self, Handle, Stopped};

const CHANNEL: u16 = 1;
/// Room for the largest headers that a request can hold, and for any that a client has published.
const FRAME_MAX: u32 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Session {
    line: node::Session,
    outputs: UnboundedReceiver<Vec<Output>>,
    unread: VecDeque<Output>,
}

impl Session {
    /// With one open channel.
    pub async fn open(node: &Handle, caller: &Caller, vhost: &str) -> Result<Self> {
        let peer = Peer {
            user: caller.name.clone(),
            vhost: vhost.to_owned(),
            address: caller.client.address,
            local_address: caller.client.local_address,
            mechanism: "HTTP".to_owned(),
            tls: None,
            client_properties: TableBuf::new(),
            frame_max: FRAME_MAX,
            channel_max: CHANNEL,
            heartbeat_seconds: 0,
        };
        let (line, outputs) = node.open(peer).await.map_err(|refusal| match refusal.code {
            Code::NotAllowed => Error::not_authorised(refusal.text),
            _ => refusal.into(),
        })?;
        let mut session = Self { line, outputs, unread: VecDeque::new() };
        session.call(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await?;
        Ok(session)
    }

    pub fn send(&self, command: Command) {
        self.line.send(Batch { commands: vec![(CHANNEL, command)], receipt: Arc::new(()) });
    }

    pub async fn call(&mut self, method: AMQPClass) -> Result<Output> {
        self.send(Command::Method(Box::new(method)));
        self.receive().await
    }

    /// A close from the broker is an error.
    pub async fn receive(&mut self) -> Result<Output> {
        loop {
            if let Some(output) = self.unread.pop_front() {
                self.line.written(output.weight());
                return refusal_in(&output).map_or(Ok(output), Err);
            }
            let late = |_| Error::unavailable("no answer came in time: the disk may be full or stalled");
            self.unread.extend(timeout(PATIENCE, self.outputs.recv()).await.map_err(late)?.ok_or(Stopped)?);
        }
    }

    /// Returns once all that was sent is durable.
    pub async fn close(mut self) -> Result<()> {
        let close = channel::Close { reply_code: 200, ..Default::default() };
        self.call(AMQPClass::Channel(channel::AMQPMethod::Close(close))).await.map(drop)
    }
}

fn refusal_in(output: &Output) -> Option<Error> {
    let Output::Method { method, .. } = output else { return None };
    let (code, text) = match &**method {
        AMQPClass::Channel(channel::AMQPMethod::Close(close)) => (close.reply_code, close.reply_text.as_str()),
        AMQPClass::Connection(connection::AMQPMethod::Close(close)) => (close.reply_code, close.reply_text.as_str()),
        _ => return None,
    };
    let known = [Code::NotFound, Code::AccessRefused, Code::ConnectionForced];
    let code = known.into_iter().find(|known| *known as u16 == code).unwrap_or(Code::PreconditionFailed);
    Some(code.because(text.split_once(" - ").map_or(text, |(_, reason)| reason)).into())
}
