//! What the guarantees say should happen in the simulation's shop. It shares no code or type with the gate.

pub const ASK_FROM: i64 = 5;
pub const QUESTION_LIFE: i64 = 200;
pub const FACT_LIFE: i64 = 400;
pub const START_WITHIN: i64 = 10;
pub const LEASE: i64 = START_WITHIN + 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Says {
    Allow,
    Pending,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consent {
    Unasked,
    Open { until: i64 },
    Given { until: i64 },
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Try {
    Queued { since: i64 },
    Leased { since: i64 },
    Unknown,
    NoEffect,
    Done,
}

#[derive(Debug)]
pub struct Call {
    pub amount: i64,
    pub order: u32,
    pub consent: Consent,
    pub tries: Vec<Try>,
    pub conflicted: bool,
    revision: u32,
    meaning: u32,
    revocations: u32,
}

impl Call {
    fn counts(&self) -> bool {
        self.tries.iter().any(|it| *it != Try::NoEffect)
    }
}

#[derive(Debug, Default)]
pub struct Model {
    pub now: i64,
    pub calls: Vec<Call>,
    pub idempotent: bool,
    pub revoked: bool,
    pub revocations: u32,
    pub disabled: bool,
    /// Counts changes of the contract and throws of the kill switch.
    pub meaning: u32,
    pub revision: u32,
    pub observed: i64,
    pub most: i64,
    pub limit: i64,
    pub manager: bool,
    pub decisions: usize,
}

impl Model {
    pub fn spent(&self) -> i64 {
        self.calls.iter().filter(|call| call.counts()).map(|call| call.amount).sum()
    }

    pub fn prepare(&mut self, amount: i64, order: u32) -> Says {
        let Self { revision, meaning, revocations, .. } = *self;
        let (consent, tries) = (Consent::Unasked, Vec::new());
        self.calls.push(Call { amount, order, consent, tries, conflicted: false, revision, meaning, revocations });
        self.evaluate(self.calls.len() - 1, None, true)
    }

    /// Whether another try at the order stands in the way of this call.
    fn blocked(&self, index: usize, own: Option<usize>) -> bool {
        let same_order = self.calls.iter().enumerate().filter(|(_, other)| other.order == self.calls[index].order);
        same_order.flat_map(|(other, call)| call.tries.iter().enumerate().map(move |it| (other, it))).any(
            |(other, (number, state))| match *state {
                _ if other == index && Some(number) == own => false,
                Try::NoEffect => false,
                Try::Done | Try::Queued { .. } => true,
                Try::Leased { since } if self.now < since + LEASE => true,
                Try::Leased { .. } | Try::Unknown => !(self.idempotent && other == index),
            },
        )
    }

    /// `own` is the try being rechecked. Nothing changes unless the request is `sound`.
    pub fn evaluate(&mut self, index: usize, own: Option<usize>, sound: bool) -> Says {
        self.decisions += 1;
        let call = &self.calls[index];
        let given = matches!(call.consent, Consent::Given { .. });
        let lasting = self.revoked
            || self.disabled
            || call.meaning != self.meaning
            || call.revision != self.revision
            || call.conflicted
            || call.amount > self.most
            || (given && !self.manager)
            || (call.consent != Consent::Unasked && call.revocations != self.revocations);
        let others = self.spent() - if call.counts() { call.amount } else { 0 };
        let passing =
            self.blocked(index, own) || self.now >= self.observed + FACT_LIFE || others + call.amount > self.limit;
        if !sound {
            return Says::Deny;
        }

        let (now, revocations, call) = (self.now, self.revocations, &mut self.calls[index]);
        if lasting && call.consent != Consent::Unasked {
            call.consent = Consent::Dead;
        }
        match call.consent {
            _ if lasting || passing => Says::Deny,
            Consent::Unasked if call.amount < ASK_FROM => Says::Allow,
            Consent::Unasked => {
                (call.consent, call.revocations) = (Consent::Open { until: now + QUESTION_LIFE }, revocations);
                Says::Pending
            }
            Consent::Open { until } if now < until => Says::Pending,
            Consent::Given { until } if now < until => Says::Allow,
            _ => Says::Deny,
        }
    }

    /// `None` if the answer is refused.
    pub fn answer(&mut self, index: usize, confirm: bool) -> Option<Says> {
        matches!(self.calls[index].consent, Consent::Open { until } if self.manager && self.now < until).then(|| {
            self.calls[index].consent =
                if confirm { Consent::Given { until: self.now + QUESTION_LIFE } } else { Consent::Dead };
            self.evaluate(index, None, true)
        })
    }

    pub fn gate(&mut self, index: usize, enqueue: bool) -> Says {
        let (says, since) = (self.evaluate(index, None, true), self.now);
        if says == Says::Allow {
            self.calls[index].tries.push(if enqueue { Try::Queued { since } } else { Try::Leased { since } });
        }
        says
    }

    pub fn repeat(&mut self, index: usize, number: usize) -> Says {
        let unused =
            matches!(self.calls[index].tries[number], Try::Leased { since } if self.now < since + START_WITHIN);
        self.evaluate(index, Some(number), unused)
    }

    /// Whether the waiting try is dispatched.
    pub fn claim(&mut self, index: usize, number: usize) -> bool {
        let allowed = self.evaluate(index, Some(number), true) == Says::Allow;
        self.calls[index].tries[number] = if allowed { Try::Leased { since: self.now } } else { Try::NoEffect };
        allowed
    }
}
