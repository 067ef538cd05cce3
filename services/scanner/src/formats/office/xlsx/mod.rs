//! Extracts the cells of an Excel workbook, and determines which are hidden.

mod cell_format;

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Arguments;

use roxmltree::Node;

use super::paragraphs::extract_paragraphs;
use super::xml::{
    Parts, find_ancestor, find_child, find_root, get_attribute, get_file_name, get_local_name, get_number, is_flag_set,
    list_elements,
};
use crate::fragment_collector::FragmentCollector;
use cell_format::{CellFormat, parse_cell_formats};

const MAX_COLUMN_COUNT: usize = 16_384;
const MIN_COLUMN_WIDTH: f32 = 0.3;
const MIN_ROW_HEIGHT: f32 = 2.0;

#[derive(Clone, Copy)]
struct Sheet<'a> {
    name: &'a str,
    hidden: bool,
}

struct SharedString<'a> {
    node: Node<'a, 'a>,
    is_used: Cell<bool>,
}

struct Formula<'a> {
    text: &'a str,
    cell_reference: &'a str,
}

pub struct Workbook<'a> {
    sheets_by_file_name: HashMap<&'a str, Sheet<'a>>,
    shared_strings: Vec<SharedString<'a>>,
    cell_formats: Vec<CellFormat>,
}

impl<'a> Workbook<'a> {
    pub fn from_parts(parts: &'a Parts) -> Self {
        let shared_strings = find_root(parts, "sst")
            .iter()
            .flat_map(Node::children)
            .filter(|node| get_local_name(*node) == "si")
            .map(|node| SharedString { node, is_used: Cell::new(false) })
            .collect();
        Self { sheets_by_file_name: parse_sheets(parts), shared_strings, cell_formats: parse_cell_formats(parts) }
    }

    pub fn extract_sheet(&self, collector: &mut FragmentCollector, part_name: &str, root: Node) {
        let listed_sheet = self.sheets_by_file_name.get(get_file_name(part_name)).copied();
        let sheet = listed_sheet.unwrap_or(Sheet { name: part_name, hidden: true });
        collector.add_fragment(sheet.name, "sheet name", sheet.hidden);
        let hidden_columns = find_hidden_columns(root);
        for row in find_child(root, "sheetData").iter().flat_map(Node::children) {
            self.extract_row(collector, sheet, row, &hidden_columns);
        }
        for child in root.children().filter(|child| !["sheetData", "cols"].contains(&get_local_name(*child))) {
            extract_paragraphs(collector, child, &format!("sheet {}", sheet.name), &|_| true);
        }
    }

    /// Call it after `extract_sheet` has run for every sheet.
    pub fn extract_unused_strings(&self, collector: &mut FragmentCollector) {
        let format = CellFormat { hidden: true, ..CellFormat::DEFAULT };
        for string in self.shared_strings.iter().filter(|string| !string.is_used.get()) {
            extract_rich_text(collector, string.node, format, format_args!("a string that no cell uses"));
            collector.close_fragment();
        }
    }

    fn extract_row(&self, collector: &mut FragmentCollector, sheet: Sheet, row: Node, hidden_columns: &[bool]) {
        let is_row_hidden = sheet.hidden || is_collapsed(row, "ht", MIN_ROW_HEIGHT);
        let mut column_number = 0;
        let mut formulas = Vec::new();
        for cell in row.children().filter(Node::is_element) {
            let cell_reference = get_attribute(cell, "r").unwrap_or_default();
            column_number = parse_column_number(cell_reference).unwrap_or(column_number + 1);
            let hidden = is_row_hidden || hidden_columns.get(column_number) == Some(&true);
            self.extract_cell(collector, cell, format_args!("sheet {}, cell {cell_reference}", sheet.name), hidden);
            if let Some(text) = find_child(cell, "f").and_then(|formula| formula.text())
                && text.contains('"')
            {
                formulas.push(Formula { text, cell_reference });
            }
        }
        for Formula { text, cell_reference } in formulas {
            collector.add_fragment(text, format_args!("sheet {}, formula in {cell_reference}", sheet.name), true);
        }
        collector.close_fragment();
    }

    fn extract_cell(&self, collector: &mut FragmentCollector, cell: Node, location: Arguments, hidden: bool) {
        let format_index = get_number(cell, "s").unwrap_or(0.0) as usize;
        let mut format = self.cell_formats.get(format_index).copied().unwrap_or(CellFormat::DEFAULT);
        format.hidden |= hidden;
        let value = find_child(cell, "v").and_then(|value| value.text()).unwrap_or_default();
        if get_attribute(cell, "t") == Some("s")
            && let Ok(index) = value.trim().parse::<usize>()
            && let Some(string) = self.shared_strings.get(index)
        {
            string.is_used.set(true);
            extract_rich_text(collector, string.node, format, location);
        } else if let Some(inline_string) = find_child(cell, "is") {
            extract_rich_text(collector, inline_string, format, location);
        } else {
            collector.append_text(&unescape_text(value), location, format.hides_text());
        }
        collector.append_text(" ", "", false);
    }
}

fn parse_sheets<'a>(parts: &'a Parts<'a>) -> HashMap<&'a str, Sheet<'a>> {
    let targets_by_id: HashMap<&str, &str> = parts
        .iter()
        .filter(|(name, _)| name.ends_with("workbook.xml.rels"))
        .flat_map(|(_, part)| part.descendants())
        .filter_map(|relationship| get_attribute(relationship, "Id").zip(get_attribute(relationship, "Target")))
        .collect();
    let mut sheets = HashMap::new();
    for node in list_elements(parts, "workbook", "sheets") {
        let Some(target) = get_attribute(node, "id").and_then(|id| targets_by_id.get(id).copied()) else { continue };
        let Some(name) = get_attribute(node, "name") else { continue };
        let hidden = get_attribute(node, "state").is_some_and(|state| state != "visible");
        sheets.insert(get_file_name(target), Sheet { name, hidden });
    }
    sheets
}

/// Returns a flag for each column number. Column numbers start at 1.
#[expect(clippy::indexing_slicing, reason = "`first <= last <= MAX_COLUMN_COUNT`, which is the last index")]
fn find_hidden_columns(sheet_root: Node) -> Vec<bool> {
    let mut hidden_columns = vec![false; MAX_COLUMN_COUNT + 1];
    let column_list = find_child(sheet_root, "cols");
    let ranges = column_list.iter().flat_map(Node::children);
    for range in ranges.filter(|range| is_collapsed(*range, "width", MIN_COLUMN_WIDTH)).take(MAX_COLUMN_COUNT) {
        let get_bound = |name: &str| (get_number(range, name).unwrap_or(0.0) as usize).min(MAX_COLUMN_COUNT);
        let first = get_bound("min");
        let last = get_bound("max").max(first);
        hidden_columns[first..=last].fill(true);
    }
    hidden_columns
}

fn is_collapsed(row_or_column: Node, size_attribute: &str, min_size: f32) -> bool {
    is_flag_set(row_or_column, "hidden")
        || get_number(row_or_column, size_attribute).is_some_and(|size| size < min_size)
}

/// Returns 1 for `A7` and 27 for `AA7`, or `None` if `cell_reference` has no column.
fn parse_column_number(cell_reference: &str) -> Option<usize> {
    let digits = cell_reference.bytes().take_while(u8::is_ascii_uppercase).take(3);
    let number = digits.fold(0, |number, digit| number * 26 + usize::from(digit - b'A' + 1));
    (number > 0).then_some(number)
}

fn extract_rich_text(collector: &mut FragmentCollector, string: Node, format: CellFormat, location: Arguments) {
    for node in string.descendants().filter(|node| get_local_name(*node) == "t") {
        let font = node.parent().and_then(|run| find_child(run, "rPr"));
        let hidden = format.with_font(font).hides_text() || find_ancestor(node, "rPh").is_some();
        collector.append_text(&unescape_text(node.text().unwrap_or_default()), location, hidden);
    }
}

/// Excel escapes some characters, such as a carriage return, as `_x000D_`.
fn unescape_text(text: &str) -> Cow<'_, str> {
    backstop_text::pattern!(ESCAPE = "_x([0-9A-Fa-f]{4})_");
    ESCAPE.replace_all(text, |captures: &regex::Captures| {
        u32::from_str_radix(&captures[1], 16).ok().and_then(char::from_u32).unwrap_or(' ').to_string()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{build_office_file, extract_fragments};

    #[test]
    fn parses_column_numbers() {
        for (reference, expected) in [("A7", Some(1)), ("AA7", Some(27)), ("XFD1", Some(16_384)), ("7", None)] {
            assert_eq!(parse_column_number(reference), expected, "{reference}");
        }
    }

    #[test]
    fn hides_collapsed_columns_formulas_and_unused_strings() {
        let sheet = "<worksheet><cols><col min='2' max='2' hidden='1'/></cols><sheetData><row>\
            <c r='A1' t='s'><v>0</v></c><c r='B1'><f>\"x\"</f><v>_x0041_</v></c></row></sheetData></worksheet>";
        let file = build_office_file(&[
            ("xl/workbook.xml", "<workbook><sheets><sheet name='Q1' id='1'/></sheets></workbook>"),
            ("xl/_rels/workbook.xml.rels", "<Relationships><R Id='1' Target='sheet1.xml'/></Relationships>"),
            ("xl/sharedStrings.xml", "<sst><si><t>used</t></si><si><t>unused</t></si></sst>"),
            ("xl/sheet1.xml", sheet),
        ]);
        let expected = [
            "sheet name: Q1",
            "sheet Q1, cell A1: used",
            "sheet Q1, cell B1 (hidden): A",
            "sheet Q1, formula in B1 (hidden): \"x\"",
            "a string that no cell uses (hidden): unused",
        ];
        assert_eq!(extract_fragments(file), expected);
    }
}
