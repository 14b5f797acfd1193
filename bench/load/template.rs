//! A publish's method and header frames, encoded once and patched for each message.

use crate::link::{frame, long, number_field, short, text_field};
use crate::plan::{GROUP_HEADER, Plan};

// Stand-ins, each as long as what replaces it.
const KEY: &str = "<<<<<<<<<<deduplication>>>>>>>>>";
const GROUP: &str = "<-group>";
const TENANT: &str = "<tenant>";
const SEQUENCE: [u8; 8] = *b"<number>";

/// SplitMix64's finalizer: one-to-one, and it looks random.
fn scramble(mut number: u64) -> u64 {
    number = (number ^ (number >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    number = (number ^ (number >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    number ^ (number >> 31)
}

/// Fills `digits` with the lowest hexadecimal digits of `number`.
fn write_hex(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[number as usize % 16];
        number /= 16;
    }
}

/// The topic binding that matches one tenant's routing keys.
pub fn topic_pattern(queue: usize, tenant: u64) -> String {
    let tail = ["order.created", "*.created", "order.*", "#"][tenant as usize % 4];
    format!("{queue}.{tenant:08x}.{tail}")
}

pub struct Template<'a> {
    plan: &'a Plan,
    frames: Vec<u8>,
    key_salt: u64,
    key_at: Option<usize>,
    group_at: Option<usize>,
    tenant_at: Option<usize>,
    sequence_at: Option<usize>,
}

impl<'a> Template<'a> {
    pub fn new(plan: &'a Plan, publisher: usize) -> Template<'a> {
        let queue = publisher % plan.queues;
        let exchange = plan.exchange_type().map_or("", |_| &plan.name);
        let key = match plan.exchange_type() {
            Some("fanout") => String::new(),
            Some("topic") => format!("{queue}.{TENANT}.order.created"),
            _ => plan.queue(queue),
        };
        let mut frames = Vec::new();
        frame(&mut frames, 1, 1, &[&[0, 60, 0, 40, 0, 0], &short(exchange), &short(&key), &[0]]);
        frame(&mut frames, 2, 1, &[&[0, 60, 0, 0], &(plan.size as u64).to_be_bytes(), &properties(plan, publisher)]);
        let find = |stand_in: &[u8]| frames.windows(stand_in.len()).position(|window| window == stand_in);
        Template {
            plan,
            key_salt: scramble((plan.seed << 32) + publisher as u64 + 1),
            key_at: find(KEY.as_bytes()),
            group_at: find(GROUP.as_bytes()),
            tenant_at: find(TENANT.as_bytes()),
            sequence_at: find(&SEQUENCE),
            frames,
        }
    }

    pub fn frames(&mut self, sequence: u64) -> &[u8] {
        if let Some(at) = self.key_at {
            // Unique, since the two halves give back the salt and the sequence.
            let front = scramble(sequence ^ self.key_salt);
            write_hex(&mut self.frames[at..at + 16], front);
            write_hex(&mut self.frames[at + 16..at + 32], scramble(front) ^ self.key_salt);
        }
        if let Some(at) = self.group_at {
            write_hex(&mut self.frames[at..at + GROUP.len()], sequence % self.plan.groups);
        }
        if let Some(at) = self.tenant_at {
            write_hex(&mut self.frames[at..at + TENANT.len()], scramble(sequence) % self.plan.bindings);
        }
        if let Some(at) = self.sequence_at {
            self.frames[at..at + SEQUENCE.len()].copy_from_slice(&(sequence + 1).to_be_bytes());
        }
        &self.frames
    }
}

fn properties(plan: &Plan, publisher: usize) -> Vec<u8> {
    let mut headers = Vec::new();
    if plan.dedup {
        headers.extend(text_field("x-deduplication-header", KEY));
    }
    if plan.producer {
        headers.extend(text_field("x-dassie-producer", &format!("{}-{publisher}", plan.name)));
        headers.extend(number_field("x-dassie-sequence", i64::from_be_bytes(SEQUENCE)));
    }
    if plan.groups > 0 {
        headers.extend(text_field(GROUP_HEADER, GROUP));
    }
    if plan.delay > 0 {
        headers.extend(number_field("x-delay", plan.delay as i64));
    }
    let (flags, headers) = if headers.is_empty() { (0x90, headers) } else { (0xB0, long(&headers)) };
    [&[flags, 0][..], &short("application/json"), &headers, &[1 + u8::from(plan.durable)]].concat()
}
