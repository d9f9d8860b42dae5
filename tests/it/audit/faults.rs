//! How precisely the verifier places each kind of damage.

use finalgate::{
    audit::{
        checkpoint::Checkpoint,
        verify::{Fault, Verifier},
    },
    model::Time,
    pb::{RawEntry, Tile},
};

use super::tree::build;

const SIZE: u64 = 900;

#[derive(Clone)]
struct Copy {
    head: Checkpoint,
    tiles: Vec<Tile>,
    entries: Vec<RawEntry>,
}

fn entries(size: u64) -> Vec<RawEntry> {
    let entry = |seq| RawEntry { seq, at: Some(Time::seconds(seq as i64 / 3)), data: format!("entry {seq}").into() };
    (0..size).map(entry).collect()
}

fn sealed(entries: Vec<RawEntry>) -> Copy {
    let (edge, tiles) = build(entries.iter().map(RawEntry::leaf_hash));
    Copy { head: Checkpoint { origin: "log".into(), size: edge.size(), root: edge.root() }, tiles, entries }
}

impl Copy {
    fn with(mut self, damage: impl FnOnce(&mut Vec<RawEntry>)) -> Self {
        damage(&mut self.entries);
        self
    }

    /// Makes the stored hashes of the levels below `levels` fit the entries, as a careful forger would.
    fn rehashed(mut self, levels: u32) -> Self {
        self.tiles.retain(|tile| tile.level >= levels);
        self.tiles.extend(sealed(self.entries.clone()).tiles.into_iter().filter(|tile| tile.level < levels));
        self
    }

    fn verify(self, kept_sizes: &[u64]) -> Result<u64, Fault> {
        let kept = kept_sizes.iter().map(|size| sealed(entries(*size)).head).collect();
        let mut verifier = Verifier::new(self.head, kept).unwrap();
        self.tiles.iter().for_each(|tile| verifier.tile(tile));
        self.entries.into_iter().for_each(|entry| verifier.entry(entry));
        verifier.finish().map(|head| head.size)
    }
}

#[test]
fn an_intact_log_passes_with_or_without_its_stored_hashes() {
    for size in [1, 255, 256, 257, SIZE] {
        assert_eq!(sealed(entries(size)).verify(&[0, 1, size]), Ok(size));
        assert_eq!(Copy { tiles: Vec::new(), ..sealed(entries(size)) }.verify(&[]), Ok(size));
    }
}

#[test]
fn the_first_damaged_entry_is_named_wherever_it_is() {
    let log = sealed(entries(SIZE));
    for seq in [0, 1, 255, 256, 511, 768, SIZE - 3] {
        let (at, last) = (seq as usize, SIZE as usize - 1);
        let fault = |damage: &dyn Fn(&mut Vec<RawEntry>)| log.clone().with(damage).verify(&[]).unwrap_err();
        let renumber = |log: &mut Vec<RawEntry>| log.iter_mut().zip(0..).for_each(|(entry, seq)| entry.seq = seq);

        assert_eq!(fault(&|log| [at, last].into_iter().for_each(|at| log[at].data.push(0))), Fault::Altered(seq));
        assert_eq!(fault(&|log| log[at].at = Some(Time::micros(1))), Fault::Altered(seq));
        assert_eq!(fault(&|log| drop(log.remove(at))), Fault::Removed(seq));
        assert_eq!(fault(&|log| log.truncate(at)), Fault::Removed(seq));
        assert_eq!(fault(&|log| log.insert(at + 1, log[at].clone())), Fault::Added(seq));
        let swapped = Fault::Reordered { seq, found: SIZE - 1 };
        assert_eq!(fault(&|log| log.swap(at, last)), swapped);
        let swap_and_renumber = |log: &mut Vec<RawEntry>| {
            log.swap(at, last);
            renumber(log);
        };
        assert_eq!(fault(&swap_and_renumber), swapped);
        let close_the_gap = |log: &mut Vec<RawEntry>| {
            log.remove(at);
            renumber(log);
        };
        assert_eq!(fault(&close_the_gap), Fault::Reordered { seq, found: seq + 1 });
    }
    assert_eq!(log.with(|log| log.extend(entries(SIZE + 1).pop())).verify(&[]), Err(Fault::Added(SIZE)));
}

#[test]
fn an_edit_before_a_gap_is_named_first() {
    let log = sealed(entries(SIZE)).with(|log| log[10].data.clear()).with(|log| drop(log.remove(500)));
    assert_eq!(log.verify(&[]), Err(Fault::Altered(10)));
}

#[test]
fn forged_hashes_leave_the_narrowest_range_that_the_signatures_prove() {
    let edited = |seq: usize| sealed(entries(SIZE)).with(|log| log[seq].data.clear());
    assert_eq!(edited(300).rehashed(1).verify(&[]), Err(Fault::Within(256..512)));
    assert_eq!(edited(300).rehashed(1).verify(&[280, 310]), Err(Fault::Within(280..310)));
    assert_eq!(edited(300).rehashed(2).verify(&[]), Err(Fault::Within(0..SIZE)));
    assert_eq!(edited(300).rehashed(2).verify(&[100, 300, 301, 800]), Err(Fault::Within(300..301)));
    assert_eq!(edited(899).rehashed(1).verify(&[850]), Err(Fault::Within(850..SIZE)));
}

#[test]
fn only_a_kept_checkpoint_shows_a_log_that_was_signed_again() {
    let rewritten = sealed(sealed(entries(SIZE)).with(|log| log[300].data.clear()).entries);
    assert_eq!(rewritten.clone().verify(&[300]), Ok(SIZE));
    assert_eq!(rewritten.verify(&[200, 400, 600]), Err(Fault::Forked(200..400)));
    assert_eq!(sealed(entries(500)).verify(&[400, SIZE]), Err(Fault::Truncated(500..SIZE)));
}

#[test]
fn a_damaged_stored_hash_is_not_blamed_on_its_entry() {
    let mut log = sealed(entries(SIZE));
    log.tiles[1].hashes[32] ^= 1;
    assert_eq!(log.verify(&[]), Err(Fault::DamagedTree(257..258)));
}
