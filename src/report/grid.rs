//! Arranges cells in a table for each suite.

use super::Cell;
use crate::report::journal::Verdict;
use crate::rules::model::Word;

pub struct Grid<'a> {
    pub suite: &'a str,
    /// There is at least one. It is empty if no cell names a column.
    pub columns: Vec<&'a str>,
    /// Each row's name, and for each column the index of its cell.
    pub rows: Vec<(&'a str, Vec<Option<usize>>)>,
}

pub fn label(verdict: Verdict) -> String {
    verdict.as_str().replace('-', " ")
}

fn place_in<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    })
}

/// A cell without a column, such as a baseline, stands in the first.
pub fn grids(cells: &[Cell]) -> Vec<Grid<'_>> {
    let mut grids: Vec<Grid> = Vec::new();
    for (index, Cell { place, .. }) in cells.iter().enumerate() {
        let grid = place_in(
            &mut grids,
            |grid| grid.suite == place.suite,
            || Grid { suite: &place.suite, columns: Vec::new(), rows: Vec::new() },
        );
        let Grid { columns, rows, .. } = &mut grids[grid];
        let column =
            if place.column.is_empty() { 0 } else { place_in(columns, |name| *name == place.column, || &place.column) };
        let has_room = |(name, taken): &(&str, Vec<Option<usize>>)| {
            *name == place.row && taken.get(column).is_none_or(Option::is_none)
        };
        let row = place_in(rows, has_room, || (&place.row, Vec::new()));
        let row = &mut rows[row].1;
        row.resize(row.len().max(column + 1), None);
        row[column] = Some(index);
    }
    for Grid { columns, rows, .. } in &mut grids {
        columns.resize(columns.len().max(1), "");
        rows.iter_mut().for_each(|(_, row)| row.resize(columns.len(), None));
    }
    grids
}
