//! Field selectors, as far as they name one object.

const NAME: &str = "metadata.name";

pub fn for_name(name: &str) -> String {
    format!("{NAME}={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

/// The name that the apiserver authorizes a list or watch by. A selector that it cannot parse has none.
pub fn required_name(selector: &str) -> Option<String> {
    let mut terms = split_terms(selector);
    // Of two names, the apiserver takes the one that sorts first.
    terms.sort_unstable();
    let mut name = None;
    for term in terms.into_iter().filter(|term| !term.is_empty()) {
        let (field, value) = term.split_once('=')?;
        let is_negated = field.ends_with('!');
        let value = unescape(value.strip_prefix('=').filter(|_| !is_negated).unwrap_or(value))?;
        if field == NAME {
            name.get_or_insert(value);
        }
    }
    name.filter(|name| !matches!(name.as_str(), "" | "." | "..") && !name.contains(['/', '%']))
}

fn split_terms(selector: &str) -> Vec<&str> {
    let mut is_escaped = false;
    let ends_term = |character| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && character == '\\';
        !was_escaped && character == ','
    };
    selector.split(ends_term).collect()
}

fn unescape(value: &str) -> Option<String> {
    let mut plain = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => characters.next().filter(|escaped| matches!(escaped, '\\' | ',' | '='))?,
            '=' => return None,
            other => other,
        });
    }
    Some(plain)
}
