//! Peek and redrive: walks through a whole queue, in slices, that leave its window where it is.

use std::collections::VecDeque;

use dassie_codec::Properties;
use dassie_storage::{Answer, Key, Message, Read, StoredRun, UnixMillis};

use super::agenda::{Alarm, Task, Wait};
use super::death;
use super::io::Content;
use super::queue::run::State;
use super::queue::window::Stretch;
use super::queue::{GROUP_FRONT, HELD, TOP, lane::Place};
use super::refusal::Refusal;
use super::schedule::LAST_TURN;
use super::{Engine, JobKey, QueueKey};

/// A peek ends with the message that brings it to this size.
const MAX_PEEK_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default)]
pub struct Redrive {
    pub count: Option<u64>,
    /// Otherwise each goes to the queue in which it last died.
    pub to: Option<String>,
    pub reason: Option<String>,
    pub from: Option<String>,
    pub per_second: Option<f64>,
}

#[derive(Debug)]
pub struct Peeked {
    pub content: Content,
    pub redelivered: bool,
}

#[derive(Debug, Default)]
pub struct JobResult {
    pub peeked: Vec<Peeked>,
    pub moved: u64,
}

enum Purpose {
    Peek { count: usize, bytes: usize },
    Redrive(Redrive),
}

/// A part of the queue that is still to be walked.
enum Leg {
    Lane {
        number: u16,
        next: u64,
        end: u64,
    },
    /// The followers that a redrive brings to the front by moving their leaders: at most `left`, from `next` on.
    Promoted {
        next: u64,
        left: u64,
    },
    /// Messages under keys of their own.
    Range {
        from: Key,
        to: Key,
    },
    Log {
        next: u64,
        end: u64,
    },
}

pub struct Job {
    queue: QueueKey,
    purpose: Purpose,
    legs: VecDeque<Leg>,
    started_at: UnixMillis,
    /// The lane's edition when the read was asked for. If it has changed since, the answer is out of date.
    reading: Option<u64>,
    answer: Option<Answer>,
    alarm: Alarm,
    result: JobResult,
}

impl Job {
    fn is_done(&self) -> bool {
        self.legs.is_empty()
            || match &self.purpose {
                Purpose::Peek { count, bytes } => self.result.peeked.len() >= *count || *bytes >= MAX_PEEK_BYTES,
                Purpose::Redrive(redrive) => redrive.count.is_some_and(|count| self.result.moved >= count),
            }
    }

    fn peek(&mut self, message: &Message<'_>, redelivered: bool) {
        if let (false, Purpose::Peek { bytes, .. }) = (self.is_done(), &mut self.purpose) {
            *bytes += message.size_hint();
            self.result.peeked.push(Peeked { content: Content::of(message), redelivered });
        }
    }

    fn advance_to(&mut self, sequence: u64) {
        if let Some(Leg::Lane { next, .. } | Leg::Log { next, .. }) = self.legs.front_mut() {
            *next = sequence.max(*next);
        }
    }
}

/// Why a walk stops for now.
enum Pause {
    Wait(Wait),
    /// Its read or its alarm brings it back.
    Sleep,
}

impl From<Wait> for Pause {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl Engine {
    /// Lists up to `count` messages in the order of delivery, then those that wait. Unacked ones are left out.
    pub fn start_peek(&mut self, key: QueueKey, count: usize) -> JobKey {
        let queue = &self.queues[key];
        let mut legs = self.lane_legs(key, 0..=TOP);
        if let Some(side) = &queue.side {
            let (from, to) = Key::followers(side.shelf);
            legs.extend((side.groups.followers().count > 0).then_some(Leg::Range { from, to }));
            let [from, to] = [side.waiting.state().first, LAST_TURN].map(|turn| Key::waiting(side.shelf, turn));
            legs.extend((side.waiting.len() > 0).then_some(Leg::Range { from, to }));
        }
        legs.extend(self.lane_legs(key, HELD..=HELD));
        legs.extend(queue.stream.as_ref().map(|stream| Leg::Log { next: stream.head, end: stream.tail }));
        self.start_job(key, Purpose::Peek { count, bytes: 0 }, legs)
    }

    pub fn start_redrive(&mut self, key: QueueKey, redrive: Redrive) -> Result<JobKey, Refusal> {
        self.refuse_on_stream(key, "redrive")?;
        if let Some(name) = &redrive.to {
            self.named_queue(self.queues[key].vhost, name)?;
        }
        let (queue, mut legs) = (&self.queues[key], self.lane_legs(key, 0..=TOP));
        if let Some(left @ 1..) = queue.side.as_ref().map(|side| side.groups.followers().count) {
            let next = queue.lane_index(GROUP_FRONT).map_or(0, |index| queue.lanes[index].tail);
            // Followers are older than their groups' messages in the main lane, so they also go before it.
            legs.insert(legs.len().saturating_sub(1), Leg::Promoted { next, left });
            legs.push_back(Leg::Promoted { next, left });
        }
        Ok(self.start_job(key, Purpose::Redrive(redrive), legs))
    }

    fn lane_legs(&self, key: QueueKey, numbers: std::ops::RangeInclusive<u16>) -> VecDeque<Leg> {
        let lanes =
            self.queues[key].lanes.iter().filter(|lane| numbers.contains(&lane.id.number) && lane.ready.count > 0);
        lanes.map(|lane| Leg::Lane { number: lane.id.number, next: lane.cursor(), end: lane.tail }).collect()
    }

    fn start_job(&mut self, queue: QueueKey, purpose: Purpose, legs: VecDeque<Leg>) -> JobKey {
        let (alarm, result) = (Alarm::default(), JobResult::default());
        let key = self.jobs.insert(Some(Job {
            queue,
            purpose,
            legs,
            started_at: self.now,
            reading: None,
            answer: None,
            alarm,
            result,
        }));
        self.agenda.ready.push(Task::Job(key));
        key
    }

    pub fn take_finished_jobs(&mut self) -> Vec<(JobKey, JobResult)> {
        std::mem::take(&mut self.finished_jobs)
    }

    pub(super) fn answer_job(&mut self, key: JobKey, answer: Answer) {
        if let Some(Some(job)) = self.jobs.get_mut(key) {
            job.answer = Some(answer);
            self.agenda.ready.push(Task::Job(key));
        }
    }

    pub(super) fn run_job(&mut self, key: JobKey) -> Result<(), Wait> {
        let Some(mut job) = self.jobs.get_mut(key).and_then(Option::take) else { return Ok(()) };
        while !job.is_done() && self.queues.contains_key(job.queue) {
            if let Err(pause) = self.walk(key, &mut job) {
                self.jobs[key] = Some(job);
                return if let Pause::Wait(wait) = pause { Err(wait) } else { Ok(()) };
            }
        }
        self.jobs.remove(key);
        self.finished_jobs.push((key, job.result));
        Ok(())
    }

    fn ask(&mut self, key: JobKey, job: &mut Job, edition: u64, read: Read) -> Result<(), Pause> {
        self.journal.read(Task::Job(key), self.journal.latest(), read);
        job.reading = Some(edition);
        Err(Pause::Sleep)
    }

    fn walk(&mut self, key: JobKey, job: &mut Job) -> Result<(), Pause> {
        if job.reading.is_some() && job.answer.is_none() {
            return Err(Pause::Sleep);
        }
        let (asked_at, answer) = (job.reading.take(), job.answer.take());
        let queue = &mut self.queues[job.queue];
        match (job.legs.front(), answer) {
            (Some(&Leg::Lane { number, end, .. }), Some(Answer::Runs { runs, reached })) => {
                if asked_at == Some(queue.lane_mut(number).edition) {
                    runs.into_iter().try_for_each(|run| self.visit_run(key, job, number, run, end))?;
                    job.advance_to(reached);
                }
            }
            (Some(&Leg::Lane { number, next, end }), _) => {
                let lane = queue.lane_mut(number);
                match (lane.stretch(next, end, &mut self.journal), lane.edition) {
                    (Stretch::End, _) => drop(job.legs.pop_front()),
                    (Stretch::Known(place), _) => self.walk_run(key, job, number, place, end)?,
                    (Stretch::Loading, _) => return Err(Wait::Queue(job.queue).into()),
                    (Stretch::Unloaded(read), edition) => self.ask(key, job, edition, read)?,
                }
            }
            (Some(Leg::Promoted { .. }), _) if queue.awaits_turns() => return Err(Wait::Queue(job.queue).into()),
            (Some(&Leg::Promoted { next, left }), _) => {
                let end = queue.lane_mut(GROUP_FRONT).tail.min(next + left);
                job.legs.pop_front();
                if next < end {
                    job.legs.push_front(Leg::Promoted { next: end, left: left - (end - next) });
                    job.legs.push_front(Leg::Lane { number: GROUP_FRONT, next, end });
                }
            }
            (Some(Leg::Range { to, .. }), Some(Answer::Range { entries, next })) => {
                let rest = next.map(|from| Leg::Range { from, to: to.clone() });
                for message in entries.iter().filter_map(|(_, record)| Message::decode(&mut &record[..])) {
                    job.peek(&message, message.returns > 0);
                }
                job.legs.pop_front();
                rest.into_iter().for_each(|rest| job.legs.push_front(rest));
            }
            (Some(Leg::Range { from, to }), _) => {
                let read = Read::Range { from: from.clone(), to: to.clone(), max_entries: 1024, max_bytes: 1 << 20 };
                self.ask(key, job, 0, read)?;
            }
            (Some(Leg::Log { .. }), Some(Answer::Runs { runs, reached })) => {
                runs.iter()
                    .flat_map(|run| dassie_storage::Messages(&run.records))
                    .for_each(|message| job.peek(&message, false));
                job.advance_to(reached);
            }
            (Some(&Leg::Log { next, end }), _) if next < end => {
                let lane = dassie_storage::LaneId { queue: queue.id, number: 0 };
                self.ask(key, job, 0, Read::Runs { lane, from: next, to: end, max_bytes: 1 << 20 })?;
            }
            _ => drop(job.legs.pop_front()),
        }
        Ok(())
    }

    fn visit_run(&mut self, key: JobKey, job: &mut Job, number: u16, run: StoredRun, end: u64) -> Result<(), Pause> {
        let (moved, visit) = (job.result.moved, self.queues[job.queue].lane_mut(number).visit(run));
        let outcome = self.walk_run(key, job, number, visit, end);
        self.queues[job.queue].lane_mut(number).end_visit(visit, job.result.moved > moved, &mut self.journal);
        outcome
    }

    fn walk_run(&mut self, key: JobKey, job: &mut Job, number: u16, start: Place, end: u64) -> Result<(), Pause> {
        let Some(&Leg::Lane { next, .. }) = job.legs.front() else { return Ok(()) };
        let end = end.min(self.queues[job.queue].lane_mut(number).run(start).end());
        for sequence in start.sequence.max(next)..end {
            let lane = self.queues[job.queue].lane_mut(number);
            // The run is gone once its last message has been moved.
            let Some(place) = lane.place(sequence).filter(|_| !job.is_done()) else { break };
            let (slot, recovered) = (lane.run(place).slots[place.index], sequence < lane.recovered_until);
            if slot.state == State::Ready {
                self.pace()?;
                let content = self.content(job.queue, number, place);
                job.peek(&content.message(), recovered || slot.returns > 0);
                self.redrive(key, job, number, place, &content.message())?;
            }
            job.advance_to(sequence + 1);
        }
        job.advance_to(end);
        Ok(())
    }

    /// Moves the message if the job is a redrive that wants it, and its target exists.
    fn redrive(
        &mut self,
        key: JobKey,
        job: &mut Job,
        number: u16,
        place: Place,
        message: &Message<'_>,
    ) -> Result<(), Pause> {
        let Purpose::Redrive(redrive) = &job.purpose else { return Ok(()) };
        let properties = Properties::trusted(message.properties);
        let death = death::history(properties.headers()).next();
        let (source, reason) = (death.and_then(|death| death.queue()), death.and_then(|death| death.reason()));
        let passes =
            |wanted: &Option<String>, actual| wanted.as_ref().is_none_or(|wanted| Some(wanted.as_bytes()) == actual);
        let target = redrive.to.as_ref().map(String::as_bytes).or(source);
        let target = target.and_then(|name| self.vhosts[self.queues[job.queue].vhost].queue(name));
        let Some(target) = target.filter(|_| passes(&redrive.reason, reason) && passes(&redrive.from, source)) else {
            return Ok(());
        };
        if let Some(rate) = redrive.per_second.filter(|_| job.result.moved > 0) {
            let due = job.started_at.after((job.result.moved as f64 * 1000.0 / rate) as u64);
            if due >= self.now {
                self.agenda.set_alarm(&mut job.alarm, Task::Job(key), Some(due));
                return Err(Pause::Sleep);
            }
        }
        self.pluck(job.queue, number, place)?;
        let (exchange, routing_key) =
            death.and_then(|death| death.envelope()).unwrap_or((message.exchange, message.routing_key));
        let properties = &death::mark_redriven(properties);
        self.enqueue_or_hold(target, &Message { exchange, routing_key, properties, ..*message }, None);
        job.result.moved += 1;
        Ok(())
    }
}
