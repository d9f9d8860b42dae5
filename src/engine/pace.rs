//! How large a lane's batches are, and when one overlaps the last.
//!
//! Callers mostly send their next command when their last is answered, so a tenant's commands go round three stages:
//! on the network, being decided and being committed. All three are at work only if each has a third of them. Where
//! the lane mostly waits for commits, halves do better.

/// Each batch has a fixed cost, which overlapping repays only from this size on.
const FEWEST_JOBS: usize = 16;
pub(super) const MOST_JOBS: usize = 128;

#[derive(Default)]
pub(super) struct Pace {
    /// The most commands that the lane has lately held at once.
    crowd: usize,
    commits_are_slow: bool,
}

impl Pace {
    /// Called once for each batch, with the commands that are waiting or unanswered.
    pub fn note(&mut self, held: usize, commits_are_slow: bool) {
        *self = Self { crowd: held.max(self.crowd - self.crowd / 32), commits_are_slow };
    }

    /// The most commands in a batch that another may overlap.
    pub fn share(&self, waiting: usize) -> usize {
        let parts = if self.commits_are_slow { 2 } else { 3 };
        self.crowd.max(waiting).div_ceil(parts).clamp(FEWEST_JOBS, MOST_JOBS)
    }

    /// How many must be waiting for a batch to start before the last has landed.
    pub fn enough(&self) -> usize {
        self.share(0) - self.share(0) / 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_follow_a_crowd_up_at_once_and_down_slowly_and_grow_when_commits_are_slow() {
        let mut pace = Pace::default();
        assert_eq!([1, 240, 4000].map(|waiting| pace.share(waiting)), [FEWEST_JOBS, 80, MOST_JOBS]);
        pace.note(240, true);
        assert_eq!(pace.share(0), 120);
        pace.note(10, false);
        assert_eq!((pace.share(0), pace.enough()), (78, 74));
        (0..100).for_each(|_| pace.note(10, false));
        assert_eq!(pace.share(0), FEWEST_JOBS);
    }
}
