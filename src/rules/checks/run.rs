//! Is the run still going?

use super::Inquiry;
use crate::pb::{Reason, RunState};

pub(super) fn check(inquiry: &mut Inquiry) {
    match inquiry.case.run().state() {
        RunState::Active => {}
        RunState::Finished => inquiry.deny(Reason::RunFinished),
        RunState::Stopped => inquiry.deny(Reason::RunStopped),
        RunState::Cancelled | RunState::Unspecified => inquiry.deny(Reason::RunCancelled),
    }
}
