//! `dassie consume`. It speaks AMQP because the HTTP API removes a message before anyone has read it.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::remote::AmqpOption;
use super::{Action, Remote, input, message};
use crate::cli::Outcome;
use crate::cli::logging::OneLine;
use crate::client::{Connection, Extent, Message, Subscription};

const PREFETCH: u16 = 100;

#[derive(Args)]
pub struct Consume {
    #[arg(value_parser = input::name)]
    queue: String,

    /// Stop after this many messages
    #[arg(long, short = 'n')]
    count: Option<u64>,

    /// Wait for new messages, instead of ending with those that the queue holds now
    #[arg(long, short)]
    follow: bool,

    #[command(flatten)]
    amqp: AmqpOption,
}

#[derive(Clone, Copy)]
enum Form {
    Json,
    Escaped,
    Raw,
}

impl Action for Consume {
    fn run(self, remote: &mut Remote) -> Outcome {
        let form = match (remote.json, io::stdout().is_terminal()) {
            (true, _) => Form::Json,
            (false, true) => Form::Escaped,
            (false, false) => Form::Raw,
        };
        let connection = remote.connect(&self.amqp, "dassie consume")?;
        remote.api.block_on(self.consume(connection, form))
    }
}

impl Consume {
    async fn consume(&self, connection: Connection, form: Form) -> Outcome {
        let extent = Extent { count: self.count, follow: self.follow, prefetch: PREFETCH };
        let mut source = Subscription::start(connection, &self.queue, extent).await?;
        let printed = print_all(&mut source, form).await;
        let closed = source.close().await;
        printed.and(closed.map(drop).map_err(Into::into))
    }
}

async fn print_all(source: &mut Subscription, form: Form) -> Outcome {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut out = BufWriter::new(io::stdout());
    let mut printed = 0;
    loop {
        while let Some(message) = source.next_message()? {
            print(&mut out, message, form)?;
            printed += 1;
        }
        out.flush()?;
        source.settle(printed);
        if source.has_ended() {
            return Ok(());
        }
        tokio::select! {
            outcome = source.wait() => outcome?,
            _ = interrupt.recv() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
        }
    }
}

fn print(out: &mut impl Write, message: &Message, form: Form) -> io::Result<()> {
    match form {
        Form::Json => writeln!(out, "{}", message::to_json(message)),
        Form::Escaped => writeln!(out, "{}", OneLine(String::from_utf8_lossy(&message.body))),
        Form::Raw => out.write_all(&message.body).and_then(|()| writeln!(out)),
    }
}
