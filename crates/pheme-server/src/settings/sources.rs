//! Merges flags, variables and the file. All three go through the flag's own parser.

use std::env;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use super::{Command, file};
use crate::failure::Failure;

/// A variable or a file would linger, and reset the account at every start.
pub(super) const ONLY_A_FLAG: &str = "reset-admin";

/// Reads this process's arguments, its variables and the file that they name.
pub(crate) fn load() -> Result<Command, Failure> {
    let mut arguments: Vec<OsString> = env::args_os().collect();
    let matches = Command::command().try_get_matches_from(&arguments).map_err(blame_variable)?;
    let command = Command::from_arg_matches(&matches)?;
    let Command::Serve(settings) = &command else { return Ok(command) };
    let (Some(path), Some((_, given))) = (&settings.config, matches.subcommand()) else {
        return Ok(command);
    };

    // The file's entries become further flags, except where a flag or variable has already spoken.
    for entry in
        file::read(path, &flags()).map_err(|error| Failure::ConfigFile { path: path.clone(), error })?
    {
        if matches!(given.value_source(entry.id.as_str()), None | Some(ValueSource::DefaultValue)) {
            arguments.push(entry.argument);
        }
    }
    Ok(Command::try_parse_from(arguments)?)
}

/// Gives `--data-dir` the variable `PHEME_DATA_DIR`, and so on.
pub(super) fn with_variable(flag: Arg) -> Arg {
    if flag.get_long() == Some(ONLY_A_FLAG) {
        return flag;
    }
    let variable = format!("PHEME_{}", flag.get_id().as_str().to_uppercase());
    flag.env(variable)
}

/// Warns of variables that are nearly one of ours. Others pass in silence, since Kubernetes sets
/// `PHEME_PORT` and the like for any service named pheme.
pub(crate) fn warn_of_misspelt_variables() {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with("PHEME_")) {
        let flags = flags();
        let known = flags
            .iter()
            .filter_map(|flag| flag.get_env()?.to_str())
            .chain([crate::secret::VARIABLE, crate::logins::VARIABLE]);
        if let Some((meant, 1..=2)) = nearest(&name, known) {
            tracing::warn!("the variable {name:?} is ignored; did you mean {meant}?");
        }
    }
}

/// The candidate that is the fewest edits away from `word`, with that number.
pub(super) fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    candidates
        .map(|candidate| (candidate, strsim::osa_distance(word, candidate)))
        .min_by_key(|&(_, edits)| edits)
}

/// The flags of `pheme serve`.
pub(super) fn flags() -> Vec<Arg> {
    Command::command()
        .find_subcommand("serve")
        .into_iter()
        .flat_map(clap::Command::get_arguments)
        .cloned()
        .collect()
}

/// clap names only the flag, which puzzles someone who typed none and has a bad variable set.
fn blame_variable(mut error: clap::Error) -> clap::Error {
    let (Some(ContextValue::String(usage)), Some(ContextValue::String(value))) =
        (error.get(ContextKind::InvalidArg), error.get(ContextKind::InvalidValue))
    else {
        return error;
    };
    let long = usage.trim_start_matches('-').split(' ').next();
    let flag = flags().into_iter().find(|flag| flag.get_long() == long);
    if let Some(variable) = flag.as_ref().and_then(Arg::get_env)
        && env::var(variable).is_ok_and(|set| set == *value)
    {
        let tip = format!("this value comes from the variable {}", variable.display());
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
