//! Reading saved reports, as people really keep them.

mod parse;
mod split;

use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::model::Report;
use crate::units;
use split::{Document, Stray};

const STANDARD_INPUT: &str = "-";
pub const EXTENSIONS: [&str; 3] = ["json", "jsonl", "ndjson"];
/// After this many documents that are no reports, a file is given up.
const MOST_REFUSED: usize = 100;

/// What could not be used. Each sentence names its file.
#[derive(Default)]
pub struct Notes {
    pub unreadable: Vec<String>,
    /// Text and files that were not taken for reports.
    pub skipped: Vec<String>,
}

impl Notes {
    /// An error if anything was unreadable, for when all the rest has been shown.
    pub fn conclude(&self) -> anyhow::Result<()> {
        match &self.unreadable[..] {
            [] => Ok(()),
            [only] => bail!("{only}"),
            [first, rest @ ..] => {
                bail!("{first} (and {})", units::counted(rest.len() as u64, "more such problem"))
            }
        }
    }
}

/// A path as messages and reports give it.
pub fn name(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".into() } else { path.display().to_string() }
}

/// Hands over each report in a file as it ends, with the line on which it began. One that
/// is damaged does not cost the others.
pub fn read(path: &Path, notes: &mut Notes, each: impl FnMut(u64, Report)) {
    let (name, mut problems) = (name(path), Vec::new());
    match open(path).and_then(|input| reports(input, &mut problems, each)) {
        Ok(stray) => notes.skipped.extend(stray.map(|Stray { lines, first_line, excerpt }| {
            let lines = units::counted(lines, "line");
            format!("{name}: {lines} outside any report, first line {first_line}: {excerpt}")
        })),
        Err(error) => problems.push(format!("{error:#}")),
    }
    notes
        .unreadable
        .extend(problems.iter().map(|problem| format!("cannot read {name}: {problem}")));
}

fn open(path: &Path) -> anyhow::Result<impl Read + use<>> {
    let mut input: Box<dyn Read> = if path == STANDARD_INPUT {
        ensure!(!io::stdin().is_terminal(), "it is a terminal; name a file, or pipe a report in");
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    // The library finds a byte order mark. Without one, UTF-16 shows in its zero bytes.
    let encoding = match start[..] {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [b'P', b'K', 3, 4] => {
            bail!(
                "it is compressed; unpack it, or pipe it in as with zcat FILE | gpu-streamdiag report -"
            )
        }
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => bail!("it is UTF-32; convert it with iconv"),
        [1..=255, 0, 1..=255, 0] => Some(UTF_16LE),
        [0, 1..=255, 0, 1..=255] => Some(UTF_16BE),
        _ => None,
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(decoder.encoding(encoding).utf8_passthru(true).build(io::Cursor::new(start).chain(input)))
}

fn reports(
    input: impl Read,
    problems: &mut Vec<String>,
    mut each: impl FnMut(u64, Report),
) -> anyhow::Result<Option<Stray>> {
    let mut documents = 0;
    let leftovers = split::split(BufReader::new(input), |document| {
        documents += 1;
        match parse::report(&document) {
            Ok(report) => each(document.line, report),
            Err(cause) => problems.push(format!("{} {cause}", subject(&document))),
        }
        ensure!(problems.len() < MOST_REFUSED, "it was not read beyond line {}", document.line);
        Ok(())
    })?;
    let truncated =
        |document| format!("{} is truncated: the input ends inside it", subject(document));
    problems.extend(leftovers.unfinished.iter().map(truncated));
    match leftovers.stray {
        _ if !leftovers.unfinished.is_empty() => Ok(None),
        _ if leftovers.list_is_open => bail!("its list is truncated: the closing ] is missing"),
        Some(Stray { first_line, excerpt, .. }) if documents == 0 => bail!(
            "it holds no JSON report, as --json and -o write them; line {first_line} is: {excerpt}"
        ),
        None if documents == 0 => bail!("it is empty"),
        stray => Ok(stray),
    }
}

fn subject(Document { line, label, .. }: &Document) -> String {
    let label = label.as_ref().map(|label| format!(", labelled {label},")).unwrap_or_default();
    format!("the document on line {line}{label}")
}

/// The report files in a folder and below it, in order. Hidden ones are left out.
pub fn files_in(folder: &Path, notes: &mut Notes) -> Vec<PathBuf> {
    let (mut folders, mut files, mut others) = (vec![folder.to_owned()], Vec::new(), Vec::new());
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries
            .map_err(|e| notes.unreadable.push(format!("cannot read {}: {e}", name(&folder))));
        for entry in entries.unwrap_or_default() {
            let path = entry.path();
            let named_so = |end| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end));
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            // Opening a pipe could wait for ever.
            } else if EXTENSIONS.into_iter().any(named_so) && path.is_file() {
                files.push(path);
            } else {
                others.push(path);
            }
        }
    }
    let wanted = format!("*.{}", EXTENSIONS.join(", *."));
    if files.is_empty() {
        notes.unreadable.push(format!(
            "{} has no file named {wanted}; name its files one by one",
            name(folder)
        ));
    } else if let Some(first) = others.iter().min() {
        let count = units::counted(others.len() as u64, "file");
        notes.skipped.push(format!(
            "{}: {count} other than {wanted}, first {}",
            name(folder),
            name(first)
        ));
    }
    files.sort();
    files
}
