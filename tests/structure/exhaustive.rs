//! Code that decides by the kind of link or fault names every kind, so that the compiler asks about a new one.

use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Pat};

use crate::parse_sources;

#[derive(Default)]
struct Shortcuts {
    function: String,
    found: Vec<String>,
}

/// Which of the two enums some code names a variant of.
#[derive(Default)]
struct Variants {
    of_link: bool,
    of_fault: bool,
}

impl Visit<'_> for Variants {
    fn visit_path(&mut self, path: &syn::Path) {
        let owner = path.segments.iter().rev().nth(1);
        self.of_link |= owner.is_some_and(|owner| owner.ident == "Link");
        self.of_fault |= owner.is_some_and(|owner| owner.ident == "Fault");
    }
}

fn is_link(operand: &Expr) -> bool {
    let mut variants = Variants::default();
    if let Expr::Path(path) = operand {
        variants.visit_expr_path(path);
    }
    variants.of_link
}

impl Shortcuts {
    fn report(&mut self, shortcut: &str) {
        self.found.push(format!("{}: {shortcut}", self.function));
    }
}

impl Visit<'_> for Shortcuts {
    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.function = signature.ident.to_string();
    }

    fn visit_expr_binary(&mut self, binary: &syn::ExprBinary) {
        if matches!(binary.op, BinOp::Eq(_) | BinOp::Ne(_)) && (is_link(&binary.left) || is_link(&binary.right)) {
            self.report("compares with one link");
        }
        visit::visit_expr_binary(self, binary);
    }

    fn visit_expr_match(&mut self, expression: &syn::ExprMatch) {
        let mut variants = Variants::default();
        expression.arms.iter().for_each(|arm| variants.visit_pat(&arm.pat));
        let takes_the_rest = |arm: &syn::Arm| matches!(arm.pat, Pat::Wild(_) | Pat::Ident(_)) && arm.guard.is_none();
        if (variants.of_link || variants.of_fault) && expression.arms.iter().any(takes_the_rest) {
            self.report("has a wildcard arm");
        }
        visit::visit_expr_match(self, expression);
    }

    /// A macro's arguments are only tokens.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string();
        let is_test = call.path.is_ident("matches") && text.contains("Link ::");
        if is_test || text.contains("== Link ::") || text.contains("!= Link ::") {
            self.report("compares with one link");
        }
    }
}

fn shortcuts(file: &syn::File) -> Vec<String> {
    let mut shortcuts = Shortcuts::default();
    shortcuts.visit_file(file);
    shortcuts.found
}

#[test]
fn a_new_link_or_fault_passes_no_decision_in_silence() {
    let mut found = Vec::new();
    for (module, file) in parse_sources() {
        found.extend(shortcuts(&file).iter().map(|shortcut| format!("{}::{shortcut}", module.join("::"))));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn each_shortcut_is_noticed() {
    for (body, expected) in [
        ("link != Link::Tcp", 1),
        ("matches!(link, Link::Etcd)", 1),
        ("match fault { Fault::Hang(_) => 1, _ => 2 }", 1),
        ("match link { _ if a => 1, Link::Etcd | Link::Kube | Link::Tcp => 2 }", 0),
    ] {
        assert_eq!(shortcuts(&syn::parse_file(&format!("fn f() {{ {body} }}")).unwrap()).len(), expected, "{body}");
    }
}
