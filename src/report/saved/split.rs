//! Finding the JSON documents in a stream, in one pass and in bounded memory.
//!
//! They may follow one another, be the items of a list, have other lines between them, or be
//! interleaved line by line with a label in front, as `srun --label` and `pdsh` write them.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use anyhow::{bail, ensure};

const MIB: usize = 1 << 20;
const LARGEST_DOCUMENT: usize = 32 * MIB;
/// For all the documents that have begun and not ended.
const MOST_UNFINISHED: usize = 512 * MIB;
/// For the text between two documents.
const LONGEST_GAP: usize = MIB;
const DEEPEST: usize = 64;
/// A line can be of any length, so it is read in pieces.
const PIECE: u64 = 1 << 16;
const LONGEST_LABEL: usize = 256;
const EXCERPT: usize = 60;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub struct Document {
    pub json: Vec<u8>,
    /// The line on which it begins, from 1.
    pub line: u64,
    pub label: Option<String>,
}

/// The lines that belong to no document.
pub struct Stray {
    pub lines: u64,
    pub first_line: u64,
    pub excerpt: String,
}

#[derive(Default)]
pub struct Leftovers {
    pub unfinished: Vec<Document>,
    pub stray: Option<Stray>,
    pub list_is_open: bool,
}

/// A document that has begun.
struct Open {
    document: Document,
    size: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

#[derive(Default)]
struct Splitter {
    open: BTreeMap<Option<String>, Open>,
    unfinished_bytes: usize,
    gap: usize,
    line: u64,
    /// Whether the rest of this line is stray.
    skipping: bool,
    leftovers: Leftovers,
}

pub fn split(
    mut input: impl BufRead,
    mut each: impl FnMut(Document) -> anyhow::Result<()>,
) -> anyhow::Result<Leftovers> {
    let mut splitter = Splitter::default();
    let (mut piece, mut label, mut line_ended) = (Vec::new(), None, true);
    while input.by_ref().take(PIECE).read_until(b'\n', &mut piece)? > 0 {
        let mut text = &piece[..];
        if line_ended {
            (splitter.line, splitter.skipping) = (splitter.line + 1, false);
            (label, text) = take_label(text);
        }
        line_ended = piece.ends_with(b"\n");
        if label.is_some() && line_ended {
            // srun breaks a long line anywhere, and JSON needs no line break.
            text = &text[..text.len() - if text.ends_with(b"\r\n") { 2 } else { 1 }];
        }
        splitter.gap += piece.len();
        splitter.feed(&label, text, &mut each)?;
        ensure!(
            splitter.gap <= LONGEST_GAP,
            "it is not a report: by line {}, it has over {} MiB of other content",
            splitter.line,
            LONGEST_GAP / MIB
        );
        piece.clear();
    }
    let mut unfinished: Vec<_> = splitter.open.into_values().map(|open| open.document).collect();
    unfinished.sort_by_key(|document| document.line);
    Ok(Leftovers { unfinished, ..splitter.leftovers })
}

/// Splits `12: ` or `node7: ` off a line. No line of JSON starts like that.
fn take_label(line: &[u8]) -> (Option<String>, &[u8]) {
    let start = line.strip_prefix(BOM).unwrap_or(line).trim_ascii_start();
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let length = start.iter().take(LONGEST_LABEL).take_while(in_name).count();
    match start.split_at(length) {
        (name @ [_, ..], [b':', b' ', rest @ ..]) => {
            (Some(String::from_utf8_lossy(name).into_owned()), rest)
        }
        _ => (None, line),
    }
}

impl Splitter {
    fn feed(
        &mut self,
        label: &Option<String>,
        mut text: &[u8],
        each: &mut impl FnMut(Document) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while !text.is_empty() && !self.skipping {
            let Some(open) = self.open.get_mut(label) else {
                text = self.between_documents(label, text);
                continue;
            };
            let taken = open.take(text)?;
            (text, self.gap) = (&text[taken..], 0);
            self.unfinished_bytes += taken;
            ensure!(
                self.unfinished_bytes <= MOST_UNFINISHED,
                "its interleaved documents hold over {} MiB at once",
                MOST_UNFINISHED / MIB
            );
            if open.depth == 0
                && let Some(Open { document, size, .. }) = self.open.remove(label)
            {
                self.unfinished_bytes -= size;
                each(document)?;
            }
        }
        Ok(())
    }

    /// Deals with the start of `text`, and returns the rest.
    fn between_documents<'a>(&mut self, label: &Option<String>, text: &'a [u8]) -> &'a [u8] {
        let in_list = self.leftovers.list_is_open;
        // Files that are joined with `cat` keep a byte order mark each.
        let text = text.strip_prefix(BOM).unwrap_or(text).trim_ascii_start();
        match text {
            [] => {}
            [b'{', ..] => {
                let document = Document { json: Vec::new(), line: self.line, label: label.clone() };
                let open = Open { document, size: 0, depth: 0, in_string: false, escaped: false };
                self.open.insert(label.clone(), open);
            }
            [b'[', rest @ ..] if !in_list && matches!(rest.trim_ascii(), [] | [b'{', ..]) => {
                self.leftovers.list_is_open = true;
                return rest;
            }
            [mark @ (b',' | b']'), rest @ ..] if in_list => {
                self.leftovers.list_is_open = *mark == b',';
                return rest;
            }
            _ => {
                self.skipping = true;
                let stray = self.leftovers.stray.get_or_insert_with(|| {
                    let label =
                        label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default();
                    let text = String::from_utf8_lossy(text.trim_ascii());
                    let excerpt = label.chars().chain(text.chars()).take(EXCERPT).collect();
                    Stray { lines: 0, first_line: self.line, excerpt }
                });
                stray.lines += 1;
            }
        }
        text
    }
}

impl Open {
    /// Takes `text` up to the end of the document, and returns how much that was.
    fn take(&mut self, text: &[u8]) -> anyhow::Result<usize> {
        // Half of a pretty-printed report is indentation, which need not be scanned or kept.
        let indent = text.iter().take_while(|&&byte| byte == b' ' && !self.in_string).count();
        let text = &text[indent..];
        let end = text.iter().position(|&byte| {
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth -= 1,
                _ => {}
            }
            self.depth == 0 || self.depth > DEEPEST
        });
        let taken = end.map_or(text.len(), |end| end + 1);
        let Document { json, line, .. } = &mut self.document;
        json.extend(&text[..taken]);
        self.size += indent + taken;
        if self.depth > DEEPEST {
            bail!("the document on line {line} is nested over {DEEPEST} deep");
        } else if self.size > LARGEST_DOCUMENT {
            bail!("the document on line {line} is larger than {} MiB", LARGEST_DOCUMENT / MIB);
        }
        Ok(indent + taken)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufReader};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn documents(input: impl Read) -> anyhow::Result<(Vec<Vec<u8>>, Leftovers)> {
        let mut found = Vec::new();
        let leftovers = split(BufReader::new(input), |document| {
            found.push(document.json);
            Ok(())
        })?;
        Ok((found, leftovers))
    }

    #[test]
    fn endless_input_is_refused() {
        for (start, byte, cause) in [
            ("", 0, "other content"),
            ("", b' ', "other content"),
            ("{\"a\":", b'[', "nested over 64"),
            ("{", b' ', "larger than 32 MiB"),
            ("{\"a\":\"", b'a', "larger than 32 MiB"),
        ] {
            let error = documents(start.as_bytes().chain(io::repeat(byte))).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_log_line_in_brackets_opens_no_list() {
        let (found, leftovers) = documents(&b"[12:00] begun {x\n{}\n"[..]).unwrap();
        assert_eq!((found, leftovers.list_is_open), (vec![b"{}".to_vec()], false));
        assert_eq!(leftovers.stray.unwrap().excerpt, "[12:00] begun {x");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn labelled_documents_survive_any_text_and_any_line_breaks(
            texts in prop::array::uniform2(r#"[a{}\[\]"\\: µ\n]{0,20}"#),
            width in 1..12usize,
        ) {
            let written = texts.map(|text| serde_json::json!({ "text": [text] }).to_string().into_bytes());
            let mut lines: Vec<_> = written.iter().enumerate()
                .flat_map(|(task, json)| json.chunks(width).enumerate().map(move |(row, chunk)| (row, task, chunk)))
                .collect();
            lines.sort();
            let input: Vec<u8> = lines.iter()
                .flat_map(|(_, task, chunk)| [format!("{task:2}: ").as_bytes(), chunk, b"\n"].concat())
                .collect();
            let (found, _) = documents(&input[..]).unwrap();
            prop_assert!(found.len() == 2 && written.iter().all(|json| found.contains(json)));
        }

        #[test]
        fn no_input_panics(input in r#"[0{}\[\]",\\: \r\n]{0,40}"#) {
            prop_assert!(documents(input.as_bytes()).is_ok());
        }
    }
}
