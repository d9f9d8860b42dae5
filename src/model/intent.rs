//! Reading an intent's record.

use std::sync::LazyLock;

use super::{
    Time,
    pb::{AttemptState, Consequence, Effect, Evaluated, Intent, IntentState, Question, QuestionState, Receipt, Review},
};

/// Protobuf makes every nested message optional. These always have theirs; were one missing, the empty one that
/// stands in for it would match no digest, run or tool.
macro_rules! always_present {
    ($($owner:ty: $field:ident -> $part:ty;)*) => {$(
        impl $owner {
            pub fn $field(&self) -> &$part {
                static EMPTY: LazyLock<$part> = LazyLock::new(<$part>::default);
                self.$field.as_ref().unwrap_or_else(|| &EMPTY)
            }
        }
    )*};
}

always_present! {
    Intent: consequence -> Consequence;
    Intent: evaluated -> Evaluated;
    Intent: effect -> Effect;
    super::pb::Decision: case -> super::pb::Case;
    super::pb::Decision: judgement -> super::pb::Judgement;
    super::pb::Case: intent -> Intent;
    super::pb::Case: run -> super::pb::Run;
    super::pb::Case: presented -> super::pb::Presented;
    super::pb::BudgetLine: charge -> super::pb::Charge;
    super::pb::WebhookRow: webhook -> super::pb::Webhook;
    super::pb::TokenRow: token -> super::pb::Token;
    super::pb::IntentView: question -> Question;
    super::pb::CallHistory: intent -> super::pb::IntentView;
    super::pb::BudgetUse: budget -> super::pb::Budget;
    super::pb::HeldTool: pinned -> super::pb::ToolDefinition;
    super::pb::HeldTool: proposed -> super::pb::ToolDefinition;
    super::pb::TenantRow: settings -> super::pb::Settings;
}

impl Intent {
    pub fn id(&self) -> &str {
        &self.consequence().intent_id
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.question.as_ref()?.receipt.as_ref()
    }

    /// Its question, if that has not been closed. It may be overdue.
    pub fn open_question(&self) -> Option<&Question> {
        self.question.as_ref().filter(|question| question.state() == QuestionState::Open)
    }

    /// Whether an attempt of its own is live, unknown or successful.
    pub fn is_under_way(&self) -> bool {
        self.effect().completed_at.is_some() || !self.effect().open.is_empty()
    }

    pub fn state_at(&self, now: Time) -> IntentState {
        let effect = self.effect();
        let live = effect.open.iter().any(|open| open.live_until > Some(now));
        // A row that nobody claimed in time did nothing, whether or not it has been voided yet.
        let unclaimed = usize::from(self.attempt_state() == AttemptState::Queued);
        let question = self.question.as_ref().map(|question| question.state_at(now));
        match self.attempt_state() {
            _ if effect.completed_at.is_some() => IntentState::Succeeded,
            AttemptState::Queued if live => IntentState::VerifyingPermission,
            AttemptState::Suspended if live => IntentState::Suspended,
            _ if live => IntentState::Executing,
            _ if effect.open.len() > unclaimed => IntentState::OutcomeUnknown,
            _ if !self.superseded_by.is_empty() => IntentState::Superseded,
            _ if self.recheck_at().is_some() => IntentState::ScheduledForRecheck,
            _ if !self.denied_for.is_empty() => IntentState::Denied,
            _ => match question {
                Some(QuestionState::Open) => IntentState::WaitingForConsent,
                Some(QuestionState::Confirmed) | None if self.attempts > 0 => IntentState::Failed,
                Some(QuestionState::Confirmed) | None => IntentState::Ready,
                Some(_) => IntentState::Denied,
            },
        }
    }

    pub fn recheck_at(&self) -> Option<Time> {
        self.recheck.as_ref()?.at
    }
}

impl Question {
    /// An overdue question is expired, whether or not anything has recorded that.
    pub fn state_at(&self, now: Time) -> QuestionState {
        match self.state() {
            QuestionState::Open if self.expires_at <= Some(now) => QuestionState::Expired,
            state => state,
        }
    }

    pub fn review_by(&self, reviewer: &str) -> Option<&Review> {
        self.reviews.iter().find(|review| review.reviewer == reviewer)
    }

    /// The review that declined it. One that ran out of time counts as declined by nobody.
    pub fn decline(&self, now: Time) -> Option<Review> {
        match self.state_at(now) {
            QuestionState::Declined => self.reviews.last().cloned(),
            QuestionState::Expired => Some(Review {
                choice: super::pb::Choice::Decline.into(),
                at: self.expires_at,
                note: "expired".to_owned(),
                ..Review::default()
            }),
            _ => None,
        }
    }

    /// A copy to show or log, without the receipt's MAC.
    pub fn shown(&self, now: Time) -> Self {
        let receipt = self.receipt.clone().map(|receipt| Receipt { mac: Vec::new(), ..receipt });
        Self { state: self.state_at(now).into(), receipt, ..self.clone() }
    }
}
