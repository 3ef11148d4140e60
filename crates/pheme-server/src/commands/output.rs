//! What the commands print: tables and sentences for people, JSON for scripts.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use serde::Serialize;
use tokio::io::{AsyncWriteExt, Interest, Stdout};
use tokio::net::unix::pipe;

use super::{CommandError, Target};

/// Prints a command's outcome on standard output, in the form that was asked for.
pub(super) fn print(target: &Target, value: &impl Serialize, for_people: &str) {
    let json = || serde_json::to_string(value).expect("the API's types have only strings as keys");
    // A reader such as `head` may have gone.
    let _ = writeln!(io::stdout(), "{}", if target.json { json() } else { for_people.to_owned() });
}

/// Writes a stream's next piece. False if nobody reads the output any more.
pub(super) async fn write_out(output: &mut Stdout, text: &[u8]) -> Result<bool, CommandError> {
    match output.write_all(text).await.and(output.flush().await) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(CommandError::Local(format!("cannot write the output ({error})"))),
    }
}

/// Ends when the output is a pipe that has lost its reader, which an idle topic would never reveal.
pub(super) async fn output_closed() {
    // The checked conversion would make the output non-blocking, for whoever else has it too.
    match io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked) {
        Ok(output) if output.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}

/// Prints progress on standard error.
pub(super) fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(line));
}

/// Spells out the characters that a terminal would act on or hide.
pub(super) fn harmless(text: &str) -> String {
    let spell = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

/// The same for any bytes. Those that are not UTF-8 are spelt out too.
pub(super) fn harmless_bytes(bytes: &[u8]) -> String {
    let spell = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", harmless(chunk.valid()), chunk.invalid().escape_ascii())
    };
    bytes.utf8_chunks().map(spell).collect()
}

/// "1 partition", "2 partitions".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Columns under their headings. Cells are made harmless, and an empty one shows as a dash.
pub(super) fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { harmless(&text) };
    let rows: Vec<_> =
        std::iter::once(headings.map(str::to_owned)).chain(rows.map(|row| row.map(cell))).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_a_name_cannot_drive_the_terminal() {
        let rows = [["a\u{1b}[2J\n", "1"], ["", "\u{202e}é's"]].map(|row| row.map(str::to_owned));
        let expected = ["NAME          NODE", r"a\u{1b}[2J\n  1", r"-             \u{202e}é's"];
        assert_eq!(table(["NAME", "NODE"], rows.into_iter()), expected.join("\n"));
    }
}
