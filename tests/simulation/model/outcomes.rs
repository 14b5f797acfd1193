//! Transactions and prepared messages. Each happens whole or not at all, so all evidence must agree.

use super::{CHECK_LIMIT, CHECK_MILLIS, Id, Model, OutcomeId, Settlement, State};
use crate::simulation::wire::Delivery;

#[derive(Debug, Default)]
pub struct Outcome {
    pub happened: Option<bool>,
    evidence: &'static str,
    /// A commit has been sent.
    pub was_asked_for: bool,
    was_opposed: bool,
    was_parked: bool,
}

impl Model {
    pub fn new_outcome(&mut self) -> OutcomeId {
        self.outcomes.push(Outcome::default());
        self.outcomes.len() - 1
    }

    pub fn ask_for(&mut self, outcome: OutcomeId, commit: bool) {
        let outcome = &mut self.outcomes[outcome];
        *if commit { &mut outcome.was_asked_for } else { &mut outcome.was_opposed } = true;
    }

    pub fn learn(&mut self, id: OutcomeId, happened: bool, evidence: &'static str) {
        trace!("outcome {id} is {happened}: {evidence}");
        let outcome = &mut self.outcomes[id];
        assert!(outcome.was_asked_for || !happened, "outcome {id} was never committed, yet {evidence}");
        assert!(outcome.happened != Some(!happened), "outcome {id} is split: {}, yet {evidence}", outcome.evidence);
        (outcome.happened, outcome.evidence) = (Some(happened), evidence);
    }

    fn decision_on(&self, id: Id) -> OutcomeId {
        let message = self.message(id);
        message.outcome.filter(|_| message.prepared).unwrap_or_else(|| panic!("message {id} was not prepared"))
    }

    /// `was_stored` says that the message was confirmed before the decision was sent.
    pub fn decision_answered(&mut self, id: Id, commit: bool, was_stored: bool, accepted: bool) {
        let outcome = self.decision_on(id);
        if accepted {
            self.learn(outcome, commit, "a decision was confirmed");
        } else if was_stored && commit {
            self.learn(outcome, false, "a commit was nacked");
        }
    }

    pub(super) fn checked_back(&mut self, delivery: &Delivery) {
        let (id, count) = (delivery.id, delivery.check_count.unwrap_or(0));
        self.decision_on(id);
        assert!((1..=CHECK_LIMIT).contains(&count), "message {id} has check number {count}");
        assert!(self.millis >= self.sent[id].millis + count * CHECK_MILLIS, "message {id} is checked early");
    }

    pub(super) fn parked_undecided(&mut self, id: Id) {
        let outcome = self.decision_on(id);
        assert!(self.millis >= self.sent[id].millis + (CHECK_LIMIT + 1) * CHECK_MILLIS, "message {id} is parked early");
        self.outcomes[outcome].was_parked = true;
        self.learn(outcome, false, "the message was parked");
    }

    /// Draws the conclusions that need everything to have drained.
    pub(super) fn infer_outcomes(&mut self) {
        let stayed_acked = self
            .copies
            .values()
            .filter(|copy| !copy.may_be_lost && matches!(copy.state, State::Settled { how: Settlement::Ack, .. }));
        for outcome in stayed_acked.filter_map(|copy| copy.acked_in).collect::<Vec<_>>() {
            self.learn(outcome, true, "a delivery that it acked never came back");
        }
        for id in
            (0..self.sent.len()).filter(|id| self.message(*id).prepared && self.is_confirmed(*id)).collect::<Vec<_>>()
        {
            let outcome = self.decision_on(id);
            if !self.outcomes[outcome].was_parked && !self.outcomes[outcome].was_opposed {
                self.learn(outcome, true, "it was neither rolled back nor parked");
            }
        }
    }
}
