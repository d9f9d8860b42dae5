//! Judges a history. It uses nothing of finalgate's.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::history::{Dispatched, Event, History, Subject, Tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// One attempt was dispatched twice, or another followed one that may have had an effect that can't be repeated.
    ReceiptUsedTwice,
    AllowWithoutConsent,
    EffectWithoutAllow,
    EffectTwice,
    AllowAfterRevocation,
    BudgetOverdrawn,
    DecisionMissing,
}

/// How much there was to judge.
#[derive(Debug, Default)]
pub struct Seen {
    pub final_gate_calls: usize,
    pub decisions: usize,
    pub dispatches: usize,
    pub further_attempts: usize,
    pub effects: usize,
    pub revocations: usize,
    pub refused_after_revocation: usize,
    pub budgets_used_up: usize,
}

/// Gives the first example of each violation.
pub fn check(history: &History) -> (BTreeMap<Violation, String>, Seen) {
    let (mut confirmed, mut harmless, mut revoked) = (HashSet::new(), HashSet::new(), HashMap::new());
    let mut dispatches: HashMap<u128, &Dispatched> = HashMap::new();
    for event in &history.events {
        match event {
            Event::Confirming(intent) => _ = confirmed.insert(*intent),
            Event::Harmless { intent, attempt } => _ = harmless.insert((*intent, *attempt)),
            Event::Revoked { subject, from } => {
                revoked.entry(*subject).and_modify(|first: &mut u64| *first = (*first).min(*from)).or_insert(*from);
            }
            Event::Dispatched(dispatch) => _ = dispatches.insert(dispatch.decision, dispatch),
            _ => {}
        }
    }
    let too_late = |user, intent, began| {
        [Subject::User(user), Subject::Intent(intent)]
            .iter()
            .any(|it| revoked.get(it).is_some_and(|from| began > *from))
    };
    let mut latest: HashMap<u128, u32> = HashMap::new();
    for dispatch in dispatches.values() {
        latest
            .entry(dispatch.intent)
            .and_modify(|most| *most = dispatch.attempt.max(*most))
            .or_insert(dispatch.attempt);
    }

    let (mut violations, mut seen) = (BTreeMap::new(), Seen { revocations: revoked.len(), ..Seen::default() });
    let (mut attempts, mut effects, mut spent) = (HashSet::new(), HashSet::new(), HashMap::new());
    for event in &history.events {
        let mut flag = |violation, broken: bool| {
            if broken {
                violations.entry(violation).or_insert_with(|| format!("{event:x?}"));
            }
        };
        match *event {
            Event::Advised(decision) => {
                seen.decisions += 1;
                flag(Violation::DecisionMissing, !history.stored.contains_key(&decision));
            }
            Event::Gated { decision, allowed, intent, user, began } => {
                (seen.decisions, seen.final_gate_calls) = (seen.decisions + 1, seen.final_gate_calls + 1);
                seen.refused_after_revocation += usize::from(!allowed && too_late(user, intent, began));
                flag(Violation::DecisionMissing, history.stored.get(&decision) != Some(&allowed));
                flag(Violation::AllowAfterRevocation, allowed && too_late(user, intent, began));
            }
            Event::Dispatched(Dispatched { decision, intent, attempt, order, began }) => {
                seen.dispatches += 1;
                seen.further_attempts += usize::from(attempt > 1);
                let followed_blindly =
                    attempt < latest[&intent] && order.tool != Tool::Pay && !harmless.contains(&(intent, attempt));
                flag(Violation::ReceiptUsedTwice, !attempts.insert((intent, attempt)) || followed_blindly);
                flag(Violation::AllowWithoutConsent, order.tool != Tool::Ping && !confirmed.contains(&intent));
                flag(Violation::AllowAfterRevocation, too_late(order.user, intent, began));
                flag(Violation::DecisionMissing, history.stored.get(&decision) != Some(&true));
                if order.tool == Tool::Ping {
                    let used = spent.entry(order.user).and_modify(|used| *used += 1).or_insert(1);
                    seen.budgets_used_up += usize::from(*used == history.budget);
                    flag(Violation::BudgetOverdrawn, *used > history.budget);
                }
            }
            Event::Effect { order, decision } => {
                seen.effects += 1;
                flag(Violation::EffectWithoutAllow, dispatches.get(&decision).is_none_or(|it| it.order != order));
                flag(Violation::EffectTwice, !effects.insert((order.tool, order.number)));
            }
            Event::Confirming(_) | Event::Harmless { .. } | Event::Revoked { .. } => {}
        }
    }
    (violations, seen)
}
