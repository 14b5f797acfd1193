//! One consuming connection, which checks every message.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::link::{Link, be64, frame, long, short, text_field};
use crate::plan::{Mode, Plan, STAMP};
use crate::run::{Run, unix_nanos};

/// The broker's clock counts whole milliseconds.
const CLOCK_GRAIN_NANOS: u64 = 1_000_000;

/// What has arrived from one publisher.
enum Arrivals {
    /// The sequence number that each group must have next.
    Ordered(Vec<u64>),
    /// A bit for each sequence number.
    Unordered(Vec<u64>),
}

impl Arrivals {
    fn new(plan: &Plan) -> Arrivals {
        if plan.ordered {
            Arrivals::Ordered((0..plan.groups.max(1)).collect())
        } else {
            Arrivals::Unordered(Vec::new())
        }
    }

    fn record(&mut self, sequence: u64) {
        match self {
            Arrivals::Ordered(next) => {
                let groups = next.len() as u64;
                let expected = &mut next[(sequence % groups) as usize];
                assert_eq!(sequence, *expected, "a message was lost, repeated or reordered");
                *expected += groups;
            }
            Arrivals::Unordered(seen) => {
                let (word, bit) = (sequence as usize / 64, 1 << (sequence % 64));
                seen.resize(seen.len().max(word + 1), 0);
                assert!(seen[word] & bit == 0, "message {sequence} was repeated");
                seen[word] |= bit;
            }
        }
    }
}

fn subscribe(plan: &Plan, index: usize) -> Link {
    let mut link = Link::open(plan.port);
    let arguments = if plan.queue_type == "stream" { text_field("x-stream-offset", "first") } else { Vec::new() };
    let no_ack = 2 * u8::from(!plan.durable);
    link.call(60, 10, &[&[0; 4], &plan.prefetch.to_be_bytes(), &[0]]);
    link.call(60, 20, &[&[0, 0], &short(&plan.queue(index)), &short("load"), &[no_ack], &long(&arguments)]);
    link
}

fn settle(out: &mut Vec<u8>, plan: &Plan, tag: u64) {
    let (method, requeue) = if plan.mode == Mode::Requeue { (120, 2) } else { (80, 0) };
    frame(out, 1, 1, &[&[0, 60, 0, method], &tag.to_be_bytes(), &[requeue | u8::from(plan.ack_every > 1)]]);
}

/// Consumes one queue and returns the latencies of paced messages, in nanoseconds.
pub fn consume(run: &Run, index: usize) -> Vec<u64> {
    let plan = &run.plan;
    let mut link = subscribe(plan, index);
    let mut arrivals: Vec<_> = (0..plan.publishers).map(|_| Arrivals::new(plan)).collect();
    let patience = Duration::from_secs(60) + Duration::from_millis(plan.delay);
    run.ready.wait();
    link.socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
    let (mut latencies, mut body, mut settlements) = (Vec::new(), Vec::new(), Vec::new());
    let (mut tag, mut settled, mut last_heard) = (0u64, 0, Instant::now());
    loop {
        let before = tag;
        while let Some((kind, payload)) = link.next_frame() {
            if kind != 3 {
                continue;
            }
            body.extend_from_slice(payload);
            if body.len() < plan.size {
                continue;
            }
            let (publisher, sequence, sent_at) = (be64(&body) as usize, be64(&body[8..]), be64(&body[16..]));
            assert!(&body[STAMP..] == run.filler(sequence), "a body changed");
            assert!(plan.count == 0 || sequence < plan.count, "message {sequence} is beyond the count");
            arrivals[publisher].record(sequence);
            if plan.delay > 0 {
                assert!(unix_nanos() + CLOCK_GRAIN_NANOS >= sent_at + plan.delay * 1_000_000, "a message came early");
            }
            if plan.rate > 0 {
                latencies.push(unix_nanos().saturating_sub(sent_at));
            }
            body.clear();
            tag += 1;
            if plan.durable && tag - settled >= plan.ack_every {
                settle(&mut settlements, plan, tag);
                settled = tag;
            }
        }
        link.output.append(&mut settlements);
        link.flush();
        let consumed = run.consumed.fetch_add(tag - before, SeqCst) + tag - before;
        if run.publishing_ended.load(SeqCst) && consumed >= run.published.load(SeqCst) * plan.copies() {
            break;
        }
        if link.fill() {
            last_heard = Instant::now();
        }
        assert!(last_heard.elapsed() < patience, "messages are missing after {patience:?} of silence");
    }
    if plan.durable && settled < tag {
        settle(&mut link.output, plan, tag);
    }
    link.close();
    latencies
}
