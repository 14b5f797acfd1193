//! A persistent message's whole way through the engine: publish, commit, confirm, deliver and ack.

use std::hint::black_box;
use std::sync::Arc;

use dassie_codec::TableBuf;
use dassie_codec::protocol::{AMQPClass, basic, channel, confirm, queue};
use dassie_storage::UnixMillis;
use divan::Bencher;
use divan::counter::ItemsCount;

use crate::engine::Engine;
use crate::engine::io::{Batch, Command, ConnectionId, Output, Peer, Publish, Settle, Verdict};
use crate::engine::memory::Limits;

const CLIENT: ConnectionId = ConnectionId(0);
const QUEUE: &str = "orders";
/// Delivery mode 2.
const PERSISTENT: &[u8] = b"\x10\x00\x02";

/// An engine whose disk and client answer at once.
struct Rig {
    engine: Engine,
    delivered: u64,
}

impl Rig {
    fn new() -> Self {
        let mut engine = Engine::recover(Limits::within(1 << 30, 1 << 24), 0, UnixMillis(1), Vec::new()).unwrap();
        engine.connect(CLIENT, peer()).unwrap();
        let mut rig = Self { engine, delivered: 0 };
        let declare = queue::Declare { queue: QUEUE.into(), durable: true, ..Default::default() };
        let consume = basic::Consume { queue: QUEUE.into(), ..Default::default() };
        let methods = [
            AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: false })),
            AMQPClass::Queue(queue::AMQPMethod::Declare(declare)),
            AMQPClass::Basic(basic::AMQPMethod::Consume(consume)),
        ];
        rig.run(methods.into_iter().map(|method| Command::Method(method.into())));
        rig
    }

    fn run(&mut self, commands: impl Iterator<Item = Command>) {
        let commands = commands.map(|command| (1, command)).collect();
        self.engine.commands(CLIENT, Batch { commands, receipt: Arc::new(()) });
        self.engine.work();
        if let Some(commit) = self.engine.take_commit() {
            self.engine.committed(black_box(commit).number);
        }
        let mut weight = 0;
        self.engine.release(|_, outputs| {
            for output in outputs {
                weight += output.weight();
                if let Output::Deliver { content, .. } = output {
                    self.delivered += content.count as u64;
                }
            }
        });
        self.engine.written(CLIENT, weight);
    }
}

fn peer() -> Peer {
    let address = ([127, 0, 0, 1], 5672).into();
    Peer {
        user: "guest".into(),
        vhost: "/".into(),
        address,
        local_address: address,
        mechanism: "PLAIN".into(),
        tls: None,
        client_properties: TableBuf::new(),
        frame_max: 131_072,
        channel_max: 1,
        heartbeat_seconds: 0,
    }
}

/// So many 256-byte messages share a commit.
#[divan::bench(args = [1, 32, 1000])]
fn messages_per_commit(bencher: Bencher, count: u64) {
    let mut rig = Rig::new();
    let publish = Publish::copy_of(b"", QUEUE.as_bytes(), PERSISTENT, &[b'x'; 256], false);
    bencher.counter(ItemsCount::new(count)).bench_local(|| {
        let before = rig.delivered;
        rig.run((0..count).map(|_| Command::Publish(publish.clone())));
        assert_eq!(rig.delivered, before + count);
        let ack = |tag| Command::Settle(Settle { tag, multiple: false, verdict: Verdict::Ack });
        rig.run((before + 1..=rig.delivered).map(ack));
    });
}
