//! The report for scripts.

use serde_json::json;

use super::finding::findings;
use super::{Cell, overall};

pub fn render(cells: &[Cell]) -> String {
    let one = |cell: &Cell| {
        let mut shown = json!({
            "suite": cell.place.suite,
            "name": cell.place.name,
            "verdict": cell.verdict,
            "reason": cell.reason,
            "durationMs": cell.duration.as_millis() as u64,
            "rules": cell.rules,
            "folder": cell.folder().map(|path| path.to_string_lossy()),
            "repro": cell.repro().map(|path| path.to_string_lossy().into_owned()),
            "rerun": cell.rerun(None),
        });
        if let Some(experiment) = &cell.experiment {
            shown["experiment"] = json!(experiment);
        }
        shown
    };
    let mut report = json!({"v": 1, "verdict": overall(cells), "cells": cells.iter().map(one).collect::<Vec<_>>()});
    let findings = findings(cells);
    if !findings.is_empty() {
        report["findings"] = json!(findings);
    }
    format!("{report:#}\n")
}
