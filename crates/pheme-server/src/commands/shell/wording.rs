//! The pieces of the shell's sentences.

use std::fmt::Display;

/// "a", "a and b", "a, b and c".
pub(super) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// `("key", "value")`. A value that is a number stands without quotes.
pub(super) fn pair(key: Option<&[u8]>, value: Option<&[u8]>) -> String {
    let number = value.and_then(|value| str::from_utf8(value).ok());
    let number = number.filter(|text| text.parse().is_ok_and(f64::is_finite));
    format!("({}, {})", quoted(key), number.map_or_else(|| quoted(value), str::to_owned))
}

fn quoted(bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        None => "null".to_owned(),
        Some(Ok(text)) => format!("{text:?}"),
        Some(Err(bytes)) => format!("b\"{}\"", bytes.escape_ascii()),
    }
}
