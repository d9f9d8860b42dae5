//! The commands that wait: who is let in, and whose turn it is.
//!
//! Each caller's commands of one kind are a *flow*. A tenant's flows take turns to fill its batches, and a full gate
//! refuses only those that hold more than their share. So a kill switch or a report is not stuck behind a flood.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::job::Job;

/// What a waiting command holds besides its request, mostly in its HTTP/2 stream.
const JOB_BYTES: usize = 8 << 10;
/// The gate is full at this weight, which is about 4,000 small commands. Flows under their share can double it.
const FULL: usize = 32 << 20;
/// The weight that strangers may have besides. They have no shares, since anybody can make up more of them.
const STRANGERS: usize = 16 << 20;

/// How a command queues.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    pub flow: u64,
    /// Its token has not yet been seen to work.
    pub stranger: bool,
    /// The size of its request.
    pub bytes: usize,
}

impl Ticket {
    fn weight(self) -> usize {
        self.bytes + JOB_BYTES
    }
}

/// The weight of what waits in all lanes.
#[derive(Default)]
pub(super) struct Load {
    known: usize,
    strangers: usize,
}

impl Load {
    fn of(&mut self, ticket: Ticket) -> &mut usize {
        if ticket.stranger { &mut self.strangers } else { &mut self.known }
    }

    /// `waiting` is what the command's tenant has waiting, and `lanes` how many tenants have anything.
    pub fn admits(&self, ticket: Ticket, waiting: Option<&Waiting>, lanes: usize) -> bool {
        if ticket.stranger {
            return self.strangers < STRANGERS;
        }
        let within_share = |waiting: &Waiting| {
            waiting.flows.get(&ticket.flow).is_none_or(|flow| flow.weight < FULL / lanes / waiting.flows.len())
        };
        self.known < FULL || (self.known < 2 * FULL && waiting.is_none_or(within_share))
    }
}

#[derive(Default)]
struct Flow {
    jobs: VecDeque<(Ticket, Box<dyn Job>)>,
    weight: usize,
}

/// One tenant's commands.
#[derive(Default)]
pub(super) struct Waiting {
    /// None is empty.
    flows: HashMap<u64, Flow>,
    turns: VecDeque<u64>,
    pub jobs: usize,
}

impl Waiting {
    pub fn push(&mut self, ticket: Ticket, job: Box<dyn Job>, load: &mut Load) {
        let flow = self.flows.entry(ticket.flow).or_default();
        if flow.jobs.is_empty() {
            self.turns.push_back(ticket.flow);
        }
        flow.jobs.push_back((ticket, job));
        flow.weight += ticket.weight();
        *load.of(ticket) += ticket.weight();
        self.jobs += 1;
    }

    pub fn pop(&mut self, load: &mut Load) -> Option<(Ticket, Box<dyn Job>)> {
        let turn = self.turns.pop_front()?;
        let flow = self.flows.get_mut(&turn)?;
        let (ticket, job) = flow.jobs.pop_front()?;
        flow.weight -= ticket.weight();
        *load.of(ticket) -= ticket.weight();
        self.jobs -= 1;
        if flow.jobs.is_empty() {
            self.flows.remove(&turn);
        } else {
            self.turns.push_back(turn);
        }
        Some((ticket, job))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::job, *};

    /// Offers commands until one is refused, and gives how many were let in.
    fn fill(waiting: &mut Waiting, load: &mut Load, lanes: usize, ticket: impl Fn(u64) -> Ticket) -> u64 {
        let mut count = 0;
        while load.admits(ticket(count), Some(waiting), lanes) {
            waiting.push(ticket(count), job::new(Default::default(), |_| Ok(())).0, load);
            count += 1;
        }
        count
    }

    fn flow(flow: u64) -> Ticket {
        Ticket { flow, ..Ticket::default() }
    }

    #[test]
    fn a_flood_leaves_another_tenant_its_share_and_another_flow_the_next_turn() {
        let (mut flooded, mut other, mut load) = Default::default();
        assert_eq!(fill(&mut flooded, &mut load, 1, |_| flow(1)), 4096);
        assert_eq!(fill(&mut other, &mut load, 2, |_| flow(1)), 2048);
        assert_eq!(fill(&mut flooded, &mut load, 2, |_| flow(2)), 1024);
        assert_eq!([(); 4].map(|()| flooded.pop(&mut load).unwrap().0.flow), [1, 2, 1, 2]);
        while flooded.pop(&mut load).or_else(|| other.pop(&mut load)).is_some() {}
        assert_eq!((load.known, flooded.jobs, flooded.flows.len()), (0, 0, 0));
    }

    #[test]
    fn no_number_of_flows_is_unbounded_and_strangers_take_no_room_from_others() {
        let (mut waiting, mut load) = Default::default();
        assert_eq!(fill(&mut waiting, &mut load, 1, |number| Ticket { stranger: true, ..flow(number) }), 2048);
        assert_eq!(fill(&mut waiting, &mut load, 1, |number| flow(10_000 + number)), 8192);
    }
}
