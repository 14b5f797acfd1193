//! The exchange, queues and bindings of a plan.

use crate::link::{Link, long, number_field, short, text_field};
use crate::plan::{GROUP_HEADER, Plan};
use crate::template::topic_pattern;

const DURABLE: u8 = 2;
const DECLARE_NOWAIT: u8 = 16;
const BIND_NOWAIT: u8 = 1;

fn queue_arguments(plan: &Plan) -> Vec<u8> {
    let mut fields = text_field("x-queue-type", &plan.queue_type);
    if plan.groups > 0 {
        fields.extend(text_field("x-group-header", GROUP_HEADER));
    }
    for argument in plan.arguments.split_terminator(',') {
        let (key, value) = argument.split_once(':').expect("arguments=key:value,key:value");
        fields.extend(match (value.parse::<bool>(), value.parse::<i64>()) {
            (Ok(switch), _) => [short(key), vec![b't', switch.into()]].concat(),
            (_, Ok(number)) => number_field(key, number),
            _ => text_field(key, value),
        });
    }
    long(&fields)
}

fn binding_keys(plan: &Plan, queue: usize) -> Vec<String> {
    match plan.exchange_type() {
        None => Vec::new(),
        Some("fanout") => vec![String::new()],
        Some("topic") => (0..plan.bindings).map(|tenant| topic_pattern(queue, tenant)).collect(),
        Some(_) => vec![plan.queue(queue)],
    }
}

/// Returns once everything is declared and durable.
pub fn declare(plan: &Plan) {
    let mut link = Link::open(plan.port);
    let (exchange, arguments) = (short(&plan.name), queue_arguments(plan));
    if let Some(kind) = plan.exchange_type() {
        let fields = if plan.delay > 0 { text_field("x-delayed-type", "direct") } else { Vec::new() };
        link.call(40, 10, &[&[0, 0], &exchange, &short(kind), &[DURABLE], &long(&fields)]);
    }
    for index in 0..plan.queues {
        let queue = short(&plan.queue(index));
        if index + 1 < plan.queues {
            link.send(1, 50, 10, &[&[0, 0], &queue, &[DURABLE | DECLARE_NOWAIT], &arguments]);
        } else {
            link.call(50, 10, &[&[0, 0], &queue, &[DURABLE], &arguments]);
        }
        for key in binding_keys(plan, index) {
            link.send(1, 50, 20, &[&[0, 0], &queue, &exchange, &short(&key), &[BIND_NOWAIT], &long(b"")]);
        }
        link.flush();
    }
    link.call(20, 40, &[&[0, 200, 0, 0, 0, 0, 0]]);
    link.close();
}

pub fn purge(plan: &Plan) {
    let mut link = Link::open(plan.port);
    for index in 0..plan.queues {
        link.call(50, 30, &[&[0, 0], &short(&plan.queue(index)), &[0]]);
    }
    link.close();
}

pub fn delete(plan: &Plan) {
    let mut link = Link::open(plan.port);
    for index in 0..plan.queues {
        link.call(50, 40, &[&[0, 0], &short(&plan.queue(index)), &[0]]);
    }
    link.call(40, 20, &[&[0, 0], &short(&plan.name), &[0]]);
    link.close();
}
