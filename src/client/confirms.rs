//! Which publishes are confirmed. A broker may confirm them in any order.

use std::collections::VecDeque;

#[derive(Default)]
pub struct Confirms {
    through: u64,
    /// For each publish after `through`, whether it is confirmed.
    later: VecDeque<bool>,
}

impl Confirms {
    pub fn expect_one(&mut self) {
        self.later.push_back(false);
    }

    pub fn confirm(&mut self, tag: u64, multiple: bool) {
        let Some(index) = tag.checked_sub(self.through + 1).filter(|&index| index < self.open()) else { return };
        let index = index as usize;
        let first = if multiple { 0 } else { index };
        self.later.range_mut(first..=index).for_each(|is_confirmed| *is_confirmed = true);
        while self.later.pop_front_if(|is_confirmed| *is_confirmed).is_some() {
            self.through += 1;
        }
    }

    /// This publish and all before it are confirmed. The first is 1.
    pub fn through(&self) -> u64 {
        self.through
    }

    /// How many publishes come after [`Self::through`].
    pub fn open(&self) -> u64 {
        self.later.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confirm_counts_only_once_all_before_it_have_come() {
        let mut confirms = Confirms::default();
        (0..5).for_each(|_| confirms.expect_one());
        for (tag, multiple, through) in [(3, false, 0), (9, true, 0), (2, true, 3), (1, false, 3), (5, true, 5)] {
            confirms.confirm(tag, multiple);
            assert_eq!(confirms.through(), through, "after {tag}");
        }
    }
}
