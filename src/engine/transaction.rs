//! Transactions. A commit is planned whole, then carried out in one step of the engine, and so lands
//! in one commit of the store.

use dassie_storage::Key;

use super::agenda::{Halt, Wait};
use super::channel::Mode;
use super::io::{Publish, Settle, Verdict};
use super::ledger::Deliveries;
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

impl Engine {
    fn grow_transaction(&mut self, key: ChannelKey, bytes: usize) -> Result<&mut Transaction, Refusal> {
        let (limit, Mode::Transaction(transaction)) = (self.limits.transaction_bytes, &mut self.channels[key].mode)
        else {
            return Err(precondition("channel is not transactional"));
        };
        if self.usage.transactions + bytes > limit {
            let what =
                if transaction.bytes + bytes > limit { "transaction is" } else { "open transactions are together" };
            return Err(precondition(format_args!("{what} larger than {limit} bytes, a quarter of the memory limit")));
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
            self.admit_publisher()?;
        }
        if transaction.settlements.iter().any(|(deliveries, _)| self.channels[key].ledger.has_timed_out(deliveries)) {
            return Err(precondition("transaction not committed: it settles a delivery that has timed out").into());
        }
        let mut plan = Plan::for_transaction();
        self.foresee_released_keys(transaction, &mut plan);
        let (mut planned, mut incomplete) = (Vec::new(), false);
        for publish in &transaction.publishes {
            let (mut draft, first_step) = (self.draft(key, publish)?, plan.steps.len());
            match self.plan_publish(key, &mut draft, &mut plan) {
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
    fn foresee_released_keys(&self, transaction: &Transaction, plan: &mut Plan) {
        let Some(trial) = &mut plan.trial else { return };
        for (deliveries, _) in transaction.settlements.iter().filter(|(_, verdict)| *verdict == Verdict::Ack) {
            let Some(side) = self.queues.get(deliveries.source.queue).and_then(|queue| queue.side.as_ref()) else {
                continue;
            };
            let tickets =
                deliveries.sequences().filter_map(|sequence| side.tickets.get(&(deliveries.source.lane, sequence)));
            let names = tickets.filter_map(|ticket| ticket.deduplication_key.as_deref());
            trial.records.extend(names.map(|name| (Key::seen(side.shelf, name), None)));
        }
    }
}
