//! Routing a message, in two halves: a plan that looks everything up and changes nothing, and
//! carrying that plan out, which cannot fail.
//!
//! So a message that must wait for a lookup is simply planned again, and a transaction is many plans
//! made before any is carried out.

use std::ops::Range;

use bytes::Bytes;
use dassie_codec::{Properties, Table};
use dassie_storage::record::{self, Seen};
use dassie_storage::{Body, Change, CommitNumber, Key, Message, Owner, UnixMillis};
use foldhash::HashMap;

use super::agenda::{Halt, Wait};
use super::arguments::{MAX_MILLIS, identity_header, integer_header};
use super::bindings::Destination;
use super::counters::Event;
use super::death::{Reason, is_cycle};
use super::deduplication::Deduplication;
use super::enqueue::Entrance;
use super::exchange::Role;
use super::producer::{Sequenced, Standing};
use super::queue::lane::Tally;
use super::queue::run::RUN_BYTES;
use super::queue::settings::Overflow;
use super::refusal::Refusal;
use super::{ChannelKey, ConsumerKey, Engine, ExchangeKey, QueueKey, VhostKey};

/// A smaller body costs less to copy than to refer to.
const MIN_SHARED_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Client {
        channel: ChannelKey,
        producer: Option<Sequenced<'a>>,
    },
    /// A prepared message that has been committed.
    Committed,
    /// A delayed message whose time has come.
    Due,
    DeadLetter,
}

pub enum Step {
    Enqueue(QueueKey),
    EnqueueOrHold(QueueKey),
    /// The queue refuses it, and dead-letters it.
    Overflow(QueueKey),
    Duplicate(Option<QueueKey>),
    /// An exchange remembers the message's key, which must not outlive the message in a crash.
    Persist,
    Delay(ExchangeKey, u64),
    Reply(ConsumerKey),
    Record(Box<(Key, Bytes)>),
    /// The producer's higher sequences are to be refused on this channel.
    Stall(ChannelKey, Box<(Key, record::Producer)>),
    CheckBack(VhostKey, UnixMillis, Bytes),
}

/// What the earlier plans of a transaction would change.
#[derive(Default)]
pub struct Trial {
    pub records: HashMap<Key, Option<Bytes>>,
    added: HashMap<QueueKey, Tally>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// It reached something, if only as a duplicate.
    pub routed: bool,
    pub refused: bool,
    /// Some record had to be asked for, so the plan is void.
    incomplete: bool,
}

impl Outcome {
    pub const ACCEPTED: Self = Self { routed: true, refused: false, incomplete: false };
    pub const REFUSED: Self = Self { routed: true, refused: true, incomplete: false };
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub trial: Option<Box<Trial>>,
    /// Each with whether the producer's sequence was checked on the way there.
    exchanges: Vec<(ExchangeKey, bool)>,
    queues: Vec<(QueueKey, bool)>,
    found: Vec<Destination>,
    /// What exchanges remember only if the message is accepted.
    if_accepted: Vec<(Key, Bytes)>,
    if_refused: Vec<Step>,
}

impl Plan {
    pub fn for_transaction() -> Self {
        Self { trial: Some(Box::default()), ..Self::default() }
    }

    fn foresee(&mut self, key: &Key, value: &Bytes) {
        if let Some(trial) = &mut self.trial {
            trial.records.insert(key.clone(), Some(value.clone()));
        }
    }

    pub fn record(&mut self, key: Key, value: Bytes) {
        self.foresee(&key, &value);
        self.steps.push(Step::Record(Box::new((key, value))));
    }
}

/// The keys in a `CC` or `BCC` array. What is not a possible routing key is passed over.
pub fn listed_keys<'a>(array: Option<dassie_codec::Array<'a>>) -> impl Iterator<Item = &'a [u8]> {
    array.into_iter().flat_map(|array| array.iter()).filter_map(|key| key.as_bytes()).filter(|key| key.len() <= 255)
}

pub fn copy_keys(headers: Table<'_>) -> impl Iterator<Item = &[u8]> {
    listed_keys(headers.get("CC").and_then(|keys| keys.as_array()))
}

/// A fault in a header is the publisher's to hear of. Later on, the header counts as absent.
fn tolerate<T>(origin: Origin<'_>, header: Result<Option<T>, Refusal>) -> Result<Option<T>, Refusal> {
    if matches!(origin, Origin::Client { .. }) { header } else { Ok(header.ok().flatten()) }
}

impl Engine {
    /// Plans and carries out the routing of a message that the broker itself sends on.
    pub(super) fn forward(
        &mut self,
        exchange: ExchangeKey,
        message: &Message<'_>,
        origin: Origin<'_>,
    ) -> Result<bool, Wait> {
        self.with_plan(|engine, plan| match engine.plan_route(exchange, message, origin, plan) {
            Ok(outcome) => {
                engine.carry_out_plan(plan, 0..plan.steps.len(), message);
                Ok(outcome.routed)
            }
            Err(Halt::Wait(wait)) => Err(wait),
            Err(Halt::Refused(_)) => Ok(false),
        })
    }

    #[inline]
    pub(super) fn with_plan<T>(&mut self, work: impl FnOnce(&mut Self, &mut Plan) -> T) -> T {
        let mut plan = self.spare_plan.take().unwrap_or_default();
        let result = work(self, &mut plan);
        plan.steps.clear();
        self.spare_plan = Some(plan);
        result
    }

    /// A record as it would be after the plans so far.
    pub(super) fn look_up(&mut self, key: &Key, plan: &Plan) -> Result<Option<Bytes>, Wait> {
        match plan.trial.as_ref().and_then(|trial| trial.records.get(key)) {
            Some(value) => Ok(value.clone()),
            None => self.lookups.get(key, &mut self.journal),
        }
    }

    #[inline]
    pub(super) fn plan_route(
        &mut self,
        start: ExchangeKey,
        message: &Message<'_>,
        origin: Origin<'_>,
        plan: &mut Plan,
    ) -> Result<Outcome, Halt> {
        let mut outcome = Outcome::default();
        plan.exchanges.clear();
        plan.queues.clear();
        plan.if_accepted.clear();
        plan.if_refused.clear();
        self.routes_made += 1;
        self.reach_exchange(start, false, plan);
        let mut next = 0;
        while let Some(&(exchange, mut sequence_checked)) = plan.exchanges.get(next) {
            next += 1;
            let stateless =
                self.exchanges[exchange].delayed.is_none() && self.exchanges[exchange].deduplication.is_none();
            if stateless || self.plan_exchange(exchange, message, origin, &mut sequence_checked, plan, &mut outcome)? {
                outcome.routed |= self.follow_bindings(exchange, message, sequence_checked, plan);
            }
        }
        if plan.queues.len() > 1 {
            plan.queues.sort_unstable();
            plan.queues.dedup_by_key(|(queue, _)| *queue);
        }
        for index in 0..plan.queues.len() {
            let (queue, sequence_checked) = plan.queues[index];
            self.plan_queue(queue, message, origin, sequence_checked, plan, &mut outcome)?;
        }
        if outcome.incomplete {
            return Err(Wait::Lookup.into());
        }
        if outcome.refused {
            plan.steps.append(&mut plan.if_refused);
        }
        while let Some((key, value)) = plan.if_accepted.pop().filter(|_| outcome.routed && !outcome.refused) {
            plan.record(key, value);
        }
        Ok(outcome)
    }

    #[inline]
    fn reach_exchange(&mut self, key: ExchangeKey, sequence_checked: bool, plan: &mut Plan) {
        if std::mem::replace(&mut self.exchanges[key].visited_by, self.routes_made) != self.routes_made {
            plan.exchanges.push((key, sequence_checked));
        }
    }

    /// True if the message is a direct reply.
    #[inline]
    fn follow_bindings(
        &mut self,
        key: ExchangeKey,
        message: &Message<'_>,
        sequence_checked: bool,
        plan: &mut Plan,
    ) -> bool {
        let (exchange, properties) = (&self.exchanges[key], Properties::trusted(message.properties));
        let vhost = &self.vhosts[exchange.vhost];
        let mut replied = false;
        let mut follow = |routing_key: &[u8]| match exchange.role {
            Role::Default => match vhost.queue(routing_key) {
                Some(queue) => plan.found.push(Destination::Queue(queue)),
                None if replied => {}
                None => {
                    let requester = vhost.reply_addresses.get(routing_key);
                    plan.steps.extend(requester.map(|consumer| Step::Reply(*consumer)));
                    replied = requester.is_some();
                }
            },
            Role::Bindings => exchange.router.route(routing_key, properties, &mut plan.found),
            Role::Decide => {}
        };
        follow(message.routing_key);
        if !properties.headers().is_empty() {
            copy_keys(properties.headers()).for_each(&mut follow);
        }
        if !message.blind_keys.is_empty() {
            listed_keys(Table::trusted(message.blind_keys).get("").and_then(|keys| keys.as_array())).for_each(follow);
        }
        if plan.found.is_empty() {
            plan.found.extend(
                exchange.alternate.as_ref().and_then(|name| vhost.exchange(name.as_bytes())).map(Destination::Exchange),
            );
        }
        while let Some(destination) = plan.found.pop() {
            match destination {
                Destination::Queue(queue) => plan.queues.push((queue, sequence_checked)),
                Destination::Exchange(exchange) => self.reach_exchange(exchange, sequence_checked, plan),
            }
        }
        replied
    }

    /// For a delayed or deduplicating exchange. True if the message goes on through it now.
    fn plan_exchange(
        &mut self,
        key: ExchangeKey,
        message: &Message<'_>,
        origin: Origin<'_>,
        sequence_checked: &mut bool,
        plan: &mut Plan,
        outcome: &mut Outcome,
    ) -> Result<bool, Refusal> {
        let (owner, properties) = (self.exchanges[key].owner(), Properties::trusted(message.properties));
        if self.exchanges[key].delayed.is_some() && !matches!(origin, Origin::Due) {
            let delay =
                tolerate(origin, integer_header(properties.headers(), "x-delay", i64::MIN..=MAX_MILLIS as i64))?;
            if let (Origin::Client { channel, producer: Some(producer) }, false) = (origin, *sequence_checked) {
                *sequence_checked = true;
                let Some(standing) = self.plan_sequence(owner, channel, producer, plan, outcome)? else {
                    return Ok(false);
                };
                if self.ends_here(standing, None, owner, producer, plan, outcome) {
                    return Ok(false);
                }
                plan.if_accepted.push(producer.record(owner, self.now));
                plan.if_refused.push(producer.stall(owner, channel));
            }
            if let Some(delay @ 1..) = delay {
                plan.steps.push(Step::Delay(key, delay as u64));
                outcome.routed = true;
                return Ok(false);
            }
        }
        let Some(keys) = self.exchanges[key].deduplication.as_ref().filter(|_| !message.dead_letter) else {
            return Ok(true);
        };
        let Some((name, seen)) = self.key_record(keys, owner, message, origin)? else { return Ok(true) };
        if self.is_seen(&name, plan, outcome) {
            plan.steps.push(Step::Duplicate(None));
            outcome.routed = true;
            return Ok(false);
        }
        plan.if_accepted.push((name, seen));
        plan.steps.extend(owner.durable.then_some(Step::Persist));
        Ok(true)
    }

    /// The record that would remember the message's key, if it has one.
    fn key_record(
        &self,
        keys: &Deduplication,
        owner: Owner,
        message: &Message<'_>,
        origin: Origin<'_>,
    ) -> Result<Option<(Key, Bytes)>, Refusal> {
        let name = tolerate(origin, keys.key(Properties::trusted(message.properties)))?;
        let until = keys.window_millis.map_or(UnixMillis::NEVER, |window| self.now.after(window + 1));
        Ok(name.map(|name| (Key::seen(owner, &name), record::encode_until(until, &Seen))))
    }

    fn is_seen(&mut self, key: &Key, plan: &Plan, outcome: &mut Outcome) -> bool {
        let value = self.look_up(key, plan);
        outcome.incomplete |= value.is_err();
        value.ok().flatten().and_then(|value| record::deadline(&value)).is_some_and(|until| until > self.now)
    }

    /// `None` if the producer's record is yet to be read.
    fn plan_sequence(
        &mut self,
        owner: Owner,
        channel: ChannelKey,
        producer: Sequenced<'_>,
        plan: &Plan,
        outcome: &mut Outcome,
    ) -> Result<Option<Standing>, Refusal> {
        let key = Key::producer(owner, producer.name);
        let Ok(value) = self.look_up(&key, plan) else {
            outcome.incomplete = true;
            return Ok(None);
        };
        let stored = value.and_then(|value| record::decode_live(&value, self.now));
        producer.standing(&key, stored, &mut self.channels[channel].stalls).map(Some)
    }

    /// Plans the end of a publish that is a resend, or is behind a refused one.
    fn ends_here(
        &self,
        standing: Standing,
        queue: Option<QueueKey>,
        owner: Owner,
        producer: Sequenced<'_>,
        plan: &mut Plan,
        outcome: &mut Outcome,
    ) -> bool {
        match standing {
            Standing::New => return false,
            Standing::BehindRefused => outcome.refused = true,
            // Written again as it is, since a producer that resends is not idle.
            Standing::Resent(sequence) => {
                let (key, value) = Sequenced { sequence, ..producer }.record(owner, self.now);
                plan.record(key, value);
                plan.steps.push(Step::Duplicate(queue));
            }
        }
        outcome.routed = true;
        true
    }

    #[inline]
    fn plan_queue(
        &mut self,
        key: QueueKey,
        message: &Message<'_>,
        origin: Origin<'_>,
        sequence_checked: bool,
        plan: &mut Plan,
        outcome: &mut Outcome,
    ) -> Result<(), Halt> {
        let queue = &self.queues[key];
        if message.dead_letter && is_cycle(Properties::trusted(message.properties).headers(), &queue.name) {
            return Ok(());
        }
        outcome.routed = true;
        let (owner, properties) = (queue.as_owner(), Properties::trusted(message.properties));
        let (mut producer, mut is_client) = (None, false);
        if let Origin::Client { channel, producer: sequenced } = origin {
            (producer, is_client) =
                (sequenced.filter(|_| !sequence_checked).map(|sequenced| (channel, sequenced)), true);
            if let Some(header) = &queue.settings.group_header {
                identity_header(properties.headers(), header)?;
            }
        }
        let mut new_key = None;
        let mut is_duplicate = false;
        if queue.settings.deduplication.is_some() && !message.dead_letter {
            if queue.awaits_key_notes() {
                return Err(Wait::Queue(key).into());
            }
            new_key = self.queue_key_record(key, message, origin)?;
            is_duplicate = new_key.as_ref().is_some_and(|(name, _, _)| self.is_seen(name, plan, outcome));
        }
        if let Some((channel, producer)) = producer {
            self.queues[key].has_records = true;
            let Some(standing) = self.plan_sequence(owner, channel, producer, plan, outcome)? else { return Ok(()) };
            if self.ends_here(standing, Some(key), owner, producer, plan, outcome) {
                return Ok(());
            }
        }
        if outcome.incomplete {
            return Ok(());
        }
        if is_duplicate {
            plan.steps.push(Step::Duplicate(Some(key)));
        } else if is_client && !self.has_room(key, message, plan)? {
            outcome.refused = true;
            plan.steps.extend(
                (self.queues[key].settings.overflow == Overflow::RejectPublishDlx).then_some(Step::Overflow(key)),
            );
            plan.steps.extend(producer.map(|(channel, producer)| producer.stall(owner, channel)));
            return Ok(());
        } else {
            plan.steps.push(if is_client { Step::Enqueue(key) } else { Step::EnqueueOrHold(key) });
            match new_key {
                Some((name, seen, true)) => plan.record(name, seen),
                // A key that lives as long as its message is written as the message enters.
                Some((name, seen, false)) => plan.foresee(&name, &seen),
                None => {}
            }
        }
        if let Some((_, producer)) = producer {
            let (name, value) = producer.record(owner, self.now);
            plan.record(name, value);
        }
        Ok(())
    }

    /// As [`Self::key_record`], and whether the key outlives its message.
    fn queue_key_record(
        &mut self,
        key: QueueKey,
        message: &Message<'_>,
        origin: Origin<'_>,
    ) -> Result<Option<(Key, Bytes, bool)>, Refusal> {
        let queue = &mut self.queues[key];
        let outlives = queue.settings.deduplication.as_ref().is_some_and(|keys| keys.window_millis.is_some());
        queue.has_records |= outlives;
        let owner = if outlives { queue.as_owner() } else { queue.side_mut(&mut self.journal).shelf };
        let Some(keys) = &self.queues[key].settings.deduplication else { return Ok(None) };
        Ok(self.key_record(keys, owner, message, origin)?.map(|(name, seen)| (name, seen, outlives)))
    }

    /// Waits where it matters that consumers first take what they have credit for: before a refusal,
    /// and before a message overtakes others.
    #[inline]
    fn has_room(&self, key: QueueKey, message: &Message<'_>, plan: &mut Plan) -> Result<bool, Wait> {
        let queue = &self.queues[key];
        let mut more = Tally::default();
        let tally = match &mut plan.trial {
            Some(trial) if queue.settings.has_length_limit() => trial.added.entry(key).or_default(),
            _ => &mut more,
        };
        tally.add(message.body.size() as u64);
        let refuses = queue.refuses(*tally);
        if queue.unserved && !queue.line.is_empty() && plan.trial.is_none() {
            let number = queue.settings.lane_for(Properties::trusted(message.properties));
            if refuses || number > 0 && queue.lanes.iter().any(|lane| lane.id.number < number && lane.ready.count > 0) {
                return Err(Wait::Turn);
            }
        }
        Ok(!refuses)
    }

    /// Returns the commit that a confirm of the message must wait for.
    #[inline]
    pub(super) fn carry_out_plan(
        &mut self,
        plan: &mut Plan,
        steps: Range<usize>,
        message: &Message<'_>,
    ) -> CommitNumber {
        let steps = &mut plan.steps[steps];
        let persistent = message.persistent || steps.iter().any(|step| matches!(step, Step::Persist));
        let message = &Message { persistent, ..*message };
        let shared = if steps.len() > 1 { self.share_body(steps, message) } else { [None, None] };
        let mut after = CommitNumber(0);
        for step in steps {
            let (key, may_hold) = match *step {
                Step::Enqueue(key) => (key, false),
                Step::EnqueueOrHold(key) => (key, true),
                _ => {
                    self.carry_out_step(std::mem::replace(step, Step::Duplicate(None)), message);
                    after = self.journal.latest();
                    continue;
                }
            };
            let shared = shared[usize::from(self.is_durable_in(key, message))]
                .as_ref()
                .filter(|_| self.queues[key].stream.is_none());
            let (message, body) = match shared {
                Some((body, bytes)) => (&Message { body: *body, ..*message }, Some(bytes)),
                None => (message, None),
            };
            let commit = if may_hold {
                self.enqueue_or_hold(key, message, body)
            } else {
                self.enqueue(key, message, body, Entrance::Published)
            };
            after = after.max(commit);
            self.counters[Event::Routed] += 1;
        }
        after
    }

    /// Stores the body once for the transient copies and once for the durable, where that pays.
    fn share_body(&mut self, steps: &[Step], message: &Message<'_>) -> [Option<(Body<'static>, Bytes)>; 2] {
        let size = message.body.size();
        if size < MIN_SHARED_BYTES || size * steps.len() <= RUN_BYTES {
            return [None, None];
        }
        [false, true].map(|durable| {
            let holds = |step: &&Step| match **step {
                Step::Enqueue(key) | Step::EnqueueOrHold(key) => {
                    self.queues[key].stream.is_none() && self.is_durable_in(key, message) == durable
                }
                _ => false,
            };
            let holders = steps.iter().filter(holds).count();
            (holders > 1 && size * holders > RUN_BYTES).then(|| {
                let (id, bytes) = (self.journal.new_id(), Bytes::copy_from_slice(message.body.inline()));
                self.journal.record(Change::ShareBody {
                    body: Owner { id, durable },
                    bytes: bytes.clone(),
                    holders: holders as u32,
                });
                (Body::Shared { id, size: size as u32 }, bytes)
            })
        })
    }

    fn carry_out_step(&mut self, step: Step, message: &Message<'_>) {
        match step {
            Step::Enqueue(_) | Step::EnqueueOrHold(_) | Step::Persist => {}
            Step::Overflow(queue) => self.dead_letter(queue, message, Reason::MaxLength),
            Step::Duplicate(queue) => {
                self.counters[Event::DroppedDuplicate] += 1;
                if let Some(queue) = queue {
                    self.queues[queue].counters[Event::DroppedDuplicate] += 1;
                }
            }
            Step::Delay(exchange, millis) => self.delay(exchange, message, millis),
            Step::Reply(consumer) => self.deliver_reply(consumer, message),
            Step::Record(record) => self.lookups.set(record.0, Some(record.1), &mut self.journal),
            Step::Stall(channel, refused) => self.stall(channel, refused.0, refused.1),
            Step::CheckBack(vhost, due, reminder) => self.schedule_check_back(vhost, due, reminder),
        }
    }
}
