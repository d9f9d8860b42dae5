//! The parser of arguments: it never panics, and what it accepts has one meaning and one form.
#![no_main]

use finalgate::canonical::{canonicalize, parse};
use serde_json::Value;

/// Equal, taking 1 and 1.0 for one number, as the canonical form does.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(value) = parse(text) else { return };
    let canonical = canonicalize(text).expect("what parses is small enough to write");
    assert_eq!(canonicalize(&canonical).as_ref(), Ok(&canonical));
    assert!(same(&value, &parse(&canonical).expect("the canonical form parses")));
    // serde_json gives keys of this kind a meaning of its own.
    if !canonical.contains("$serde_json::") {
        let plain = serde_json::from_str(text.trim_start_matches('\u{feff}')).expect("another parser accepts it");
        assert!(same(&value, &plain));
    }
});
