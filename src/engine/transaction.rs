//! Transactions. A commit is planned whole, then carried out in one step of the engine, and so lands
//! in one commit of the store.

use super::agenda::{Halt, Wait};
use super::channel::Mode;
use super::io::{Publish, Settle, Verdict};
use super::ledger::{Deliveries, Source};
use super::plan::{Plan, Step};
use super::refusal::{Refusal, precondition};
use super::{ChannelKey, Engine};

/// What a publish takes beside its bytes, here and while it is planned.
const PUBLISH_BYTES: usize = 512;

#[derive(Default)]
pub struct Transaction {
    publishes: Vec<Publish>,
    settlements: Vec<(Deliveries, Verdict)>,
    bytes: usize,
}

fn too_large(what: &str, limit: usize) -> Refusal {
    precondition(format_args!("{what} larger than {limit} bytes, a quarter of the memory limit"))
}

impl Engine {
    fn grow_transaction(&mut self, key: ChannelKey, bytes: usize) -> Result<&mut Transaction, Refusal> {
        let (limit, Mode::Transaction(transaction)) = (self.limits.transaction_bytes, &mut self.channels[key].mode)
        else {
            return Err(precondition("channel is not transactional"));
        };
        if self.usage.transactions + bytes > limit {
            let what =
                if transaction.bytes + bytes > limit { "transaction is" } else { "open transactions are together" };
            return Err(too_large(what, limit));
        }
        transaction.bytes += bytes;
        self.usage.transactions += bytes;
        Ok(transaction)
    }

    pub(super) fn publish_in_transaction(&mut self, key: ChannelKey, publish: &Publish) -> Result<(), Refusal> {
        // A copy, so that it does not pin its connection's read buffer.
        let parts =
            [publish.exchange, publish.routing_key, publish.properties, publish.body].map(|span| publish.part(span));
        let transaction =
            self.grow_transaction(key, PUBLISH_BYTES + parts.iter().map(|part| part.len()).sum::<usize>())?;
        transaction.publishes.push(Publish::copy_of(parts[0], parts[1], parts[2], parts[3], publish.mandatory));
        Ok(())
    }

    pub(super) fn settle_in_transaction(&mut self, key: ChannelKey, settle: Settle) -> Result<(), Refusal> {
        let mut claimed = Vec::new();
        self.claim(key, settle, &mut claimed)?;
        let transaction = self.grow_transaction(key, claimed.len() * size_of::<(Deliveries, Verdict)>())?;
        transaction.settlements.extend(claimed.into_iter().map(|deliveries| (deliveries, settle.verdict)));
        Ok(())
    }

    fn swap_transaction(&mut self, key: ChannelKey, other: Transaction) -> Transaction {
        let Mode::Transaction(transaction) = &mut self.channels[key].mode else { return other };
        self.usage.transactions = self.usage.transactions + other.bytes - transaction.bytes;
        std::mem::replace(transaction, other)
    }

    pub(super) fn abandon_transaction(&mut self, key: ChannelKey) {
        if !self.swap_transaction(key, Transaction::default()).settlements.is_empty() {
            self.channels[key].ledger.release_claims();
        }
    }

    pub(super) fn commit_transaction(&mut self, key: ChannelKey) -> Result<(), Halt> {
        let transaction = self.swap_transaction(key, Transaction::default());
        let outcome = self.try_commit(key, &transaction);
        if outcome.is_err() {
            self.swap_transaction(key, transaction);
        }
        outcome
    }

    fn try_commit(&mut self, key: ChannelKey, transaction: &Transaction) -> Result<(), Halt> {
        if !transaction.publishes.is_empty() {
            self.admit_publisher(key)?;
        }
        if transaction.settlements.iter().any(|(deliveries, _)| self.channels[key].ledger.has_timed_out(deliveries)) {
            return Err(precondition("transaction not committed: it settles a delivery that has timed out").into());
        }
        let mut plan = Plan::for_transaction();
        let mut incomplete = !transaction.publishes.is_empty() && !self.foresee_released_keys(transaction, &mut plan);
        let (mut planned, mut bytes) = (Vec::new(), 0);
        for publish in &transaction.publishes {
            let (mut draft, first_step) = (self.draft(key, publish)?, plan.steps.len());
            let outcome = self.plan_publish(key, &mut draft, &mut plan);
            // A small publish can make a large commit, by its fan-out or as the decision on a large message.
            bytes += plan.take_weight(&draft.message());
            if bytes > self.limits.transaction_bytes {
                return Err(too_large(
                    "transaction is, in all the queues that it reaches,",
                    self.limits.transaction_bytes,
                )
                .into());
            }
            match outcome {
                Ok(outcome) if outcome.refused && !incomplete => {
                    let routing_key = String::from_utf8_lossy(draft.original.routing_key);
                    let text =
                        format!("transaction not committed: its publish with routing key '{routing_key}' was refused");
                    return Err(precondition(text).into());
                }
                Ok(outcome) => planned.push((draft, outcome, first_step..plan.steps.len())),
                // Planning goes on, so that all the records are asked for together.
                Err(Halt::Wait(Wait::Lookup)) => incomplete = true,
                Err(halt) => return Err(halt),
            }
        }
        if incomplete {
            return Err(Wait::Lookup.into());
        }
        for (deliveries, verdict) in &transaction.settlements {
            self.settle(key, deliveries, *verdict);
        }
        for (draft, outcome, steps) in planned {
            let after = self.carry_out_plan(&mut plan, steps, &draft.message());
            self.answer_publish(key, &draft, outcome, after);
        }
        // A transient message waits for no commit of its own, but must not be seen before the rest is durable.
        for step in &plan.steps {
            if let Step::Enqueue(queue) = step {
                self.queues[*queue].visible_after = self.journal.latest();
            }
        }
        Ok(())
    }

    /// Acks count as coming first, so that a message can be replaced by one with its own key.
    /// False if some record had to be asked for.
    fn foresee_released_keys(&mut self, transaction: &Transaction, plan: &mut Plan) -> bool {
        let mut complete = true;
        for (deliveries, _) in transaction.settlements.iter().filter(|(_, verdict)| *verdict == Verdict::Ack) {
            let Source { queue, lane, .. } = deliveries.source;
            if self.queues.get(queue).is_some_and(|queue| queue.settings.deduplication.is_some()) {
                for sequence in deliveries.sequences() {
                    complete &= self.foresee_release(queue, (lane, sequence), plan).is_ok();
                }
            }
        }
        complete
    }
}
