//! Shares out the process's file descriptors. Clients must never take the store's last one,
//! since a failed write ends the broker.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What is kept from AMQP connections, unless that is more than half.
const RESERVE: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    pub limit: usize,
    pub amqp: usize,
    pub turned_away: usize,
    pub http: usize,
}

impl Descriptors {
    /// Raises the soft limit as far as the system allows, and shares it out.
    pub fn claim(in_cluster: bool) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If this is refused, the limit that stays is read back below.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let current = getrlimit(Resource::Nofile).current;
        let shares = Self::share(current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX));
        // A client that is passed to the leader takes two.
        let each = 1 + usize::from(in_cluster);
        Self { amqp: shares.amqp / each, http: shares.http / each, ..shares }
    }

    fn share(limit: usize) -> Self {
        let reserve = RESERVE.min(limit / 2);
        Self { limit, amqp: limit - reserve, turned_away: reserve / 16, http: reserve / 8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_limit_is_halved_and_a_high_one_loses_a_fixed_reserve() {
        assert_eq!(Descriptors::share(1024), Descriptors { limit: 1024, amqp: 512, turned_away: 32, http: 64 });
        assert_eq!(
            Descriptors::share(20_000),
            Descriptors { limit: 20_000, amqp: 17_952, turned_away: 128, http: 256 }
        );
    }
}
