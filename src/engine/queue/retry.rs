//! How long a returned message waits.

/// How a delivery came back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// `basic.nack` or `basic.recover`.
    Nacked,
    Rejected,
    TimedOut,
    ChannelLost,
}

/// Which returns wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delays {
    All,
    Returned,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Backoff {
    Linear {
        min: u64,
        max: u64,
    },
    Exponential {
        min: u64,
        max: u64,
        multiplier: f64,
    },
    /// Never empty. The last wait repeats.
    Schedule(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    pub delays: Delays,
    pub backoff: Backoff,
    pub jitter_percent: u64,
}

impl Retry {
    /// The wait in milliseconds after a message's return number `returns`, counted from 1.
    pub fn wait(&self, how: Return, returns: u32, dice: &mut fastrand::Rng) -> u64 {
        let applies = match self.delays {
            Delays::All => true,
            Delays::Returned => how == Return::Nacked,
            Delays::Failed => how != Return::Nacked,
        };
        if !applies {
            return 0;
        }
        let earlier = returns.saturating_sub(1);
        let wait = match &self.backoff {
            Backoff::Linear { min, max } => min.saturating_mul(returns.into()).min(*max),
            // The cast saturates, infinity included.
            Backoff::Exponential { min, max, multiplier } => {
                ((*min as f64 * multiplier.powf(earlier.into())).ceil() as u64).min(*max)
            }
            Backoff::Schedule(waits) => waits[(earlier as usize).min(waits.len() - 1)],
        };
        wait + dice.u64(..=wait * self.jitter_percent / 100)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(backoff: Backoff) -> [u64; 5] {
        let retry = Retry { delays: Delays::All, backoff, jitter_percent: 0 };
        [1, 2, 3, 4, u32::MAX].map(|returns| retry.wait(Return::Nacked, returns, &mut fastrand::Rng::with_seed(0)))
    }

    #[test]
    fn each_backoff_grows_to_its_ceiling() {
        assert_eq!(waits(Backoff::Linear { min: 100, max: 350 }), [100, 200, 300, 350, 350]);
        assert_eq!(waits(Backoff::Exponential { min: 100, max: 300, multiplier: 1.5 }), [100, 150, 225, 300, 300]);
        assert_eq!(waits(Backoff::Schedule(vec![5, 60, 30])), [5, 60, 30, 30, 30]);
    }
}
