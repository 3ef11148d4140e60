//! Turns a TOML file into flags.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Arg, Id};
use toml::{Spanned, Value};

use super::sources::{ONLY_A_FLAG, nearest};

/// Why a configuration file was refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("cannot be read ({0}); it must be a UTF-8 text file")]
    Unreadable(#[from] io::Error),
    #[error("is wrong on line {line}: {problem}")]
    Wrong { line: usize, problem: String },
}

/// One key of the file, as the argument that says the same.
pub(super) struct Entry {
    pub(super) id: Id,
    pub(super) argument: OsString,
}

/// Reads the file and checks every entry, also those that a flag will override.
pub(super) fn read(path: &Path, flags: &[Arg]) -> Result<Vec<Entry>, FileError> {
    parse(&fs::read_to_string(path)?, path.parent().unwrap_or(path), flags)
}

fn parse(text: &str, folder: &Path, flags: &[Arg]) -> Result<Vec<Entry>, FileError> {
    let wrong = |position: usize, problem: String| {
        let line = 1 + text.bytes().take(position).filter(|&byte| byte == b'\n').count();
        FileError::Wrong { line, problem }
    };
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text)
        .map_err(|error| wrong(error.span().map_or(0, |span| span.start), error.message().to_owned()))?;
    table
        .iter()
        .map(|(key, value)| {
            entry(key.get_ref(), value, folder, flags).map_err(|problem| wrong(key.span().start, problem))
        })
        .collect()
}

fn entry(key: &str, value: &Value, folder: &Path, flags: &[Arg]) -> Result<Entry, String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        Value::Table(_) => return Err(format!("{key:?} is a section, but all keys belong at the top level")),
        other => {
            return Err(format!(
                "{key:?} takes no {}; write one string, integer or boolean",
                other.type_str()
            ));
        }
    };
    if key == "config" {
        return Err("one configuration file cannot name another".to_owned());
    }
    if key == ONLY_A_FLAG {
        return Err(format!("{key:?} would act at every start; give it once, as a flag"));
    }
    let Some(flag) = flags.iter().find(|flag| flag.get_long() == Some(key)) else {
        let keys = flags.iter().filter(|flag| !flag.is_hide_set()).filter_map(Arg::get_long);
        let (meant, _) =
            nearest(&key.to_lowercase(), keys.filter(|&key| key != "config")).unwrap_or_default();
        return Err(format!("there is no key {key:?}; the nearest is {meant:?}"));
    };

    let mut argument = OsString::from(format!("--{key}="));
    // A file must mean the same store from whichever folder the server is started.
    if takes_path(flag) && !text.is_empty() && !Path::new(&text).starts_with("~") {
        argument.push(folder.join(&text));
    } else {
        argument.push(&text);
    }
    match clap::Command::new("").no_binary_name(true).arg(flag).try_get_matches_from([&argument]) {
        Ok(_) => Ok(Entry { id: flag.get_id().clone(), argument }),
        Err(error) => Err(format!("{text:?} is not a value for {key:?}; {}", reason(&error, flag))),
    }
}

fn takes_path(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

fn reason(error: &clap::Error, flag: &Arg) -> String {
    let choices = flag.get_possible_values();
    let choices: Vec<_> =
        choices.iter().filter(|choice| !choice.is_hide_set()).map(|choice| choice.get_name()).collect();
    match error.source() {
        _ if !choices.is_empty() => format!("choose {}", choices.join(" or ")),
        Some(cause) => cause.to_string(),
        None => "it must not be empty".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::sources::flags;

    fn arguments(text: &str) -> Result<Vec<OsString>, String> {
        let entries = parse(text, Path::new("/etc/pheme"), &flags()).map_err(|error| error.to_string())?;
        Ok(entries.into_iter().map(|entry| entry.argument).collect())
    }

    #[test]
    fn strings_integers_and_booleans_become_flags() {
        let text = "auto-ports = true\nhttp = 'off'\nkafka = 9093\nshards = 0x10";
        assert_eq!(
            arguments(text).unwrap(),
            ["--auto-ports=true", "--http=off", "--kafka=9093", "--shards=16"]
        );
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        assert_eq!(arguments("\u{feff}name = 'a'\r\nshards = 2\r\n").unwrap(), ["--name=a", "--shards=2"]);
    }

    #[test]
    fn only_relative_paths_start_at_the_files_folder() {
        assert_eq!(arguments("data-dir = 'data'").unwrap(), ["--data-dir=/etc/pheme/data"]);
        assert_eq!(arguments("data-dir = '/data'").unwrap(), ["--data-dir=/data"]);
        assert_eq!(arguments("key-file = '~/key'").unwrap(), ["--key-file=~/key"]);
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_its_fix() {
        for (mistake, expected) in [
            ("data_dir = 'a'", "there is no key \"data_dir\"; the nearest is \"data-dir\""),
            ("KEY_FILE = 'a'", "the nearest is \"key-file\""),
            ("[kafka]\nport = 1", "all keys belong at the top level"),
            ("kafka = ['a', 'b']", "takes no array"),
            ("shards = 0", "0 is not in 1..="),
            ("log-level = 'loud'", "choose error or warn or info or debug"),
            ("auto-ports = 'maybe'", "choose true or false"),
            ("data-dir = ''", "must not be empty"),
            ("config = 'other.toml'", "cannot name another"),
            ("reset-admin = 'admin'", "as a flag"),
            ("rpc = 4949", "no such listener"),
            ("name = 'again'", "duplicate key"),
            ("http = off", "quoted"),
        ] {
            let error = arguments(&format!("name = 'a'\n\n{mistake}\n")).unwrap_err();
            assert!(error.contains("line 3") && error.contains(expected), "{mistake}: {error}");
        }
    }
}
