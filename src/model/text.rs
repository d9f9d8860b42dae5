//! Text for people, in a terminal or on a page.

use std::fmt::Debug;

use super::Time;

/// A variant's name as words: `WaitingForConsent` is "waiting for consent".
pub fn words(variant: impl Debug) -> String {
    let name = format!("{variant:?}");
    let spaced = name.chars().flat_map(|letter| letter.is_uppercase().then_some(' ').into_iter().chain([letter]));
    spaced.skip(1).collect::<String>().to_lowercase()
}

/// To the second, in UTC.
pub fn time(time: Option<Time>) -> String {
    time.map(|time| Time::seconds(time.as_micros() / 1_000_000).to_string().replace("+00:00", "Z")).unwrap_or_default()
}

/// Someone's text as one line that a terminal shows and doesn't obey. Characters that are controls, are invisible or
/// change the direction of writing become JSON's escapes, so JSON keeps its meaning.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\t' => shown.push_str("\\t"),
            _ if is_visible(character) => shown.push(character),
            _ => shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    shown
}

pub fn is_visible(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    // Fillers, joiners and variation selectors count as letters or marks, and yet show nothing.
    let blank = matches!(character, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    // The standard library knows which characters print. After a letter it leaves combining marks alone.
    !blank && String::from_iter(['a', character]).escape_debug().count() == 2
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn controls_and_unseen_characters_are_shown_and_json_keeps_its_meaning() {
        for unseen in
            "\u{1b}\r\u{7f}\u{9b}\u{a0}\u{ad}\u{200b}\u{202e}\u{2066}\u{2028}\u{3164}\u{fe0f}\u{e0041}".chars()
        {
            let shown = printable(&format!("\"a{unseen}b\""));
            assert!(shown.chars().all(|character| character.is_ascii_graphic()), "{shown:?}");
            assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), format!("a{unseen}b"));
        }
    }

    #[test]
    fn ordinary_text_in_any_script_is_left_alone() {
        let text = "café cafe\u{301} 東京 שלום हिन्दी 🙂 'a' \"b\" \\";
        assert_eq!(printable(text), text);
    }
}
