//! Imports point down the layers, and no files of one folder import each other in a cycle.

use std::collections::{BTreeMap, BTreeSet};

use syn::UseTree;
use syn::visit::Visit;

use crate::{ModulePath, parse_sources};

/// Each may import only those after it.
const LAYERS: [&str; 11] =
    ["cli", "api", "runner", "lab", "control", "proxy", "inject", "report", "rules", "error", "testing"];

/// From a module to its sibling. A folder stands for all that is in it.
type Edges = BTreeSet<(ModulePath, ModulePath)>;

/// The paths that one file mentions, as they are written.
#[derive(Default)]
struct Paths {
    all: Vec<Vec<String>>,
    /// By the name that a `use` brings in.
    imported: BTreeMap<String, Vec<String>>,
}

impl Paths {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let joined = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(inner) => return self.add_use(&joined(&inner.ident), &inner.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_use(prefix, item)),
            UseTree::Glob(_) => return self.all.push(prefix.into()),
            UseTree::Name(leaf) => (&leaf.ident, joined(&leaf.ident)),
            UseTree::Rename(leaf) => (&leaf.rename, joined(&leaf.ident)),
        };
        self.imported.insert(name.to_string(), path.clone());
        self.all.push(path);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.all.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

/// The module that defines what `path` names, through any re-exports. For another crate's item, that is `from`.
fn resolve(modules: &BTreeMap<ModulePath, Paths>, from: &[String], path: &[String]) -> ModulePath {
    let mut module = from.to_vec();
    for segment in path {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if modules.contains_key(&child) => module = child,
            name => {
                let import = modules[&module].imported.get(name).filter(|_| module != from);
                return import.map_or(module.clone(), |import| resolve(modules, &module, import));
            }
        }
    }
    module
}

fn edges(sources: &BTreeMap<ModulePath, syn::File>) -> Edges {
    let mut modules = BTreeMap::new();
    for (module, file) in sources {
        modules.entry(module.clone()).or_insert_with(Paths::default).visit_file(file);
    }
    let mut edges = Edges::new();
    for (from, paths) in &modules {
        for to in paths.all.iter().map(|path| resolve(&modules, from, path)) {
            if let Some(depth) = from.iter().zip(&to).position(|(ours, theirs)| ours != theirs) {
                edges.insert((from[..=depth].into(), to[..=depth].into()));
            }
        }
    }
    edges
}

/// What is left once no edge can be peeled off either end of the graph.
fn cycles(mut edges: Edges) -> Vec<String> {
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from));
        if edges.len() == before.len() {
            return edges.iter().map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::"))).collect();
        }
    }
}

#[test]
fn imports_point_down_the_layers() {
    let rank = |name: &str| LAYERS.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} is new"));
    let top_level: Vec<_> = edges(&parse_sources()).into_iter().filter(|(from, _)| from.len() == 1).collect();
    assert!(top_level.len() > LAYERS.len());
    for (from, to) in top_level {
        assert!(rank(&from[0]) < rank(&to[0]), "{} imports {}, which is above it", from[0], to[0]);
    }
}

#[test]
fn no_siblings_import_each_other_in_a_cycle() {
    let cycles = cycles(edges(&parse_sources()));
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_re_export() {
    let sources = [("", ""), ("a", "pub use x::X;"), ("a::x", "use super::y::Y;"), ("a::y", "fn f(_: crate::a::X) {}")];
    let parse = |(path, text): (&str, &str)| {
        (path.split_terminator("::").map(String::from).collect(), syn::parse_file(text).unwrap())
    };
    assert_eq!(cycles(edges(&sources.map(parse).into())), ["a::x -> a::y", "a::y -> a::x"]);
}
