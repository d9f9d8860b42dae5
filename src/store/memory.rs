//! The store in memory, on a clock that moves only when told to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    model::{Span, Time},
    rules::state::{
        Changes, Committed, Found, Guards, LARGE_BYTES, Landing, Loaded, Place, Scan, Stamp, Wants, queues,
    },
};

pub struct Memory(Mutex<World>);

/// All that a [`Memory`] holds, with its time.
#[derive(Clone)]
pub struct World {
    now: Time,
    tenants: BTreeMap<String, Tenant>,
}

#[derive(Clone, Default)]
struct Tenant {
    stamp: Stamp,
    rows: BTreeMap<String, Stored>,
    log: Vec<Vec<u8>>,
}

#[derive(Clone, Default)]
struct Stored {
    version: i64,
    amount: i64,
    value: Vec<u8>,
    place: Option<Place>,
}

impl Tenant {
    fn scan(&self, scan: &Scan, now: Time) -> Vec<(Time, String)> {
        let placed = self.rows.iter().filter_map(|(key, row)| Some((row.place.as_ref()?, key)));
        let queued = placed.filter(|(place, _)| place.queue == scan.queue && !(scan.only_due && place.due > now));
        let ordered: BTreeSet<_> = queued.map(|(place, key)| (place.due, key.clone())).collect();
        ordered.into_iter().filter(|position| Some(position) > scan.after.as_ref()).take(scan.limit).collect()
    }

    fn holds(&self, changes: &Changes) -> bool {
        let version = |key: &str| self.rows.get(key).map(|row| row.version);
        let amount = |key: &str| self.rows.get(key).map_or(0, |row| row.amount);
        let unchanged = |guards: &Guards| {
            let standing = guards.standing.iter().filter(|_| self.stamp.epoch != changes.base.epoch);
            standing.chain(&guards.others).all(|(key, read)| version(key) == *read)
                && guards.counters.iter().all(|(key, bounds)| bounds.contains(&amount(key)))
        };
        changes.guards.as_ref().map_or(self.stamp == changes.base, unchanged)
            && changes.updates.iter().all(|write| self.rows.contains_key(&*write.key))
    }
}

impl Memory {
    pub fn new(now: Time) -> Arc<Self> {
        Arc::new(Self(Mutex::new(World { now, tenants: BTreeMap::new() })))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Time {
        self.world().now
    }

    pub fn advance(&self, by: Span) {
        let mut world = self.world();
        world.now = world.now + by.max(Span::ZERO);
    }

    pub fn back_up(&self) -> World {
        self.world().clone()
    }

    pub fn restore(&self, backup: &World) {
        self.world().clone_from(backup);
    }

    /// A tenant's encoded log entries.
    pub fn log(&self, tenant: &str) -> Vec<Vec<u8>> {
        self.world().tenants.get(tenant).map(|tenant| tenant.log.clone()).unwrap_or_default()
    }

    pub(super) fn due_queues(&self) -> Vec<(String, String)> {
        let world = self.world();
        let mut due = BTreeSet::new();
        for (name, tenant) in &world.tenants {
            let places = tenant.rows.values().filter_map(|row| row.place.as_ref());
            let ready = places.filter(|place| place.due <= world.now && !place.queue.starts_with(queues::LIST));
            due.extend(ready.map(|place| (name.clone(), place.queue.to_string())));
        }
        due.into_iter().collect()
    }

    pub(super) fn load(&self, name: &str, wants: &Wants) -> Loaded {
        let (world, empty) = (self.world(), Tenant::default());
        let tenant = world.tenants.get(name).unwrap_or(&empty);
        let found = |key: &String| {
            let row = tenant.rows.get(key)?;
            let value = (row.value.len() <= LARGE_BYTES || wants.large.contains(key)).then(|| row.value.clone());
            Some(Found { version: row.version, amount: row.amount, size: row.value.len(), address: None, value })
        };
        let with_row = |(due, key)| found(&key).map(|row| (due, key, row));
        let scans = wants.scans.iter().map(|scan| tenant.scan(scan, world.now).into_iter().filter_map(with_row));
        let (rows, scans) = (wants.keys.iter().map(found).collect(), scans.map(Iterator::collect).collect());
        Loaded { now: world.now, stamp: tenant.stamp, rows, scans }
    }

    pub(super) fn commit(&self, name: &str, changes: &Changes) -> Option<Committed> {
        let mut world = self.world();
        let at = world.now;
        let in_time = changes.deadline.is_none_or(|deadline| at < deadline);
        let tenant = world.tenants.entry(name.to_owned()).or_default();
        let landing = match tenant.stamp {
            _ if !in_time || !tenant.holds(changes) => return None,
            stamp if stamp == changes.base => Landing::Alone,
            stamp if stamp.epoch == changes.base.epoch => Landing::AfterOthers,
            _ => Landing::InNewEpoch,
        };
        let (version, first_seq) = (changes.version, tenant.log.len() as u64);
        tenant.stamp = Stamp { version, epoch: if changes.new_epoch { version } else { tenant.stamp.epoch } };
        tenant.log.extend(changes.entries.iter().map(|entry| entry.bytes.clone()));
        for key in &changes.deletes {
            tenant.rows.remove(&**key);
        }
        for write in changes.inserts.iter().chain(&changes.updates) {
            let row = tenant.rows.entry(write.key.to_string()).or_default();
            let amount = row.amount.saturating_add(write.delta.unwrap_or(0));
            *row = Stored { version, amount, value: write.record.bytes.clone(), place: write.record.place.clone() };
        }
        Some(Committed { landing, first_seq, at })
    }
}
