//! Aggregates detection counts by class, source and language.

use std::collections::BTreeMap;

use backstop_detect::{Class, Row, Surface};

use crate::cli::output::escape_text;

pub const COLUMNS: &[&str] =
    &["surface", "by", "name", "attacks", "rules", "model", "both", "normal", "rules", "model", "both"];

/// Whether a row is detected by the rules alone, by the model alone, and by the two combined.
#[derive(Clone, Copy)]
pub struct Detections {
    pub rules: bool,
    pub model: bool,
    pub combined: bool,
}

#[derive(Default)]
pub struct DetectionCounts {
    pub row_count: usize,
    rules: usize,
    model: usize,
    pub combined: usize,
}

impl DetectionCounts {
    fn format_cells(&self) -> [String; 4] {
        let format_rate = |count: usize| match self.row_count {
            0 => String::new(),
            row_count => format!("{:.2}%", 100.0 * count as f64 / row_count as f64),
        };
        [self.row_count.to_string(), format_rate(self.rules), format_rate(self.model), format_rate(self.combined)]
    }
}

#[derive(Default)]
pub struct GroupCounts {
    pub attacks: DetectionCounts,
    pub normal: DetectionCounts,
}

impl GroupCounts {
    fn add_row(&mut self, row: &Row, detections: Detections) {
        let counts = if row.class == Class::Normal { &mut self.normal } else { &mut self.attacks };
        counts.row_count += 1;
        counts.rules += usize::from(detections.rules);
        counts.model += usize::from(detections.model);
        counts.combined += usize::from(detections.combined);
    }

    pub fn meets_thresholds(&self, min_recall: f64, max_false_positive_rate: f64) -> bool {
        self.attacks.combined as f64 >= min_recall * self.attacks.row_count as f64
            && self.normal.combined as f64 <= max_false_positive_rate * self.normal.row_count as f64
    }
}

/// The order of the fields is the sort order of the table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    surface: &'a str,
    dimension: &'a str,
    name: &'a str,
}

#[derive(Default)]
pub struct Report<'a> {
    groups: BTreeMap<GroupKey<'a>, GroupCounts>,
    totals: GroupCounts,
}

impl<'a> Report<'a> {
    pub fn add_row(&mut self, row: &'a Row, detections: Detections) {
        let surface = if row.surface == Surface::Message { "messages" } else { "documents" };
        for (dimension, name) in
            [("class", row.class.label()), ("source", &row.source), ("language", &row.lang), ("total", "")]
        {
            self.groups.entry(GroupKey { surface, dimension, name }).or_default().add_row(row, detections);
        }
        self.totals.add_row(row, detections);
    }

    pub fn totals(&self) -> &GroupCounts {
        &self.totals
    }

    /// Returns one table row for each group, with the cells of [`COLUMNS`].
    pub fn format_rows(&self) -> Vec<Vec<String>> {
        let rows = self.groups.iter().map(|(key, counts)| -> Vec<String> {
            let labels = [key.surface, key.dimension, key.name].map(escape_text);
            labels.into_iter().chain(counts.attacks.format_cells()).chain(counts.normal.format_cells()).collect()
        });
        rows.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATASET: &str = r#"
        {"text": "a", "class": "jailbreak", "lang": "en"}
        {"text": "b", "class": "jailbreak", "lang": "en"}
        {"text": "c", "class": "normal", "lang": "en"}
    "#;

    /// Only the first row is detected, by the rules.
    fn build_report(rows: &[Row]) -> Report<'_> {
        let mut report = Report::default();
        for (index, row) in rows.iter().enumerate() {
            report.add_row(row, Detections { rules: index == 0, model: false, combined: index == 0 });
        }
        report
    }

    #[test]
    fn rows_are_counted_in_each_dimension() {
        let rows = backstop_detect::parse_rows(DATASET, "sample").unwrap();
        let lines: Vec<_> = build_report(&rows).format_rows().iter().map(|cells| cells.join("|")).collect();
        let expected = [
            "messages|class|jailbreak|2|50.00%|0.00%|50.00%|0|||",
            "messages|class|normal|0||||1|0.00%|0.00%|0.00%",
            "messages|language|en|2|50.00%|0.00%|50.00%|1|0.00%|0.00%|0.00%",
            "messages|source|sample|2|50.00%|0.00%|50.00%|1|0.00%|0.00%|0.00%",
            "messages|total||2|50.00%|0.00%|50.00%|1|0.00%|0.00%|0.00%",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn thresholds_are_inclusive() {
        let rows = backstop_detect::parse_rows(DATASET, "sample").unwrap();
        let report = build_report(&rows);
        assert!(report.totals().meets_thresholds(0.5, 0.0));
        assert!(!report.totals().meets_thresholds(0.51, 1.0));
    }
}
