//! A row's value: its bytes, and what they decode to once somebody has shared it.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

use super::{Place, Row};

/// A batch keeps these, and not decoded rows, whose many small parts would have left the cache before their next use.
pub struct Record {
    pub bytes: Vec<u8>,
    /// Known only for a row that this gate wrote.
    pub place: Option<Place>,
    decoded: OnceLock<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Record {
    pub fn loaded(bytes: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { bytes, place: None, decoded: OnceLock::new() })
    }

    pub fn of(row: &impl Row) -> Arc<Self> {
        Arc::new(Self { bytes: row.to_bytes(), place: row.place(), decoded: OnceLock::new() })
    }

    /// A counter's, which has no bytes.
    pub(super) fn empty(place: Option<Place>) -> Arc<Self> {
        Arc::new(Self { bytes: Vec::new(), place, decoded: OnceLock::new() })
    }

    /// `None` if the bytes are corrupt.
    pub(super) fn shared<R: Row>(&self) -> Option<Arc<R>> {
        let decode = || R::from_bytes(&self.bytes).map(|row| Arc::new(row) as _);
        Arc::clone(self.decoded.get_or_init(decode).as_ref()?).downcast().ok()
    }
}
