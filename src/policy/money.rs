//! Exact arithmetic on numbers as they are written. In binary, `19.99 * 100.0` is 1998.99…

/// The decimal `text` times 10^`places`, if that is whole.
pub fn scaled(text: &str, places: usize) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !digits(whole.strip_prefix('-').unwrap_or(whole)) || !digits(fraction) {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > places {
        return None;
    }
    format!("{whole}{fraction:0<places$}").parse().ok()
}

/// The reverse of [`scaled`], with all of its places.
pub fn unscaled(units: i128, places: usize) -> String {
    let digits = format!("{:0width$}", units.unsigned_abs(), width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{}{whole}.{fraction}", if units < 0 { "-" } else { "" })
}

/// The decimal `text` as Cedar writes it, if Cedar can hold it.
pub fn cedar_decimal(text: &str) -> Option<String> {
    const PLACES: usize = 4;
    let units = i64::try_from(scaled(text, PLACES)?).ok()?;
    Some(unscaled(units.into(), PLACES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_amount_in_cents_converts_exactly() {
        for cents in -20_000..20_000 {
            let dollars = (f64::from(cents) / 100.0).to_string();
            assert_eq!(scaled(&dollars, 2), Some(cents.into()), "{dollars}");
            assert_eq!(scaled(&unscaled(cents.into(), 2), 2), Some(cents.into()));
        }
    }

    #[test]
    fn only_plain_decimals_that_come_out_whole_convert() {
        for text in ["0.001", "", "-", ".5", "5.", "+5", "1e2", "1,000", " 1", "1.-1", "NaN", "inf", &"9".repeat(40)] {
            assert_eq!(scaled(text, 2), None, "{text}");
        }
    }
}
