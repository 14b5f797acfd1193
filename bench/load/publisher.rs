//! One publishing connection.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::link::{FRAME_MAX, Link, be64, frame};
use crate::run::{Run, unix_nanos};
use crate::template::Template;

const WRITE_BYTES: usize = 65_536;

#[derive(Default)]
struct Confirms {
    /// Every tag up to this one is confirmed.
    through: u64,
    early: BTreeSet<u64>,
}

impl Confirms {
    fn file_arrived(&mut self, link: &mut Link, sent: u64) {
        while let Some((kind, payload)) = link.next_frame() {
            assert!(kind != 1 || payload[..4] != [0, 60, 0, 120], "a publish was nacked");
            if kind != 1 || payload[..4] != [0, 60, 0, 80] {
                continue;
            }
            let tag = be64(&payload[4..]);
            assert!(tag <= sent, "confirm of a message never sent");
            if payload[12] & 1 == 1 {
                self.through = self.through.max(tag);
            } else {
                self.early.insert(tag);
            }
            while self.early.first().is_some_and(|&first| first <= self.through + 1) {
                self.through = self.through.max(self.early.pop_first().unwrap());
            }
        }
    }
}

pub fn publish(run: &Run, id: usize) {
    let plan = &run.plan;
    let mut link = Link::open(plan.port);
    if plan.durable {
        link.call(85, 10, &[&[0]]);
    }
    let mut template = Template::new(plan, id);
    let limit = if plan.count > 0 { plan.count } else { u64::MAX };
    let (mut sent, mut confirms, mut body) = (0, Confirms::default(), Vec::new());
    run.ready.wait();
    let (began, began_nanos) = (Instant::now(), unix_nanos());
    loop {
        let elapsed = began.elapsed();
        let ended = sent == limit || (plan.count == 0 && elapsed.as_secs_f64() > plan.seconds);
        let due = if plan.rate > 0 { (elapsed.as_secs_f64() * plan.rate as f64) as u64 + 1 } else { u64::MAX };
        if !plan.durable {
            confirms.through = run.consumed.load(SeqCst) / plan.copies() / plan.publishers as u64;
        }
        let before = sent;
        while !ended && sent < limit.min(due).min(confirms.through + plan.window) && link.output.len() < WRITE_BYTES {
            // A paced message is stamped with the time it was due, so a stall counts in full.
            let at = if plan.rate > 0 { Duration::from_secs_f64(sent as f64 / plan.rate as f64) } else { elapsed };
            let sequence = plan.first + sent;
            body.clear();
            [id as u64, sequence, began_nanos + at.as_nanos() as u64].iter().for_each(|n| body.extend(n.to_be_bytes()));
            body.extend_from_slice(run.filler(sequence));
            link.output.extend_from_slice(template.frames(sequence));
            body.chunks(FRAME_MAX - 8).for_each(|chunk| frame(&mut link.output, 3, 1, &[chunk]));
            sent += 1;
        }
        link.flush();
        run.published.fetch_add(sent - before, SeqCst);
        if ended && (!plan.durable || confirms.through == sent) {
            return link.close();
        }
        let must_wait = plan.durable && (ended || sent == confirms.through + plan.window);
        // A paced publisher reads its confirms as they come; left to pile up, they stall it.
        if must_wait || (plan.durable && plan.rate > 0 && sent > before) {
            link.socket.set_nonblocking(!must_wait).unwrap();
            assert!(link.fill() || !must_wait, "no confirm within 60 s");
            link.socket.set_nonblocking(false).unwrap();
            confirms.file_arrived(&mut link, sent);
            run.longest_pause_us.fetch_max((began.elapsed() - elapsed).as_micros() as u64, SeqCst);
        } else if sent == before {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}
