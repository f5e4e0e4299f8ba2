//! Holds `src/` to the architecture that `docs/development.md` describes.

mod exhaustive;
mod imports;

use std::collections::BTreeMap;
use std::path::Path;

/// Such as `["proxy", "http2"]`.
type ModulePath = Vec<String>;

fn parse_sources() -> BTreeMap<ModulePath, syn::File> {
    let mut modules = BTreeMap::new();
    parse_below(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    assert!(modules.len() > 100);
    modules
}

/// Test code is left out.
fn parse_below(folder: &Path, parent: &[String], modules: &mut BTreeMap<ModulePath, syn::File>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if ["mod", "lib"].contains(&name) { parent.into() } else { [parent, &[name.into()]].concat() };
        if path.is_dir() {
            parse_below(&path, &module, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
            let mut file = syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap();
            file.items.retain(|item| !matches!(item, syn::Item::Mod(inline) if inline.ident == "tests"));
            modules.insert(module, file);
        }
    }
}
