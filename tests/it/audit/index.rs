//! Queries give what a reading of every entry would, however the log was sealed.

use finalgate::{
    audit::{
        filter::Selection,
        index::{Postings, Probe},
        query,
        sealer::merge_a_slice,
    },
    pb,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::made::{Made, TENANT, entry, note, time_of};

/// Runs are rare terms, except that one comes back all through the log. Actors are common, and one only early on.
fn terms(seq: u64) -> (String, String) {
    let run = if seq.is_multiple_of(997) { "long".to_owned() } else { format!("r{}", seq / 7) };
    (run, if seq < 5000 && seq.is_multiple_of(2) { "early".to_owned() } else { format!("a{}", seq % 41) })
}

async fn pages(made: &Made, filter: &pb::Filter, limit: u32, newest_first: bool, most: usize) -> Vec<u64> {
    let mut request =
        pb::ListEntriesRequest { filter: Some(filter.clone()), limit, newest_first, ..Default::default() };
    let mut found = Vec::new();
    loop {
        let page = query::list(&made.log, TENANT, request.clone()).await.unwrap();
        assert!(page.entries.len() <= limit as usize);
        assert!(prost::Message::encoded_len(&page) < 4 << 20);
        found.extend(page.entries.iter().map(|entry| entry.seq));
        request.cursor = page.cursor;
        if request.cursor.is_empty() || found.len() >= most {
            found.truncate(most);
            return found;
        }
    }
}

#[tokio::test]
async fn any_filter_in_either_order_finds_exactly_its_entries_at_every_stage_of_sealing() {
    let (mut made, mut random) = (Made::new().await, StdRng::seed_from_u64(4));
    let (mut sealer, mut all, mut found) = (made.sealer(&[1]), Vec::new(), 0);
    // Each step crosses another kind of border between segments. The last is left unsealed.
    for (step, count) in [1, 200, 55, 300, 3540, 1, 4500, 56_000, 1500, 4300, 1300].into_iter().enumerate() {
        all.extend((made.size..made.size + count).map(terms));
        made.append(count, |seq| entry(&all[seq as usize].0, &all[seq as usize].1)).await;
        if step < 10 {
            made.seal_all(&mut sealer).await;
        }
        for _ in 0..if step < 8 { 8 } else { 25 } {
            let mut pick = || all[random.random_range(0..all.len())].clone();
            let (one, other) = (pick(), pick());
            let runs = [vec![], vec![one.0.clone()], vec!["long".into()], vec![one.0, other.0, "none".into()]];
            let actors = [vec![], vec![], vec![one.1.clone()], vec!["early".into()], vec![one.1, other.1]];
            let mut times = [0; 2].map(|_| time_of(random.random_range(0..made.size + 20)));
            times.sort();
            let filter = pb::Filter {
                runs: runs[random.random_range(0..4)].clone(),
                principals: actors[random.random_range(0..5)].clone(),
                since: random.random_bool(0.3).then_some(times[0]),
                until: random.random_bool(0.3).then_some(times[1]),
                ..Default::default()
            };
            let admits = |seq: &u64| {
                let ((run, actor), at) = (&all[*seq as usize], time_of(*seq));
                (filter.runs.is_empty() || filter.runs.contains(run))
                    && (filter.principals.is_empty() || filter.principals.contains(actor))
                    && filter.since.is_none_or(|since| since <= at)
                    && filter.until.is_none_or(|until| at < until)
            };
            let (limit, newest_first) = ([3, 50, 1000][random.random_range(0..3)], random.random_bool(0.5));
            let most = limit as usize * 3;
            let expected: Vec<_> = match newest_first {
                true => (0..made.size).rev().filter(admits).take(most).collect(),
                false => (0..made.size).filter(admits).take(most).collect(),
            };
            found += expected.len();
            assert_eq!(pages(&made, &filter, limit, newest_first, most).await, expected, "{filter:?} at step {step}");
        }
    }
    assert!(found > 10_000);
    let rows: i64 = sqlx::query_scalar("select count(*) from log_index").fetch_one(&made.sql).await.unwrap();
    assert!(rows < made.size as i64 / 20, "small segments were not merged: {rows} rows");
}

/// The index of two million entries, of which only one in a hundred has terms, and no log.
#[tokio::test]
async fn a_search_finds_the_same_positions_before_during_and_after_the_merging_of_a_block() {
    const SEGMENT: u64 = 1 << 16;
    let (made, size) = (Made::new().await, 33 * SEGMENT);
    made.log.due(&[], Default::default()).await.unwrap();
    let run = |seq: u64| format!("r{}", seq / 100 % 3000);
    let mut rows = Vec::new();
    for start in (0..size).step_by(SEGMENT as usize) {
        let mut postings = Postings::default();
        for seq in (start..start + SEGMENT).filter(|seq| seq % 100 == 0) {
            postings.add(seq, &entry(&run(seq), &format!("a{}", seq / 100 % 7)).terms());
        }
        rows.extend(postings.into_rows(&[], start..start + SEGMENT));
    }
    made.log
        .begin_seal(TENANT)
        .await
        .unwrap()
        .unwrap()
        .0
        .commit(size, "", &[], &[], &std::mem::take(&mut rows))
        .await
        .unwrap();
    let (mut random, mut left) = (StdRng::seed_from_u64(5), u64::MAX);
    let merged_rows = "select count(*) from log_index where until - first > 65536";
    while left > 0 {
        let (mut seal, _) = made.log.begin_seal(TENANT).await.unwrap().unwrap();
        left = merge_a_slice(&mut seal, size, &mut rows).await.unwrap();
        seal.commit(size, "", &[], &[], &std::mem::take(&mut rows)).await.unwrap();

        let (wanted, start) = (run(random.random_range(0..size)), random.random_range(0..size / 2));
        let actor = Probe::new(&Selection::any_of(vec![(pb::Facet::Principal, "a3".to_owned())]));
        let (mut left_to_search, mut positions) = (start..size, Vec::new());
        while !left_to_search.is_empty() {
            let found = actor.in_index(&made.log, TENANT, left_to_search.clone(), false, false).await.unwrap();
            left_to_search.start = found.searched.end;
            positions.extend(found.positions);
        }
        assert!(
            positions.into_iter().eq((300..size).step_by(700).filter(|seq| *seq >= start)),
            "with {left} steps left"
        );

        let probe = Probe::new(&Selection::any_of(vec![(pb::Facet::Run, wanted.clone())]));
        let found = probe.in_index(&made.log, TENANT, start..size, random.random_bool(0.5), true).await.unwrap();
        let expected = (start.next_multiple_of(100)..size).step_by(100).filter(|seq| run(*seq) == wanted);
        assert_eq!((found.searched, found.positions), (start..size, expected.collect()), "with {left} steps left");
    }
    assert!(sqlx::query_scalar::<_, i64>(merged_rows).fetch_one(&made.sql).await.unwrap() > 5000);
    let unmerged = "select count(*) from log_index where until - first = 65536 and first < 2097152";
    assert_eq!(sqlx::query_scalar::<_, i64>(unmerged).fetch_one(&made.sql).await.unwrap(), 0);
}

#[tokio::test]
async fn large_entries_come_in_pages_that_fit_a_message() {
    let mut made = Made::new().await;
    made.append(40, |seq| if seq % 4 == 3 { entry("small", "a") } else { note(400_000) }).await;
    made.seal_all(&mut made.sealer(&[1])).await;
    let big = pb::Filter { runs: vec!["big".into()], ..Default::default() };
    assert_eq!(pages(&made, &pb::Filter::default(), 1000, false, 99).await, Vec::from_iter(0..40));
    assert_eq!(pages(&made, &big, 1000, true, 99).await, Vec::from_iter((0..40).rev().filter(|seq| seq % 4 != 3)));
}

#[tokio::test]
async fn a_count_that_takes_several_parts_adds_up() {
    let mut made = Made::new().await;
    made.append(6000, |seq| entry(&format!("{:0500}", seq % 3000), "a")).await;
    let mut request = pb::CountEntriesRequest { by: vec![pb::Facet::Run.into()], ..Default::default() };
    let (mut totals, mut parts) = (std::collections::HashMap::new(), 0);
    while parts == 0 || !request.cursor.is_empty() {
        let part = query::count(&made.log, TENANT, request.clone()).await.unwrap();
        part.counts.into_iter().for_each(|count| *totals.entry(count.values).or_insert(0) += count.entries);
        (request.cursor, parts) = (part.cursor, parts + 1);
    }
    assert!(parts > 1 && totals.len() == 3000 && totals.values().all(|total| *total == 2));
}
