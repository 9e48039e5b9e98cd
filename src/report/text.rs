//! The report for a terminal.

use std::fmt::Write;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Width, presets};
use console::{Style, Term};

use super::model::{Finding, Kind, Report, Severity, ThreadState, Verdict, name_of};
use super::view::{self, Block, Table};
use crate::units;

const NARROWEST: usize = 40;
const USUAL_WIDTH: usize = 80;
const WIDEST: usize = 120;
const LONGEST_BAR: f64 = 40.0;
const PADDING: usize = 2;
const INDENT: &str = "      ";

/// Text being laid out for one output stream.
pub struct Page {
    text: String,
    width: usize,
    colour: bool,
}

pub fn render(report: &Report, mut page: Page) -> String {
    page.block(&Block::Heading(view::title(report)));
    view::blocks(report).iter().for_each(|block| page.block(block));
    for finding in &report.findings {
        let device = finding.device.as_ref().and_then(|uuid| view::device_label(report, uuid));
        page.finding(finding, device.as_deref());
    }
    page.verdict(report.verdict, &view::summary(report));
    page.finish()
}

/// Makes text safe for a terminal: control characters are shown, not obeyed.
pub fn plain(text: &str) -> String {
    text.chars().fold(String::new(), |mut plain, c| {
        if is_obeyed(c) {
            plain.extend(c.escape_default())
        } else {
            plain.push(c)
        }
        plain
    })
}

/// Whether a terminal would act on a character, or reorder the text around it.
pub fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Page {
    /// Off a terminal, a page has 80 columns and no colour.
    pub fn for_terminal(terminal: &Term) -> Self {
        let width = terminal.size_checked().map_or(USUAL_WIDTH, |(_, columns)| columns.into());
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let colour = terminal.features().colors_supported() && !no_colour;
        Self { text: String::new(), width: width.clamp(NARROWEST, WIDEST), colour }
    }

    pub fn for_file() -> Self {
        Self { text: String::new(), width: WIDEST, colour: false }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn block(&mut self, block: &Block) {
        match block {
            Block::Heading(text) => {
                self.gap();
                for line in textwrap::wrap(&plain(text), self.width) {
                    self.line(&self.styled(&line, Style::new().bold()));
                }
            }
            Block::Line(text) => self.paragraph("", "", text),
            Block::Table(table) => self.table(table),
            Block::Bars(bars) => self.bars(bars),
            Block::Verbose(blocks) if tracing::enabled!(tracing::Level::DEBUG) => {
                blocks.iter().for_each(|block| self.block(block))
            }
            Block::Verbose(_) => {}
        }
    }

    pub fn finding(&mut self, finding: &Finding, device: Option<&str>) {
        let style = match (finding.severity, finding.kind) {
            (Severity::Error, Kind::Setup) => Style::new().magenta(),
            (Severity::Error, _) => Style::new().red(),
            (Severity::Warning, _) => Style::new().yellow(),
            (Severity::Info, _) => Style::new().cyan(),
        };
        let device = device.map(|device| format!("{device}: ")).unwrap_or_default();
        self.gap();
        self.paragraph(
            &self.styled(&format!("{:<6}", view::label(finding)), style.bold()),
            INDENT,
            &(device + &finding.message),
        );
        for text in [&finding.detail, &finding.remedy].into_iter().filter(|text| !text.is_empty()) {
            self.paragraph(INDENT, INDENT, text);
        }
        finding.threads.iter().for_each(|thread| self.thread(thread));
    }

    /// Its lines are broken only at spaces, so that a long name stays whole.
    pub fn thread(&mut self, thread: &ThreadState) {
        self.gap();
        for (index, line) in view::watch::thread_lines(thread).iter().enumerate() {
            let style = if index == 0 { Style::new().bold() } else { Style::new() };
            let text = line.trim_start_matches(' ');
            let first = format!("{INDENT}{}", &line[..line.len() - text.len()]);
            let wrapped = self.wrapped(&first, &format!("{first}{INDENT}"), text);
            self.line(&self.styled(&wrapped, style));
        }
    }

    pub fn verdict(&mut self, verdict: Verdict, summary: &str) {
        let style = match verdict {
            Verdict::Pass => Style::new().green(),
            Verdict::Fail => Style::new().red(),
            Verdict::Error => Style::new().magenta(),
            Verdict::Interrupted | Verdict::Running => Style::new().yellow(),
        };
        let verdict = self.styled(&name_of(verdict).to_uppercase(), style.bold());
        self.gap();
        self.paragraph(&format!("Verdict: {verdict} "), INDENT, &format!("({summary})"));
    }

    fn table(&mut self, table: &Table) {
        let mut out = comfy_table::Table::new();
        out.load_style(presets::NOTHING).force_no_tty();
        out.set_content_arrangement(ContentArrangement::Dynamic).set_width(self.width as u16);
        let has_header = table.header.iter().any(|title| !title.is_empty());
        if has_header {
            out.set_header(table.header.iter().map(|title| plain(title)));
        }
        out.add_rows(table.rows.iter().map(|row| row.iter().map(|cell| plain(cell))));
        let least = least_widths(table);
        let has_room = least.iter().sum::<usize>() <= self.width;
        for (index, column) in out.column_iter_mut().enumerate() {
            column.set_padding((PADDING as u16, 0));
            if has_room {
                column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(
                    least[index] as u16,
                )));
            }
            if table.right_aligned.contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        for (index, line) in out.lines().enumerate() {
            let style = if has_header && index == 0 { Style::new().dim() } else { Style::new() };
            self.line(&self.styled(line.trim_end(), style));
        }
    }

    fn bars(&mut self, bars: &[(String, u64)]) {
        let scale = |count: u64| (count.max(1) as f64).log10();
        let longest = bars.iter().map(|bar| scale(bar.1)).fold(1.0, f64::max);
        let room = LONGEST_BAR.min(self.width as f64 - 30.0);
        let rows = bars.iter().map(|(label, count)| {
            let length = 1 + ((room - 1.0) * scale(*count) / longest).round() as usize;
            [label.clone(), units::count(*count), "█".repeat(length)]
        });
        self.block(&Block::table([">", ">", ""], rows));
    }

    fn paragraph(&mut self, first: &str, rest: &str, text: &str) {
        self.line(&self.wrapped(first, rest, text));
    }

    fn wrapped(&self, first: &str, rest: &str, text: &str) -> String {
        let options = textwrap::Options::new(self.width)
            .initial_indent(first)
            .subsequent_indent(rest)
            .break_words(false)
            .word_separator(textwrap::WordSeparator::AsciiSpace)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
        textwrap::fill(&plain(text), options)
    }

    fn styled(&self, text: &str, style: Style) -> String {
        style.force_styling(self.colour).apply_to(text).to_string()
    }

    fn gap(&mut self) {
        if !self.text.is_empty() {
            self.line("");
        }
    }

    fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{line}");
    }
}

/// The width at which each column breaks no word.
fn least_widths(table: &Table) -> Vec<usize> {
    let mut least = Vec::new();
    for row in table.rows.iter().chain([&table.header]) {
        least.resize(least.len().max(row.len()), PADDING);
        for (least, cell) in least.iter_mut().zip(row) {
            let longest = plain(cell).split(' ').map(console::measure_text_width).max();
            *least = (PADDING + longest.unwrap_or(0)).max(*least);
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_other_text_is_kept() {
        assert_eq!(plain("a\x1b[2J\n\u{202e}µ\"'<"), "a\\u{1b}[2J\\n\\u{202e}µ\"'<");
    }
}
