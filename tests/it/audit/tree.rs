//! The tree, its proofs and its checkpoints, against RFC 6962 and public cases.

use std::{env, fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use ed25519_dalek::SigningKey;
use finalgate::{
    audit::{
        checkpoint::{PublicKeys, Signers},
        tree::{Claim, Edge, Hash},
    },
    pb::Tile,
};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The Merkle Tree Hash as section 2.1 of the RFC defines it.
pub fn reference_root(leaves: &[[u8; 32]]) -> [u8; 32] {
    match leaves {
        [] => Sha256::digest([]).into(),
        [leaf] => *leaf,
        _ => {
            let (left, right) = leaves.split_at(1 << (leaves.len() - 1).ilog2());
            Sha256::digest([&[1][..], &reference_root(left), &reference_root(right)].concat()).into()
        }
    }
}

/// The edge of a tree, and all its tiles.
pub fn build(leaves: impl IntoIterator<Item = Hash>) -> (Edge, Vec<Tile>) {
    let (mut edge, mut tiles) = (Edge::default(), Vec::new());
    leaves.into_iter().for_each(|leaf| edge.push(leaf, |tile, _| tiles.push(tile)));
    tiles.extend(edge.grown_since(0));
    (edge, tiles)
}

pub fn signers(seeds: &[u8]) -> Signers {
    Signers(seeds.iter().map(|seed| SigningKey::from_bytes(&[*seed; 32])).collect())
}

#[test]
fn roots_and_proofs_are_those_of_the_rfc_across_the_borders_of_tiles() {
    let leaves: Vec<[u8; 32]> = (0..65_800_u32).map(|number| Sha256::digest(number.to_be_bytes()).into()).collect();
    let (edge, tiles) = build(leaves.iter().copied().map(Hash));
    let sizes = [1, 2, 3, 255, 256, 257, 511, 512, 1000, 65_536, 65_800];
    let roots = sizes.map(|size| reference_root(&leaves[..size as usize]));
    assert_eq!(Edge::default().root().0, reference_root(&[]));
    assert_eq!(edge.root().0, roots[sizes.len() - 1]);

    for (size, root) in sizes.into_iter().zip(roots) {
        let cut: Vec<_> = tiles.iter().map(|tile| tile.clone().cut_to(size)).collect();
        assert_eq!(Edge::load(size, &cut).unwrap().root().0, root, "the edge of {size}");
        for (old_size, old_root) in sizes.into_iter().zip(roots).filter(|(old_size, _)| *old_size <= size) {
            let leaf = leaves[old_size as usize - 1];
            for (claim, part) in
                [(Claim::Extends { old_size, size }, old_root), (Claim::Includes { seq: old_size - 1, size }, leaf)]
            {
                let places = claim.places();
                let asked: Vec<_> = tiles.iter().filter(|it| places.contains(&(it.level, it.index))).cloned().collect();
                let proof = claim.prove(&asked).unwrap();
                assert!(claim.holds(&proof, &part, &root), "{old_size} in {size}");
                assert!(!claim.holds(&proof, &[7; 32], &root), "something else in {size}");
            }
        }
    }
}

#[test]
#[ignore = "reads FINALGATE_DATA"]
fn shared_data_proofs_agree_with_every_public_case() {
    let folder = Path::new(&env::var("FINALGATE_DATA").unwrap()).join("merkle");
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap();
    for file in ["inclusion.jsonl", "consistency.jsonl"] {
        let text = fs::read_to_string(folder.join(file)).unwrap();
        for line in text.lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let number = |name: &str| case[name].as_u64().unwrap();
            let (claim, part, root) = match file {
                "inclusion.jsonl" => {
                    (Claim::Includes { seq: number("leafIdx"), size: number("treeSize") }, "leafHash", "root")
                }
                _ => (Claim::Extends { old_size: number("size1"), size: number("size2") }, "root1", "root2"),
            };
            let proof: Vec<_> = case["proof"].as_array().into_iter().flatten().map(bytes).collect();
            assert_eq!(
                claim.holds(&proof, &bytes(&case[part]), &bytes(&case[root])),
                case["wantErr"] == false,
                "{line}"
            );
        }
        assert_eq!(text.lines().count(), 98);
    }
}

#[test]
fn a_checkpoint_opens_with_any_key_that_signed_it_and_with_no_other() {
    let note = signers(&[1, 2]).sign("acme", 5, Hash([9; 32])).unwrap();
    let open = |seed, tenant, note: &str| PublicKeys::new(&signers(&[seed]).verifier_keys(tenant)).unwrap().open(note);
    assert!(note.starts_with("finalgate/acme\n5\nCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQk=\n\n— finalgate/acme "));
    for seed in [1, 2] {
        let opened = open(seed, "acme", &note).unwrap();
        assert_eq!((opened.size, opened.root), (5, Hash([9; 32])));
    }
    assert_eq!(open(1, "acme", &note.replace('\n', " \r\n")), open(1, "acme", &note));
    assert!(open(3, "acme", &note).unwrap_err().message.contains("none of the trusted keys"));
    assert!(open(1, "other", &note).unwrap_err().message.contains("none of the trusted keys"));
    assert!(open(1, "acme", &note.replace("\n5\n", "\n6\n")).unwrap_err().message.contains("not valid"));
    assert!(open(1, "acme", "finalgate/acme\n5\n").unwrap_err().message.contains("not a signed note"));
}

#[test]
fn a_signature_relabelled_for_another_tenant_vouches_for_nothing() {
    let theirs = signers(&[1]).sign("other", 5, Hash([9; 32])).unwrap();
    let ours = signers(&[1]).sign("acme", 5, Hash([9; 32])).unwrap();
    let signature = |note: &str| BASE64_STANDARD.decode(note.trim().rsplit(' ').next().unwrap()).unwrap();
    let relabelled = BASE64_STANDARD.encode([&signature(&ours)[..4], &signature(&theirs)[4..]].concat());
    let note = format!("{}\n\n— finalgate/acme {relabelled}\n", theirs.split("\n\n").next().unwrap());
    let error = PublicKeys::new(&signers(&[1]).verifier_keys("acme")).unwrap().open(&note).unwrap_err();
    assert!(error.message.contains("another log"), "{error}");
}
