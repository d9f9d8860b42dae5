//! The sealer signs the log, and nothing that contradicts what it signed before.

use finalgate::{
    audit::checkpoint::{Checkpoint, PublicKeys},
    model::Result,
};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{
    made::{Made, TENANT, entry, tamper, time_of},
    tree::{reference_root, signers},
};

async fn head(made: &Made, seed: u8) -> Result<Checkpoint> {
    PublicKeys::new(&signers(&[seed]).verifier_keys(TENANT))?.open(&made.log.head(TENANT).await?.checkpoint)
}

async fn grow(made: &mut Made, count: u64) {
    made.append(count, |seq| entry("run", &seq.to_string())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_sealers_sign_the_root_of_the_documented_leaves() {
    let mut made = Made::new().await;
    made.log.due(&[], Default::default()).await.unwrap();
    let [mut first, mut second, mut third] = [0; 3].map(|_| made.sealer(&[1]));
    for count in [1, 254, 1, 1, 700, 3] {
        let sealed = tokio::join!(grow(&mut made, count), first.seal(TENANT), second.seal(TENANT), third.seal(TENANT));
        assert!(sealed.1.and(sealed.2).and(sealed.3).is_ok());
    }
    while head(&made, 1).await.unwrap().size < made.size {
        made.seal_all(&mut first).await;
    }
    let leaf = |seq: u64| {
        let (at, data) = (time_of(seq).as_micros().to_be_bytes(), entry("run", &seq.to_string()).encode_to_vec());
        Sha256::digest([&[0][..], &seq.to_be_bytes(), &at, &data].concat()).into()
    };
    assert_eq!(head(&made, 1).await.unwrap().root.0, reference_root(&Vec::from_iter((0..made.size).map(leaf))));
}

#[tokio::test]
async fn a_new_key_signs_an_idle_log_and_carries_on_alone() {
    let mut made = Made::new().await;
    grow(&mut made, 10).await;
    made.seal_all(&mut made.sealer(&[1])).await;
    let due = async |seeds: &[u8]| made.log.due(&signers(seeds).public_bytes(), Default::default()).await.unwrap();
    assert!(due(&[1]).await.is_empty());
    assert!(made.sealer(&[2]).seal(TENANT).await.unwrap_err().message.contains("none of the trusted keys"));

    assert_eq!(due(&[2, 1]).await, [TENANT]);
    made.seal_all(&mut made.sealer(&[2, 1])).await;
    assert_eq!(head(&made, 1).await.unwrap(), head(&made, 2).await.unwrap());
    assert!(due(&[1]).await.is_empty() && due(&[1, 2]).await.is_empty());

    grow(&mut made, 5).await;
    made.seal_all(&mut made.sealer(&[2])).await;
    assert_eq!(head(&made, 2).await.unwrap().size, 15);
    assert!(head(&made, 1).await.is_err());
}

#[tokio::test]
async fn the_sealer_refuses_to_build_on_what_it_did_not_sign() {
    let mut made = Made::new().await;
    let mut running = made.sealer(&[1]);
    let copy = |name: &str| {
        format!("create table {name}_heads as table log_heads; create table {name}_tiles as table log_tiles")
    };
    let restore = |name: &str| {
        format!(
            "truncate log_heads, log_tiles; insert into log_heads table {name}_heads; insert into log_tiles table {name}_tiles"
        )
    };
    for name in ["early", "late"] {
        grow(&mut made, 300).await;
        made.seal_all(&mut running).await;
        tamper(&made.sql, &copy(name)).await;
    }
    grow(&mut made, 10).await;

    let flip = "update log_tiles set hashes = set_byte(hashes, 0, get_byte(hashes, 0) # 1) where";
    for (damage, cause) in [
        (format!("{flip} level = 0 and index = 2"), "not the one that its checkpoint signs"),
        (format!("{flip} level = 1"), "not the one that its checkpoint signs"),
        ("update log_heads set size = 599".to_owned(), "doesn't end where"),
        ("update log_heads set size = 0, checkpoint = ''".to_owned(), "doesn't end where"),
        ("update log_heads set checkpoint = replace(checkpoint, E'\\n600\\n', E'\\n601\\n')".to_owned(), "not valid"),
    ] {
        tamper(&made.sql, &damage).await;
        let error = made.sealer(&[1]).seal(TENANT).await.unwrap_err();
        assert!(error.message.contains(cause), "{damage}: {error}");
        tamper(&made.sql, &restore("late")).await;
    }

    // A rollback leaves tables that agree with each other. Only a sealer that saw the later checkpoint can tell.
    tamper(&made.sql, &format!("{}; update log set entry = '' where seq = 400", restore("early"))).await;
    assert!(running.seal(TENANT).await.unwrap_err().message.contains("no longer extends"));
    while head(&made, 1).await.unwrap().size < made.size {
        made.seal_all(&mut made.sealer(&[1])).await;
    }
    assert!(running.seal(TENANT).await.unwrap_err().message.contains("no longer extends"));
}

#[tokio::test]
async fn the_sealer_stops_at_a_gap() {
    let mut made = Made::new().await;
    grow(&mut made, 10).await;
    made.seal_all(&mut made.sealer(&[1])).await;
    grow(&mut made, 10).await;
    tamper(&made.sql, "delete from log where seq = 15").await;
    assert!(made.sealer(&[1]).seal(TENANT).await.unwrap_err().message.contains("gap"));
    assert_eq!(head(&made, 1).await.unwrap().size, 10);
}
