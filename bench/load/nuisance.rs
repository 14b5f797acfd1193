//! Clients that misbehave for `seconds`, so that a well-behaved one can be measured beside them.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use crate::link::{FRAME_MAX, Link, frame, long, short};
use crate::plan::Plan;
use crate::run::noise;
use crate::template::Template;
use crate::topology;

/// Publishes as fast as the socket takes it, whatever the broker says.
pub fn flood(plan: &Plan) {
    topology::declare(plan);
    let (mut link, mut template) = (Link::open(plan.port), Template::new(plan, 0));
    let mut burst = Vec::new();
    for (sequence, body) in noise(plan.size.max(1 << 20)).chunks_exact(plan.size).enumerate() {
        burst.extend_from_slice(template.frames(sequence as u64));
        body.chunks(FRAME_MAX - 8).for_each(|chunk| frame(&mut burst, 3, 1, &[chunk]));
    }
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < plan.seconds {
        link.output.extend_from_slice(&burst);
        link.flush();
    }
    link.close();
}

/// Asks for a queue's whole backlog and reads none of it.
pub fn stall(plan: &Plan) {
    let mut link = Link::open(plan.port);
    link.call(60, 20, &[&[0, 0], &short(&plan.queue(0)), &short("stall"), &[0], &long(b"")]);
    std::thread::sleep(Duration::from_secs_f64(plan.seconds));
}

/// Sends random bytes on one connection after another, with and without a handshake.
pub fn garbage(plan: &Plan) {
    let (junk, began) = (noise(1 << 22), Instant::now());
    for (turn, bytes) in junk.chunks(1 << 14).cycle().enumerate() {
        if began.elapsed().as_secs_f64() > plan.seconds {
            break;
        }
        let mut socket = match turn % 2 {
            0 => Link::idle(plan.port),
            _ => TcpStream::connect(("127.0.0.1", plan.port)).expect("no broker on that port"),
        };
        // The broker may hang up at any byte.
        let _ = socket.write_all(bytes);
        let _ = socket.shutdown(Shutdown::Both);
    }
}
