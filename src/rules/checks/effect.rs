//! Has the effect happened, or might it be happening?

use super::Inquiry;
use crate::pb::Reason;

pub(super) fn check(inquiry: &mut Inquiry) {
    let (case, intent) = (inquiry.case, inquiry.intent);
    for effect in [intent.effect()].into_iter().chain(&case.shared_effect) {
        if effect.completed_at.is_some() && effect.expires_at.is_none_or(|expiry| inquiry.before(expiry)) {
            inquiry.deny(Reason::EffectCompleted);
        }
        for open in &effect.open {
            let own = open.intent_id == intent.id();
            if own && open.number == case.presented().attempt {
                continue;
            }
            if open.live_until.is_some_and(|until| inquiry.before(until)) {
                inquiry.deny(Reason::EffectInProgress);
            // Only the same bytes may follow an unknown attempt: the provider would answer others with the old result.
            } else if !(own && open.repeatable_until.is_some_and(|until| inquiry.before(until))) {
                inquiry.deny(Reason::EffectUnknown);
            }
        }
    }
    if intent.retry_at.is_some_and(|time| inquiry.before(time)) {
        inquiry.deny_for(Reason::RateLimited, "", intent.retry_at);
    }
}
