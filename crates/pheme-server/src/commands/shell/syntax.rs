//! A line of the shell: `verb (field=value field=value) (field=value)`, or `verb value value`.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::verbs::{VERBS, Verb};
use super::wording::listed;
use crate::commands::CommandError;

#[derive(Debug)]
pub(super) struct Statement {
    pub(super) verb: &'static Verb,
    /// One for each pair of parentheses.
    pub(super) items: Vec<Item>,
}

/// Fields that the verb knows, among them all that it requires.
#[derive(Debug)]
pub(super) struct Item(BTreeMap<&'static str, String>);

impl Item {
    /// A required field.
    pub(super) fn text(&self, field: &str) -> &str {
        &self.0[field]
    }

    pub(super) fn optional(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str)
    }

    pub(super) fn number<T: FromStr>(&self, field: &str) -> Result<Option<T>, CommandError> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| CommandError::Usage(format!("{text:?} is not a valid number for {field}")))
        };
        self.optional(field).map(parse).transpose()
    }
}

/// `None` for a blank line or a comment.
pub(super) fn parse(line: &str) -> Result<Option<Statement>, String> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let (name, rest) = line.split_at(
        line.find(|character: char| character == '(' || character.is_whitespace()).unwrap_or(line.len()),
    );
    let verb = Verb::named(name).ok_or_else(|| {
        format!("there is no command {name:?}; there are {}", listed(VERBS.iter().map(|verb| verb.name)))
    })?;
    let mut items = Vec::new();
    // Whatever follows `help` asks for help too.
    let mut rest =
        if verb.required.is_empty() { return Ok(Some(Statement { verb, items })) } else { rest.trim_start() };
    while items.is_empty() || !rest.is_empty() {
        let item = if verb.takes_words() { words(verb, &mut rest) } else { item(verb, &mut rest) };
        items.push(item.map_err(|flaw| format!("{flaw}; for example: {}", verb.example))?);
        rest = rest.trim_start();
    }
    Ok(Some(Statement { verb, items }))
}

fn item(verb: &Verb, rest: &mut &str) -> Result<Item, String> {
    *rest = rest
        .strip_prefix('(')
        .ok_or("fields go in parentheses, and a value that holds one goes in quotes")?;
    let mut fields = BTreeMap::new();
    loop {
        *rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix(')') {
            *rest = after;
            break;
        }
        let (name, after) = field_start(rest).ok_or_else(|| match *rest {
            "" => "a `)` is missing".to_owned(),
            text => format!("{text:?} does not start with FIELD="),
        })?;
        let field = verb.fields().find(|field| field.eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!(
                "{} has no field {name:?}, only {}; a value that holds `=` goes in quotes",
                verb.name,
                listed(verb.fields())
            )
        })?;
        *rest = after;
        if fields.insert(field, value(rest)?).is_some() {
            return Err(format!("{field} is given twice"));
        }
    }
    match verb.required.iter().find(|field| !fields.contains_key(**field)) {
        Some(missing) => Err(format!("{} needs {missing}=", verb.name)),
        None => Ok(Item(fields)),
    }
}

/// The last runs to the end of the line, so it may hold spaces.
fn words(verb: &Verb, rest: &mut &str) -> Result<Item, String> {
    let mut fields = BTreeMap::new();
    for &field in verb.required {
        let is_last = fields.len() + 1 == verb.required.len();
        let word = match rest.chars().next() {
            None => return Err(format!("the {field} is missing")),
            Some('"' | '\'') => value(rest)?,
            Some(_) => {
                let word;
                (word, *rest) =
                    rest.split_once(char::is_whitespace).filter(|_| !is_last).unwrap_or((rest, ""));
                word.to_owned()
            }
        };
        fields.insert(field, word);
        *rest = rest.trim_start();
    }
    if rest.is_empty() { Ok(Item(fields)) } else { Err(format!("{rest:?} follows the closing quote")) }
}

/// Splits `field=` off the front.
fn field_start(text: &str) -> Option<(&str, &str)> {
    let after =
        text.trim_start_matches(|character: char| character.is_ascii_alphabetic() || character == '_');
    let name = &text[..text.len() - after.len()];
    Some((name, after.strip_prefix('=')?)).filter(|_| !name.is_empty())
}

fn value(rest: &mut &str) -> Result<String, String> {
    let (value, after) = match rest.split_at_checked(1) {
        Some(("\"", text)) => escaped(text)?,
        Some(("'", text)) => text
            .split_once('\'')
            .map(|(value, after)| (value.to_owned(), after))
            .ok_or("a `'` is not closed")?,
        _ => bare(rest),
    };
    *rest = after;
    Ok(value)
}

/// It runs to the next field or to the `)` that it has not opened itself, so it may hold spaces.
fn bare(text: &str) -> (String, &str) {
    let mut depth = 0;
    let is_end = |&(at, character): &(usize, char)| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth < 0
            || depth == 0
                && character.is_whitespace()
                && field_start(&text[at + character.len_utf8()..]).is_some()
    };
    let (value, after) = text.split_at(text.char_indices().find(is_end).map_or(text.len(), |(at, _)| at));
    (value.trim().to_owned(), after)
}

/// The escapes are those that the shell prints.
fn escaped(mut text: &str) -> Result<(String, &str), &'static str> {
    const UNKNOWN: &str = r#"a backslash starts one of \" \\ \n \r \t \0 \u{1b}"#;
    let mut value = String::new();
    loop {
        let (plain, special) = text.split_at(text.find(['"', '\\']).ok_or("a `\"` is not closed")?);
        value.push_str(plain);
        let mut characters = special.chars();
        if characters.next() == Some('"') {
            return Ok((value, characters.as_str()));
        }
        value.push(match characters.next().ok_or(UNKNOWN)? {
            character @ ('"' | '\'' | '\\') => character,
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            'u' => {
                let (digits, after) = characters
                    .as_str()
                    .strip_prefix('{')
                    .and_then(|text| text.split_once('}'))
                    .ok_or(UNKNOWN)?;
                characters = after.chars();
                u32::from_str_radix(digits, 16).ok().and_then(char::from_u32).ok_or(UNKNOWN)?
            }
            _ => return Err(UNKNOWN),
        });
        text = characters.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(written: &str) -> String {
        let statement = parse(&format!("publish(value={written} topic=t)")).unwrap().unwrap();
        assert_eq!(statement.items[0].text("topic"), "t");
        statement.items[0].text("value").to_owned()
    }

    #[test]
    fn a_value_may_be_any_text() {
        for bare in ["", "1", "two words", "f(a b=c)", "it's", "a=b", r#"{"a": "é"}"#, r"C:\new", "日本"] {
            assert_eq!(value_of(bare), bare);
        }
        assert_eq!(value_of(r"' :) key=\n'"), r" :) key=\n");
        let awkward = " \"'\\\n\r\t\0\u{1b}[2J\u{202e}) (key=é ";
        assert_eq!(value_of(&format!("{awkward:?}")), awkward);
    }

    #[test]
    fn every_example_parses_and_a_mistake_is_named() {
        assert!(VERBS.iter().all(|verb| parse(verb.example).unwrap().unwrap().verb.action == verb.action));
        assert!(parse(" # note").unwrap().is_none());
        for (line, words) in [
            ("crate (topic=a)", "no command \"crate\""),
            ("create", "in parentheses"),
            ("create (topic=a) b", "in parentheses"),
            ("create (topic=a", "`)` is missing"),
            ("create (a)", "FIELD="),
            ("create ()", "needs topic="),
            ("create (topic=a topic=b)", "twice"),
            ("create (topic=a partition=2)", "only topic and partitions"),
            ("create (topic=\"a)", "not closed"),
            (r#"create (topic="\x")"#, "backslash"),
        ] {
            let flaw = parse(line).unwrap_err();
            assert!(flaw.contains(words), "{line}: {flaw}");
        }
    }
}
