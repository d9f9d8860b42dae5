use finalgate::{
    canonical::{Digest, canonicalize, consequence_digest, parse, to_text},
    model::limits,
    pb::{self, ErrorReason},
    policy::attributes,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

#[test]
fn keys_sort_by_utf16_and_numbers_take_their_shortest_form() {
    let text = r#" { "\ufb33": 1.0, "\ud83d\ude00": -0.0, "b": [1E2, 0.10, 1e21, 1e-7], "a": "\u0041\/\u0000" } "#;
    let expected = "{\"a\":\"A/\\u0000\",\"b\":[100,0.1,1e+21,1e-7],\"😀\":0,\"\u{fb33}\":1}";
    assert_eq!(canonicalize(text).unwrap(), expected);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    assert_eq!(canonicalize("\u{feff}{\r\n\"a\": 1\r\n}\r\n").unwrap(), r#"{"a":1}"#);
}

#[test]
fn text_with_two_readings_is_refused_with_its_path() {
    for (text, field, cause) in [
        (r#"{"qty":1,"qty":-1}"#, "qty", "duplicate"),
        (r#"{"a":[0,{"k":1,"\u006b":1}]}"#, "a[1].k", "duplicate"),
        (r#"{"a b":{"\u001b":1,"\u001b":2}}"#, r#"["a b"]["\u{1b}"]"#, "duplicate"),
        (r#"{"s":["\ud800"]}"#, "s[0]", "lone surrogate at line 1"),
        (r#"{"s":"\udc00x"}"#, "s", "lone surrogate"),
        (r#"{"id":9007199254740993}"#, "id", "as a string"),
        (r#"{"id":-9007199254740993.0}"#, "id", "as a string"),
        (r#"{"id":9.007199254740993e15}"#, "id", "as a string"),
        (r#"{"id":1152921504606846976}"#, "id", "as a string"),
        (r#"["1\"2\\",3,1e30,"4",123456789012345678901234567890]"#, "[4]", "as a string"),
        ("{\"a\":\n  [1,]}", "a[1]", "line 2 column 6"),
        (r#"{"a":1e400}"#, "a", "out of range"),
        ("{} {}", "", "trailing"),
        ("", "", "EOF"),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!((error.reason, error.field.as_str()), (ErrorReason::InvalidJson, field), "{text}");
        assert!(error.message.contains(cause), "{text}: {error}");
    }
}

#[test]
fn large_numbers_whose_value_survives_are_accepted() {
    let text = "[9007199254740992,1152921504606847000,1E30,100000000000000000000,-1.50e18]";
    let expected = "[9007199254740992,1152921504606847000,1e+30,100000000000000000000,-1500000000000000000]";
    assert_eq!(canonicalize(text).unwrap(), expected);
    assert_eq!(parse(text).unwrap(), parse(expected).unwrap());
}

#[test]
fn a_key_that_serde_json_reserves_stays_data() {
    let text = r#"{"x":{"$serde_json::private::RawValue":"1"}}"#;
    assert_eq!(canonicalize(text).unwrap(), text);
}

#[test]
fn size_and_depth_are_limited_at_their_stated_bounds() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let sized = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    assert!(canonicalize(&nested(64)).is_ok() && canonicalize(&sized(limits::PAYLOAD_BYTES)).is_ok());
    let grows = format!("[{}0]", "1e20,".repeat(50_000));
    for text in [nested(65), nested(400_000), sized(limits::PAYLOAD_BYTES + 1), grows] {
        assert_eq!(canonicalize(&text).unwrap_err().reason, ErrorReason::LimitExceeded);
    }
}

fn random_text(random: &mut StdRng) -> String {
    let alphabet =
        ['a', '7', '"', '\\', '/', '\0', '\u{8}', '\n', '\u{1f}', '\u{7f}', 'é', '\u{2028}', '\u{fb33}', '😀'];
    (0..random.random_range(0..6)).map(|_| alphabet.choose(random).unwrap()).collect()
}

fn random_value(random: &mut StdRng, depth: u32) -> Value {
    match random.random_range(0..if depth == 0 { 5 } else { 7 }) {
        0 => random.random::<bool>().into(),
        1 => random_text(random).into(),
        2 => f64::from_bits(random.random()).into(),
        3 => (random.random::<i64>() >> random.random_range(11..64)).into(),
        4 => (random.random::<i64>() as f64).into(),
        5 => (0..random.random_range(0..5)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.random_range(0..5)).map(|_| (random_text(random), random_value(random, depth - 1))).collect(),
    }
}

#[test]
fn any_spelling_of_a_value_has_one_canonical_form_which_is_accepted_unchanged() {
    let mut random = StdRng::seed_from_u64(8785);
    for _ in 0..3000 {
        let value = random_value(&mut random, 3);
        let (canonical, pretty) = (to_text(&value), format!("{value:#}"));
        assert_eq!(canonicalize(&canonical).as_ref(), Ok(&canonical));
        assert_eq!(canonicalize(&pretty).as_ref(), Ok(&canonical), "{pretty}");
        assert_eq!(parse(&pretty), parse(&canonical));
    }
}

#[test]
fn a_whole_number_is_kept_exactly_or_refused() {
    let mut random = StdRng::seed_from_u64(53);
    let mut refused = 0;
    for _ in 0..5000 {
        let number = random.random::<i128>() >> random.random_range(60..80);
        match canonicalize(&number.to_string()) {
            Ok(text) => assert_eq!(text, number.to_string()),
            Err(_) if number.abs() > 1 << 53 => refused += 1,
            Err(error) => panic!("{number}: {error}"),
        }
    }
    assert!((1000..4000).contains(&refused), "{refused}");
}

#[test]
fn a_digest_is_sha256_in_lowercase_hex() {
    assert_eq!(Digest::of("abc").to_string(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

#[test]
fn a_consequence_is_digested_in_its_rfc_8785_form() {
    let mut random = StdRng::seed_from_u64(1);
    for round in 0..300 {
        let mut text = || random_text(&mut random);
        let artifacts: Vec<_> = (0..round % 3).map(|_| json!({"digest": text(), "address": text()})).collect();
        let pin = |kind| json!({"name": text(), "kind": kind, "resource": text(), "revision": text(), "attributes_digest": text()});
        let pins: Vec<_> = (0..round % 4).map(pin).collect();
        let mut form = json!({
            "tenant": text(), "run_id": text(), "intent_id": text(), "tool": text(), "mapping_revision": text(),
            "arguments_digest": text(), "configuration_digest": text(), "artifacts": artifacts, "pins": pins,
        });
        let consequence: pb::Consequence = serde_json::from_value(form.clone()).unwrap();
        form["version"] = 1.into();
        assert_eq!(consequence_digest(&consequence), Digest::of(to_text(&form)), "{form}");
    }
}

#[test]
fn the_documented_example_has_the_documented_digest() {
    let page = include_str!("../../../docs/policies.md");
    let mut form = parse(page.lines().find(|line| line.starts_with(r#"{"arguments_digest""#)).unwrap()).unwrap();
    form.as_object_mut().unwrap().remove("version");
    let digest = consequence_digest(&serde_json::from_value(form).unwrap());
    assert!(page.contains(&digest.to_string()), "{digest}");
}

#[test]
fn attributes_are_a_small_canonical_object_or_nothing() {
    assert_eq!(attributes("").unwrap(), "");
    assert_eq!(attributes(r#"{"b": 1.0, "a": 2}"#).unwrap(), r#"{"a":2,"b":1}"#);
    assert_eq!(attributes("[]").unwrap_err().reason, ErrorReason::InvalidJson);
    let large = json!({"a": "x".repeat(limits::ATTRIBUTE_BYTES)}).to_string();
    assert_eq!(attributes(&large).unwrap_err().reason, ErrorReason::LimitExceeded);
}
