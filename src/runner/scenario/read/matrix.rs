//! `matrix`: runs each case once for each combination of some variables. `include` and `exclude` are GitHub Actions'.

use super::variables::Variables;
use crate::rules::document::{Field, Parsed, suggest};

pub const MAX_CELLS: usize = 256;
/// In an entry of `include` or `exclude`, it names the one case that the entry is for.
const CASE: &str = "case";

/// Variables and their values, in the order of the file.
pub type Combination = Vec<(String, String)>;

#[derive(Default)]
pub struct Matrix {
    axes: Vec<(String, Vec<String>)>,
    include: Vec<MatrixValue>,
    exclude: Vec<MatrixValue>,
}

struct MatrixValue {
    case: Option<String>,
    values: Combination,
}

fn value_in<'a>(combination: &'a Combination, name: &str) -> Option<&'a String> {
    combination.iter().find(|(known, _)| known == name).map(|(_, value)| value)
}

impl Matrix {
    pub fn read(field: &Field, cases: &[&str], is_used: impl Fn(&str) -> bool) -> Parsed<Self> {
        let mut matrix = Self::default();
        let mut count = 1usize;
        let check_use = |name: &str, field: &Field| {
            field.require(is_used(name), format!("nothing uses `${{{{ {name} }}}}`, so its values would all run alike"))
        };
        for (name, values) in field.entries()?.iter().filter(|(name, _)| !["include", "exclude"].contains(name)) {
            values.require(*name != CASE, "every case is run already; `case` is for `include` and `exclude`")?;
            check_use(name, values)?;
            let all = values.one_or_more(Field::string)?;
            count = count.saturating_mul(all.len());
            values.require(count <= MAX_CELLS, format!("past the limit of {MAX_CELLS} combinations"))?;
            values
                .require((1..all.len()).all(|index| !all[..index].contains(&all[index])), "a value is given twice")?;
            matrix.axes.push((name.to_string(), all));
        }
        let entries = |key| field.peek(key).map_or(Ok(Vec::new()), |list| list.one_or_more(|entry| Ok(entry.clone())));
        let include = entries("include")?
            .into_iter()
            .map(|entry| MatrixValue::read(&entry, cases, check_use))
            .collect::<Parsed<_>>()?;
        let exclude = entries("exclude")?
            .into_iter()
            .map(|entry| MatrixValue::read(&entry, cases, |name, value| matrix.check_has(name, value)));
        (matrix.exclude, matrix.include) = (exclude.collect::<Parsed<_>>()?, include);
        field.require(matrix.include.len() <= MAX_CELLS, format!("past the limit of {MAX_CELLS} combinations"))?;
        field.require(
            !matrix.axes.is_empty() || !matrix.include.is_empty(),
            "it needs a variable with a list of values, or `include`",
        )?;
        Ok(matrix)
    }

    fn check_has(&self, name: &str, value: &Field) -> Parsed<()> {
        let names: Vec<&str> = self.axes.iter().map(|(name, _)| &**name).collect();
        let unknown = || value.problem(format!("the matrix has no `{name}`; {}", suggest(name, &names)));
        let (_, values) = self.axes.iter().find(|(known, _)| known == name).ok_or_else(unknown)?;
        let values: Vec<&str> = values.iter().map(String::as_str).collect();
        if values.contains(&value.text()?) { Ok(()) } else { Err(value.not_among(&values)) }
    }

    /// Each combination for a case, with the part of it that is its name. A variable that the case sets has that one value.
    pub fn expand(&self, case: &str, own: &Variables) -> Vec<(Combination, Combination)> {
        let agrees = |(name, value): &(String, String)| own.get(name).is_none_or(|own| own == value);
        let is_for_case = |entry: &&MatrixValue| {
            entry.case.as_ref().is_none_or(|name| name == case) && entry.values.iter().all(agrees)
        };
        let mut product = vec![Combination::new(); usize::from(!self.axes.is_empty())];
        for (name, values) in &self.axes {
            let values = own.get(name).map_or(&values[..], std::slice::from_ref);
            let longer = |start: &Combination| {
                values.iter().map(|value| [&start[..], &[(name.clone(), value.clone())]].concat()).collect::<Vec<_>>()
            };
            product = product.iter().flat_map(longer).collect();
        }
        let covers =
            |entry: &MatrixValue, combination: &Combination| entry.values.iter().all(|pair| combination.contains(pair));
        product.retain(|combination| !self.exclude.iter().filter(is_for_case).any(|entry| covers(entry, combination)));
        let mut cells: Vec<_> = product.iter().map(|combination| (combination.clone(), combination.clone())).collect();
        for MatrixValue { values, .. } in self.include.iter().filter(is_for_case) {
            let fits = |named: &Combination| {
                values.iter().all(|(name, value)| value_in(named, name).is_none_or(|own| own == value))
            };
            cells
                .iter_mut()
                .take(product.len())
                .filter(|(_, named)| fits(named))
                .for_each(|(all, _)| all.extend(values.clone()));
            cells.extend((!product.iter().any(fits)).then(|| (values.clone(), values.clone())));
        }
        if self.axes.is_empty() && cells.is_empty() && !self.exclude.iter().any(|entry| is_for_case(&entry)) {
            return vec![Default::default()];
        }
        let mut distinct: Vec<(Combination, Combination)> = Vec::new();
        for (all, mut named) in cells {
            named.retain(|(name, _)| own.get(name).is_none());
            if distinct.iter().all(|(_, earlier)| *earlier != named) {
                distinct.push((all, named));
            }
        }
        distinct
    }
}

impl MatrixValue {
    fn read(field: &Field, cases: &[&str], check: impl Fn(&str, &Field) -> Parsed<()>) -> Parsed<Self> {
        let mut entry = Self { case: None, values: Vec::new() };
        let pairs = field.entries()?;
        field.require(!pairs.is_empty(), "it is empty")?;
        for (name, value) in pairs {
            match name {
                CASE if cases.contains(&value.text()?) => entry.case = Some(value.string()?),
                CASE => return Err(value.not_among(cases)),
                _ => entry.values.push((name.into(), check(name, &value).and_then(|()| value.string())?)),
            }
        }
        Ok(entry)
    }
}
