//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

/// Samples, gathered under their metrics' names, since each name may appear only once.
#[derive(Default)]
pub(crate) struct Page(BTreeMap<&'static str, String>);

/// Adds samples that have the same labels.
pub(crate) struct Samples<'a> {
    page: &'a mut Page,
    labels: String,
}

impl Page {
    pub(crate) fn with(&mut self, labels: &[(&str, &str)]) -> Samples<'_> {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let pairs = Vec::from_iter(
            labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))),
        );
        Samples {
            page: self,
            labels: if pairs.is_empty() {
                String::new()
            } else {
                format!("{{{}}}", pairs.join(","))
            },
        }
    }

    pub(super) fn finish(self) -> String {
        self.0.into_values().collect()
    }
}

impl Samples<'_> {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub(crate) fn add(&mut self, name: &'static str, value: impl Display, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let head = || format!("# HELP overspill_{name} {help}\n# TYPE overspill_{name} {kind}\n");
        let _ = writeln!(
            self.page.0.entry(name).or_insert_with(head),
            "overspill_{name}{} {value}",
            self.labels
        );
        self
    }
}
