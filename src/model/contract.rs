//! What a contract means where it is silent.

use super::{
    Span,
    pb::{ConsentMode, Contract, EffectClass, Evaluated, Fact, FactRule, PinKind},
};

impl Contract {
    pub fn is_read(&self) -> bool {
        self.effect() == EffectClass::Read
    }

    /// Whether a freshness window may apply.
    pub fn is_bounded_read(&self) -> bool {
        self.is_read() && self.max_output.is_some()
    }

    pub fn asks(&self) -> bool {
        match self.consent() {
            ConsentMode::Always => true,
            ConsentMode::Waived => false,
            ConsentMode::Unspecified => !self.is_read(),
        }
    }

    pub fn connection_name(&self) -> &str {
        self.connection.as_deref().unwrap_or("default")
    }

    pub fn longest_call(&self) -> Span {
        self.longest_call.unwrap_or(Span::seconds(60))
    }

    pub fn start_within(&self) -> Span {
        self.start_within.unwrap_or(Span::seconds(10))
    }

    pub fn lease(&self) -> Span {
        self.lease.unwrap_or(self.longest_call()).min(self.longest_call())
    }

    pub fn queue_timeout(&self) -> Span {
        self.queue_timeout.unwrap_or(Span::seconds(5 * 60))
    }

    pub fn suspend_timeout(&self) -> Span {
        self.suspend_timeout.unwrap_or(Span::seconds(24 * 3600))
    }

    /// How long the provider recognises a repeated attempt, if it ever does.
    pub fn idempotency_window(&self) -> Option<Span> {
        self.idempotency_keys().then(|| self.idempotency_window.unwrap_or(Span::seconds(24 * 3600)))
    }

    /// How long a receipt lasts where no rule says. It is shorter if the provider can catch no mistake.
    pub fn receipt_life(&self) -> Span {
        let guarded = self.is_read() || self.idempotency_keys() || self.conditional_writes();
        Span::seconds(if guarded { 3600 } else { 15 * 60 })
    }

    /// What can still go wrong after an allow, for a reviewer.
    pub fn residual_risk(&self) -> &'static str {
        match (self.is_read(), self.idempotency_keys(), self.conditional_writes()) {
            (true, ..) => "This call only reads.",
            (_, true, true) => "The provider refuses the write if its target changed, and performs a retry only once.",
            (_, true, false) => {
                "A retry is performed only once, but the target can change between the check and the call."
            }
            (_, false, true) => {
                "The provider refuses the write if its target changed, but a lost reply must be reconciled."
            }
            (_, false, false) => {
                "The provider has neither conditional writes nor idempotency keys: the target can change between the \
                 check and the call, and a lost reply must be reconciled."
            }
        }
    }
}

impl FactRule {
    /// The resource that the rule called `name` is about, for one call. Empty if its expression failed.
    pub fn resource_of<'a>(&self, name: &str, evaluated: &'a Evaluated) -> &'a str {
        if self.resource.is_empty() {
            return &evaluated.resource;
        }
        evaluated.fact_resources.get(name).map_or("", String::as_str)
    }

    /// A fact with no revision is no evidence for a rule that pins one.
    pub fn is_met_by(&self, fact: &Fact) -> bool {
        !(fact.revision.is_empty() && matches!(self.pin(), PinKind::Revision | PinKind::Alias))
    }
}
